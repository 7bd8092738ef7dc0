"""Translates a .cfg's sections into netdef lines, each under Darknet's number for the layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from trtx.errors import TrtxError, suggest
from trtx.importer.darknet.cfg import Section
from trtx.importer.leaves import literal
from trtx.importer.output import printable

IMAGES = "images"

_ACTIVATIONS = {
    "linear": "identity",
    "logistic": "sigmoid",
    "swish": "silu",
    **{name: name for name in ("leaky", "mish", "relu", "relu6", "elu", "tanh")},
}
# Each of these changes what a layer computes or which weights it reads. Other keys matter only in training.
_UNSUPPORTED = (
    "antialiasing", "binary", "xnor", "flipped", "coordconv", "dontload", "dontloadscales", "maxpool_depth",
    "maxpool_zero_nonmax",
)  # fmt: skip
_BY_ONNX = "export this model to ONNX, and build that file"


@dataclass
class DarknetLayer:
    section: Section
    call: str  # empty for a [yolo], since one line decodes them all
    channels: int
    reads: list[int] = field(default_factory=list)  # the layers that `call` names
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # in the order of a .weights file


class Network:
    """The layers of a .cfg. A call names layer N as yN, or as `_` if it is the one before."""

    def __init__(self, channels: int, sections: Sequence[Section]) -> None:
        self.input_channels = channels
        self.layers: list[DarknetLayer] = []
        for section, following in zip(sections, [*sections[1:], None], strict=True):
            # The decoder applies the sigmoid that such a head leaves to its convolution.
            self.feeds_new_coords = bool(
                following and following.kind == "yolo" and following.switch("new_coords")
            )
            self.layers.append(self.translate(section))

    def translate(self, section: Section) -> DarknetLayer:
        if section.kind not in _LAYERS:
            known = ", ".join(f"[{kind}]" for kind in _LAYERS)
            raise TrtxError(
                f"trtx cannot import Darknet's [{section.kind}] layer",
                f"it imports YOLOv3 and later, which are made of {known}",
                f"correct the name, or {_BY_ONNX}",
                place=section.place,
            )
        refused = [key for key in _UNSUPPORTED if section.switch(key)]
        refused += ["share_index"] * ("share_index" in section.options)
        refused += ["weights_type"] * (section.text("weights_type", "none") != "none")
        if refused:
            raise section.error(refused[0], f"trtx cannot import a layer with {refused[0]}", _BY_ONNX)
        self.reads: list[int] = []
        layer = _LAYERS[section.kind](self, section)
        layer.reads = self.reads
        return layer

    def previous(self, section: Section) -> tuple[str, int]:
        """Return the name and the channel count of the layer before."""
        return self.source(section, "", -1) if self.layers else (IMAGES, self.input_channels)

    def source(self, section: Section, key: str, number: int) -> tuple[str, int]:
        """Return the name and the channel count of a layer. A negative number counts back from this one."""
        count = len(self.layers)
        index = number + count if number < 0 else number
        if not 0 <= index < count:
            raise section.error(
                key, f"layer {count} reads layer {index}, which does not come before it", "correct the number"
            )
        if not self.layers[index].call:
            raise section.error(
                key, f"layer {count} reads a [yolo] layer's result", "use a [route] to an earlier layer"
            )
        if index + 1 < count and not self.layers[index + 1].call and _has_new_coords(self.layers[index + 1]):
            self.reads.append(index)
            return f"sigmoid(y{index})", self.layers[index].channels
        if index == count - 1:
            return "_", self.layers[index].channels
        self.reads.append(index)
        return f"y{index}", self.layers[index].channels

    def sources(self, section: Section, key: str) -> list[tuple[str, int]]:
        if not section.integers(key):
            raise section.error(key, f"[{section.kind}] has no {key}=", "list the layers that it reads")
        return [self.source(section, key, number) for number in section.integers(key)]


def _has_new_coords(layer: DarknetLayer) -> bool:
    return layer.section.switch("new_coords")


def _call(function: str, *tensors: str, **settings: object) -> str:
    """Return a call. A lone `_` and the settings that are None are left out."""
    words = [
        f"{name}={value if isinstance(value, str) else literal(value)}"
        for name, value in settings.items()
        if value is not None
    ]
    return f"{function}({', '.join([*(() if tensors == ('_',) else tensors), *words])})"


def _unless(value: object, default: object) -> object:
    return None if value == default else value


def _activation(section: Section, default: str) -> str:
    name = section.text("activation", default)
    if name not in _ACTIVATIONS:
        raise section.error(
            "activation", f"trtx cannot import activation={printable(name):.40}", suggest(name, _ACTIVATIONS)
        )
    return _ACTIVATIONS[name]


def _activated(section: Section, expression: str) -> str:
    activation = _activation(section, "linear")
    return expression if activation == "identity" else f"{activation}({expression})"


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _pair(sides: tuple[int, int]) -> object:
    return sides[0] if sides[0] == sides[1] else sides


def _convolution(network: Network, section: Section) -> DarknetLayer:
    x, inputs = network.previous(section)
    c, k, g = (section.integer(key, 1) for key in ("filters", "size", "groups"))
    d = section.integer("dilation", 1) if k > 1 else 1
    padding = d * (k // 2 if section.switch("pad") else section.integer("padding", 0, minimum=0))
    activation = _activation(section, "logistic")
    if network.feeds_new_coords and activation == "sigmoid":
        activation = "identity"
    normalised = section.switch("batch_normalize") or section.switch("cbn")
    call = _call(
        "ConvBN" if normalised else "ConvBias",
        x,
        c=c,
        k=_unless(k, 1),
        s=_unless(_pair(_strides(section)), 1),
        p=_unless(padding, ((k - 1) * d + 1) // 2),
        d=_unless(d, 1),
        g=_unless(g, 1),
        act=_unless(activation, "leaky" if normalised else "identity"),
    )
    norm = [f"BatchNorm2d.{name}" for name in ("bias", "weight", "running_mean", "running_var")]
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(norm if normalised else ["Conv2d.bias"], (c,))
    return DarknetLayer(section, call, c, shapes=shapes | {"Conv2d.weight": (c, inputs // g, k, k)})


def _maxpool(network: Network, section: Section) -> DarknetLayer:
    """Darknet's padding is for both sides together, with any odd one at the end, and never wins."""
    (x, c), strides = network.previous(section), _strides(section)
    k = section.integer("size", section.integer("stride", 1))
    padding = section.integer("padding", k - 1, minimum=0)
    if padding % 2 == 0:
        return DarknetLayer(
            section, _call("maxpool", x, k=k, s=_pair(strides), p=_unless(padding // 2, 0)), c
        )
    if (k, padding, *strides) == (2, 1, 2, 2):
        return DarknetLayer(section, _call("maxpool", x, k=2, ceil=True), c)
    # Pad both sides alike, and drop the first window.
    call = _call("maxpool", x, k=k, s=1, p=padding // 2 + 1)
    for axis, stride in enumerate(strides, 2):
        call = _call("slice", call, axis=axis, start=1, step=_unless(stride, 1))
    return DarknetLayer(section, call, c)


def _route(network: Network, section: Section) -> DarknetLayer:
    sources = network.sources(section, "layers")
    groups, part = section.integer("groups", 1), section.integer("group_id", 0, minimum=0)
    if part >= groups or any(c % groups for _, c in sources):
        raise section.error(
            "groups",
            f"cannot take part {part} of {groups} from {', '.join(str(c) for _, c in sources)} channels",
            "groups must divide the channels, and group_id counts from 0",
        )
    parts = [
        _call("slice", x, start=c // groups * part, stop=c // groups * (part + 1)) if groups > 1 else x
        for x, c in sources
    ]
    call = _call("cat", *parts) if len(parts) > 1 else parts[0]
    return DarknetLayer(section, call, sum(c // groups for _, c in sources))


def _shortcut(network: Network, section: Section) -> DarknetLayer:
    """Where the channel counts differ, Darknet adds those that both have."""
    total, c = network.previous(section)
    for x, other in network.sources(section, "from"):
        if other < c:
            total = f"cat(slice({total}, stop={other}) + {x}, slice({total}, start={other}))"
        else:
            total += f" + {x}" if other == c else f" + slice({x}, stop={c})"
    return DarknetLayer(section, _activated(section, _with_previous_named(network, total)), c)


def _with_previous_named(network: Network, expression: str) -> str:
    """Name the layer before, if a line uses it more than once."""
    if expression.count("_") < 2:
        return expression
    network.reads.append(len(network.layers) - 1)
    return expression.replace("_", f"y{len(network.layers) - 1}")


def _product(network: Network, section: Section) -> DarknetLayer:
    x, _ = network.previous(section)
    (other, c), *_ = network.sources(section, "from")
    return DarknetLayer(section, _activated(section, f"{x} * {other}"), c)


def _upsample(network: Network, section: Section) -> DarknetLayer:
    x, c = network.previous(section)
    call, scale = (
        _call("upsample", x, scale=_unless(section.integer("stride", 2), 2)),
        section.number("scale", 1),
    )
    return DarknetLayer(section, call if scale == 1 else f"{call} * {literal(scale)}", c)


def _reorg(network: Network, section: Section) -> DarknetLayer:
    (x, c), s = network.previous(section), section.integer("stride", 1)
    if section.switch("reverse"):
        raise section.error("reverse", "trtx cannot import a [reorg3d] with reverse", _BY_ONNX)
    return DarknetLayer(section, _call("reorg3d", x, s=s), c * s * s)


def _avgpool(network: Network, section: Section) -> DarknetLayer:
    x, c = network.previous(section)
    return DarknetLayer(section, _call("adaptive_avgpool", x), c)


def _dropout(network: Network, section: Section) -> DarknetLayer:
    return DarknetLayer(section, *network.previous(section))


def _yolo(network: Network, section: Section) -> DarknetLayer:
    _, c = network.previous(section)
    if not network.layers:
        raise TrtxError("[yolo] is the first layer", "give the whole .cfg", place=section.place)
    before = network.layers[-1].section
    logistic = before.kind == "convolutional" and before.text("activation", "logistic") == "logistic"
    if section.switch("new_coords") and not logistic:
        raise section.error(
            "new_coords",
            "new_coords=1 needs a [convolutional] with activation=logistic before it",
            "use the .cfg that the model was trained with",
        )
    network.reads.append(len(network.layers) - 1)
    return DarknetLayer(section, "", c)


_LAYERS: dict[str, Callable[[Network, Section], DarknetLayer]] = {
    "convolutional": _convolution,
    "maxpool": _maxpool,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "yolo": _yolo,
    "sam": _product,
    "scale_channels": _product,
    "reorg3d": _reorg,
    "avgpool": _avgpool,
    "dropout": _dropout,
}
