"""Translates torch.nn's layers into netdef calls, given a class's name and the module's attributes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtx.errors import TrtxError

Attributes = Mapping[str, Any]  # vars(module), or a Record's attributes


@dataclass(frozen=True)
class Call:
    """A netdef function or block with its settings, not yet applied to any tensor."""

    function: str
    settings: Mapping[str, Any] = field(default_factory=dict)

    def text(self, *tensors: str) -> str:
        settings = (f"{name}={literal(value)}" for name, value in self.settings.items())
        return f"{self.function}({', '.join([*tensors, *settings])})"


class Verbatim(str):
    """Text that trtx wrote, which `literal` copies into a netdef as it is."""


def literal(value: Any) -> str:
    """Return a setting as netdef text. Strings are refused, since a checkpoint's could hold anything."""
    if isinstance(value, Verbatim):
        return value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, int | float) and math.isfinite(value):
        return repr(value).replace("e-0", "e-")
    raise TrtxError(f"a netdef cannot hold the setting {value!r:.60}")


def call(function: str, **settings: Any) -> Call:
    return Call(function, settings)


def leaf(class_name: str, attributes: Attributes, path: str = "") -> Call | None:
    """Return the call for a torch.nn layer in evaluation mode, or None for any other class.

    A layer whose settings no call can express raises a TrtxError that names `path`.
    """
    module, _, name = class_name.rpartition(".")
    if module and not module.startswith("torch.nn."):
        return None
    try:
        if name in _PLAIN:
            return Call(_PLAIN[name])
        return _READERS[name](attributes) if name in _READERS else None
    except _UnsupportedError as error:
        raise TrtxError(
            f"{path or 'a layer'} is a {name} with {error}, which a netdef cannot express",
            "replace that layer in the model",
        ) from None


class _UnsupportedError(Exception):
    pass


def _require(attributes: Attributes, **allowed: Any) -> None:
    for name, value in allowed.items():
        if attributes.get(name, value) != value:
            raise _UnsupportedError(f"{name}={attributes[name]!r:.60}")


def _pair(value: Any) -> tuple[Any, Any]:
    return (value[0], value[-1]) if isinstance(value, list | tuple) else (value, value)


def _short(value: Any) -> Any:
    """Return a height and a width as one number if they are equal."""
    height, width = _pair(value)
    return height if height == width else [height, width]


def _call_without(defaults: Mapping[str, Any], function: str, **settings: Any) -> Call:
    """Return a call that leaves out the settings which equal their defaults."""
    return Call(function, {k: v for k, v in settings.items() if k not in defaults or defaults[k] != v})


def _has(attributes: Attributes, parameter: str) -> bool:
    return attributes["_parameters"].get(parameter) is not None


def _conv(a: Attributes) -> Call:
    _require(a, padding_mode="zeros")
    spans = [(k - 1) * d + 1 for k, d in zip(_pair(a["kernel_size"]), _pair(a["dilation"]), strict=True)]
    half = _short([span // 2 for span in spans])
    if a["padding"] == "same" and not all(span % 2 for span in spans):
        raise _UnsupportedError("padding='same' and an even kernel")
    padding = half if a["padding"] == "same" else 0 if a["padding"] == "valid" else _short(a["padding"])
    return _call_without(
        {"k": 1, "s": 1, "p": half, "d": 1, "g": 1, "bias": False},
        "Conv", c=a["out_channels"], k=_short(a["kernel_size"]), s=_short(a["stride"]), p=padding,
        d=_short(a["dilation"]), g=a["groups"], bias=_has(a, "bias"),
    )  # fmt: skip


def _deconv(a: Attributes) -> Call:
    _require({**a, "dilation": _short(a["dilation"])}, padding_mode="zeros", dilation=1)
    return _call_without(
        {"s": 1, "p": 0, "output_padding": 0, "g": 1, "bias": True},
        "Deconv", c=a["out_channels"], k=_short(a["kernel_size"]), s=_short(a["stride"]),
        p=_short(a["padding"]), output_padding=_short(a["output_padding"]), g=a["groups"],
        bias=_has(a, "bias"),
    )  # fmt: skip


def _batch_norm(a: Attributes) -> Call:
    _require(a, affine=True, track_running_stats=True)
    return _call_without({"eps": 1e-5}, "BN", eps=a["eps"])


def _layer_norm(a: Attributes) -> Call:
    if len(a["normalized_shape"]) != 1 or not (_has(a, "weight") and _has(a, "bias")):
        raise _UnsupportedError("several axes, or no weight or bias")
    return _call_without({"eps": 1e-5}, "LayerNorm", eps=a["eps"])


def _group_norm(a: Attributes) -> Call:
    _require(a, affine=True)
    return _call_without({"eps": 1e-5}, "GroupNorm", groups=a["num_groups"], eps=a["eps"])


def _pool(function: str, a: Attributes) -> Call:
    _require({**a, "dilation": _short(a.get("dilation", 1))}, dilation=1, divisor_override=None)
    _require(a, return_indices=False)
    kernel = _short(a["kernel_size"])
    return _call_without(
        {"s": kernel, "p": 0, "ceil": False, "count_padding": True},
        function, k=kernel, s=_short(a["stride"] or kernel), p=_short(a["padding"]),
        ceil=bool(a["ceil_mode"]), count_padding=bool(a.get("count_include_pad", True)),
    )  # fmt: skip


def _adaptive_pool(kind: str, a: Attributes) -> Call:
    size = _short(a["output_size"])
    if None in _pair(size) and {*_pair(size)} <= {None, 1}:  # None keeps that side
        axes = [axis for axis, side in enumerate(_pair(size), 2) if side]
        return call("max" if kind == "max" else "mean", axes=axes, keep=True) if axes else call("identity")
    if None in _pair(size) or (kind == "max" and size != 1):
        raise _UnsupportedError(f"output_size={size}")
    if kind == "max":
        return call("max", axes=[2, 3], keep=True)
    return _call_without({"to": 1}, "adaptive_avgpool", to=size)


def _upsample(a: Attributes) -> Call:
    if a["mode"] not in ("nearest", "bilinear", "bicubic"):
        raise _UnsupportedError(f"mode={a['mode']!r:.60}")
    defaults = {"scale": 2, "mode": "nearest", "align_corners": False}
    how = {"mode": Verbatim(a["mode"]), "align_corners": bool(a.get("align_corners"))}
    if a.get("size") is not None:
        return _call_without(defaults, "resize", to=_short(a["size"]), **how)
    if any(scale != int(scale) for scale in _pair(a["scale_factor"])):
        raise _UnsupportedError(f"scale_factor={a['scale_factor']}")
    return _call_without(defaults, "upsample", scale=_short([*map(int, _pair(a["scale_factor"]))]), **how)


def _pad(a: Attributes) -> Call:
    _require(a, value=0)
    if len(a["padding"]) != 4 or min(a["padding"]) < 0:
        raise _UnsupportedError(f"padding={a['padding']}")
    sides = dict(zip(("left", "right", "top", "bottom"), a["padding"], strict=True))
    return _call_without(dict.fromkeys(sides, 0), "pad", **sides)


def _only(function: str, **allowed: Any) -> Callable[[Attributes], Call]:
    def read(a: Attributes) -> Call:
        _require(a, **allowed)
        return Call(function)

    return read


def _flatten(a: Attributes) -> Call:
    _require(a, end_dim=-1)
    return _call_without({"axis": 1}, "flatten", axis=a.get("start_dim", 1))


def _softmax(a: Attributes) -> Call:
    if a.get("dim") is None:
        raise _UnsupportedError("no dim")
    return _call_without({"axis": 1}, "softmax", axis=a["dim"])


_PLAIN = {
    **{name: name.lower() for name in ("ReLU", "ReLU6", "SiLU", "Mish", "Sigmoid", "Tanh")},
    **{name: name.lower() for name in ("Hardswish", "Hardsigmoid")},
    **dict.fromkeys(("Identity", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout"), "identity"),
}
_READERS: dict[str, Callable[[Attributes], Call]] = {
    "Conv2d": _conv,
    "ConvTranspose2d": _deconv,
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm"), _batch_norm),
    "LayerNorm": _layer_norm,
    "GroupNorm": _group_norm,
    "PReLU": lambda a: _call_without({"shared": False}, "PReLU", shared=a["num_parameters"] == 1),
    "PixelShuffle": lambda a: call("pixel_shuffle", scale=a["upscale_factor"]),
    "PixelUnshuffle": lambda a: call("pixel_unshuffle", scale=a["downscale_factor"]),
    **dict.fromkeys(
        ("Linear", "NonDynamicallyQuantizableLinear"),
        lambda a: _call_without({"bias": True}, "Linear", c=a["out_features"], bias=_has(a, "bias")),
    ),
    "MaxPool2d": lambda a: _pool("maxpool", a),
    "AvgPool2d": lambda a: _pool("avgpool", a),
    "AdaptiveAvgPool2d": lambda a: _adaptive_pool("average", a),
    "AdaptiveMaxPool2d": lambda a: _adaptive_pool("max", a),
    **dict.fromkeys(("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d"), _upsample),
    **dict.fromkeys(("ZeroPad2d", "ConstantPad2d"), _pad),
    "Flatten": _flatten,
    "Softmax": _softmax,
    "ChannelShuffle": lambda a: call("shuffle", groups=a["groups"]),
    "LeakyReLU": lambda a: _call_without({"slope": 0.01}, "leaky_relu", slope=a["negative_slope"]),
    "ELU": lambda a: _call_without({"alpha": 1}, "elu", alpha=a["alpha"]),
    "GELU": _only("gelu", approximate="none"),
    "Softplus": _only("softplus", beta=1, threshold=20),
}
