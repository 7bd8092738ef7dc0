"""Proposes the shipped block that a module may be, from its class, widths and depth.

A wrong candidate does no harm: matching.py rejects it, and the module gets a block of its own.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from trtx.importer.checkpoint.modules import known_name, leaf_call, walk
from trtx.importer.leaves import Call, Verbatim, call
from trtx.weights.checkpoint import Record

_CONVOLUTIONS = ("Conv", "DWConv")


class Candidates:
    """Proposes a shipped block for each module, and takes CBR's defaults from the commonest settings."""

    def __init__(self, model: Record) -> None:
        found = [module.children for module in walk(model) if known_name(module.class_name) in _CONVOLUTIONS]
        self.helpers: dict[str, str] = {}  # for activations with settings: the call, to a name for it
        activations = Counter(self._activation(children.get("act")) for children in found)
        epsilons = Counter(children["bn"].attributes.get("eps") for children in found if "bn" in children)
        self.fused = 2 * epsilons.total() < len(found)
        self.defaults: dict[str, Any] = {"act": Verbatim("silu")}
        for name, counts in (("act", activations), ("eps", Counter() if self.fused else epsilons)):
            common = [value for value, _ in counts.most_common() if value not in (None, "identity")]
            self.defaults |= {name: common[0]} if common else {}

    def __call__(self, module: Record) -> Call | None:
        name = known_name(module.class_name)
        try:
            return self._convolution(module) if name in _CONVOLUTIONS else _CANDIDATES[name](module)
        except (KeyError, ZeroDivisionError):  # no block is shipped for it, or its insides were changed
            return None

    def _activation(self, module: Record | None) -> Verbatim | None:
        found = module and leaf_call(module)
        if found and found.settings:
            return Verbatim(
                self.helpers.setdefault(found.text(), f"{found.function}_{len(self.helpers) + 1}")
            )
        return Verbatim(found.function) if found else None

    def _convolution(self, module: Record) -> Call:
        settings = {name: value for name, value in _conv(module).items() if name != "bias"}
        settings["act"] = self._activation(module.children["act"])
        if not self.fused:
            settings["eps"] = module.children["bn"].attributes["eps"]
        return Call("CBR", settings)


def _at(module: Record, path: str) -> Record:
    for name in filter(None, path.split(".")):
        module = module.children[name]
    return module


def _settings(module: Record) -> dict[str, Any]:
    return dict((leaf_call(module) or Call("")).settings)


def _conv(module: Record, path: str = "") -> dict[str, Any]:
    """Return the settings of the Conv2d inside the Conv module at this path."""
    return {"c": None, "k": 1, "s": 1} | _settings(_at(module, f"{path}.conv"))


def _width(module: Record, path: str) -> int:
    return _at(module, f"{path}.conv").attributes["out_channels"]


def _depth(module: Record) -> int:
    return len(module.children["m"].children)


def _inner(module: Record) -> dict[str, Any]:
    """Return the settings that a stage passes to its bottlenecks, as the first one has them."""
    first = next((inner for inner in walk(module) if "add" in inner.attributes), Record())
    second = _conv(first, "cv2")
    kernels = {"k": _conv(first, "cv1")["k"], "k2": second["k"]}
    return kernels | {"g": second.get("g", 1), "add": bool(first.attributes["add"])}


def _bottleneck(m: Record) -> Call:
    c, inner = _width(m, "cv2"), _width(m, "cv1")
    return call("Bottleneck", c=c, e=1 if inner == c else inner / c, **_inner(m))


def _c3(m: Record) -> Call:
    c = _width(m, "cv3")
    return call("C3", c=c, n=_depth(m), e=_width(m, "cv1") / c, **_inner(m))


def _c3k(m: Record) -> Call:
    return Call("C3k", {name: value for name, value in _c3(m).settings.items() if name != "k2"})


def _c2f(m: Record) -> Call:
    c, inner = _width(m, "cv2"), _inner(m)
    return call("C2f", c=c, n=_depth(m), e=_width(m, "cv1") / 2 / c, g=inner["g"], add=inner["add"])


def _c3k2(m: Record) -> Call:
    first = _at(m, "m.0").children
    return call("C3k2", **_c2f(m).settings, nested="cv3" in first, attend="0" in first)


def _sppf(m: Record) -> Call:
    return call(
        "SPPF", c=_width(m, "cv2"), k=_settings(_at(m, "m"))["k"], n=m.attributes.get("n", 3),
        linear=leaf_call(_at(m, "cv1.act")) == Call("identity"), add=bool(m.attributes.get("add")),
    )  # fmt: skip


def _anchor_head(m: Record) -> Call:
    a = m.attributes
    return call("AnchorHead", classes=a["nc"], anchors=a["na"], masks=a.get("nm", 0))


def _head(m: Record) -> Call:
    a = m.attributes
    bins = {"bins": a["reg_max"]} if a["reg_max"] > 1 else {}
    return call(
        "DflHead" if bins else "DistanceHead", classes=a["nc"], **bins, masks=a.get("nm", 0),
        light="0" in _at(m, "cv3.0.0").children, keypoints=a.get("kpt_shape"), angle="ne" in a,
    )  # fmt: skip


def _proto(m: Record) -> Call:
    learned = "c" in _settings(_at(m, "upsample"))
    return call("Proto", c=_width(m, "cv1"), masks=_width(m, "cv3"), learned=learned)


_CANDIDATES: dict[str, Callable[[Record], Call]] = {
    "Focus": lambda m: Call("Focus", _conv(m, "conv")),
    **dict.fromkeys(("Bottleneck", "CrossConv"), _bottleneck),
    **dict.fromkeys(("C3", "C3x"), _c3),
    "C3k": _c3k,
    "C2f": _c2f,
    "C3k2": _c3k2,
    "SPP": lambda m: call(
        "SPP", c=_width(m, "cv2"), k=[_settings(pool)["k"] for pool in _at(m, "m").children.values()]
    ),
    "SPPF": _sppf,
    "Attention": lambda m: call(
        "PixelAttention", heads=m.attributes["num_heads"], key=m.attributes["key_dim"]
    ),
    "PSABlock": lambda m: call("PSABlock", heads=_at(m, "attn").attributes["num_heads"]),
    "C2PSA": lambda m: call("C2PSA", n=_depth(m), e=_width(m, "cv1") / 2 / _width(m, "cv2")),
    **dict.fromkeys(("AnchorDetect", "AnchorSegment"), _anchor_head),
    **dict.fromkeys(("Detect", "V10Detect", "Segment", "Segment26", "Pose", "Pose26", "OBB", "OBB26"), _head),
    "Proto": _proto,
    "Proto26": lambda m: call("FusedProto", c=_width(m, "cv1"), masks=_width(m, "cv3")),
}
