"""Reads the settings of a checkpoint's modules, which change what it computes and are in no weight."""

from collections.abc import Iterator
from typing import Any

from trtx.weights.checkpoint import Record, entries
from trtx.weights.metadata import Metadata, Settings

# By class name alone, since YOLOv5, YOLOX and timm each have classes of their own for these.
_ACTIVATIONS = {
    **{name: name.lower() for name in ("ReLU", "ReLU6", "SiLU", "Mish", "GELU", "Sigmoid", "Tanh", "ELU")},
    **{name: name.lower() for name in ("Hardswish", "Hardsigmoid", "Softplus", "Identity")},
    "LeakyReLU": "leaky_relu",
    "Swish": "silu",
    "MemoryEfficientMish": "mish",
}
_ALPHAS = {"leaky_relu": "negative_slope", "elu": "alpha"}
_REQUIRED = {"approximate": "none", "beta": 1, "threshold": 20}  # what GELU and Softplus are taken to have
_NOT_ELEMENTWISE = ("Softmax", "Softmax2d", "Softmin", "LogSoftmax", "MultiheadAttention", "GLU")
_POOLS = {"MaxPool2d": "maxpool", "AvgPool2d": "avgpool"}
# The classes that give their input, with its channels unchanged, to their first convolution.
_PLAIN_STEMS = ("Sequential", "Conv", "DWConv", "GhostConv", "HGStem", "Identity", "Silence", "Conv2d")
_SQUARE_STEMS = ("Focus", "ReOrg")  # which move each 2x2 square of pixels into the channels


def module_metadata(model: Record | None) -> Metadata:
    """Return the activations, epsilons, other settings and input channels that the modules state."""
    modules = dict(_named(model or Record()))
    return Metadata(
        activations={path: found for path, module in modules.items() if (found := _activation(path, module))},
        epsilons={
            path: module.attributes["eps"]
            for path, module in modules.items()
            if "Norm" in _name(module) and isinstance(module.attributes.get("eps"), int | float)
        },
        settings={path: settings for path, module in modules.items() if (settings := _settings(module))},
        channels=input_channels(model) if model else None,
    )


def input_channels(model: Record) -> int | None:
    """Return the image's channels from the first convolution, since a model's YAML outlives its surgery."""
    layout = entries(model.attributes.get("yaml"))
    stated = layout.get("channels") or layout.get("ch") or 3
    before = []
    for _, module in list(_named(model))[1:]:
        before.append(_name(module))
        if _name(module) == "Conv2d" and type(taken := module.attributes.get("in_channels")) is int:
            if any(name in _SQUARE_STEMS for name in before):
                return taken // 4 or None
            # Any other module on the way may add or fold channels, and then only the YAML can tell.
            return (taken if all(name in _PLAIN_STEMS for name in before) else int(stated)) or None
    return None


def _named(module: Record, path: str = "") -> Iterator[tuple[str, Record]]:
    yield path, module
    for name, child in module.children.items():
        yield from _named(child, path if name == "_orig_mod" else f"{path}.{name}".lstrip("."))


def _name(module: Record) -> str:
    return module.class_name.rpartition(".")[2]


def _activation(path: str, module: Record) -> tuple[str, float] | None:
    """Return an activation's function and its slope or scale. One that netdefs lack keeps its class name."""
    name, attributes = _name(module), module.attributes
    kind, is_act = _ACTIVATIONS.get(name), path.endswith(".act")
    if kind == "identity":
        return (kind, 0.0) if is_act else None
    alpha = attributes.get(_ALPHAS[kind]) if kind in _ALPHAS else 0.0
    is_usual = all(attributes.get(key, value) == value for key, value in _REQUIRED.items())
    if kind and is_usual and isinstance(alpha, int | float) and not module.children:
        return kind, float(alpha)
    is_torch = module.class_name.startswith("torch.nn.modules.activation.") and name not in _NOT_ELEMENTWISE
    return (ascii(name)[1:-1], 0.0) if is_act or is_torch else None


def _settings(module: Record) -> Settings:
    name, attributes = _name(module), module.attributes

    def pairs(**keys: str) -> dict[str, Any]:
        values = {setting: attributes.get(key) for setting, key in keys.items()}
        found = {k: list(v) if isinstance(v, list | tuple) else [v, v] for k, v in values.items()}
        return {k: v for k, v in found.items() if [type(side) for side in v] == [int, int]}

    if not module.class_name.startswith("torch.nn."):
        return {"add": attributes["add"]} if isinstance(attributes.get("add"), bool) else {}
    if name == "Conv2d":
        return {"call": "Conv", **pairs(s="stride", p="padding", d="dilation")}
    if name in _POOLS:
        return {"call": _POOLS[name], **pairs(k="kernel_size", s="stride", p="padding")}
    if name == "Upsample" and str(attributes.get("mode")).isalpha():
        return {"call": "upsample", "mode": attributes["mode"]}
    return {}
