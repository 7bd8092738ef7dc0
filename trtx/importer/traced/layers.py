"""Translates ATen's convolutions, norms, pooling, resizing and attention into netdef calls."""

from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Mod

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.sizes import fixed, has_sides, in_example
from trtx.importer.traced.steps import (
    MASK_LIMIT,
    Constant,
    Recorder,
    Step,
    UnsupportedError,
    Value,
    short,
    translates,
)


def _pair(values: list[int], x: Value, neutral: int) -> list[int]:
    """Return a setting as [height, width]. A 1D input is treated as an image of one row."""
    return [neutral, *values] if len(x.shape) == 3 else [values[0], values[-1]]


def _as_image(to: Recorder, x: Value) -> Value:
    return to.add("unsqueeze", x, axis=2) if len(x.shape) == 3 else x


def _as_before(to: Recorder, y: Step) -> Step:
    return to.add("squeeze", y, axis=2) if len(to.result) == 3 else y


@translates("conv1d", "conv2d")
def _conv(
    to: Recorder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Step:
    kernel, dilation = _pair(weight.shape[2:], x, 1), _pair(dilation, x, 1)
    reach = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    image = _as_image(to, x)
    if padding == "same" and any(each % 2 for each in reach):
        image = to.add("pad", image, bottom=reach[0] % 2, right=reach[1] % 2)
    if isinstance(padding, str):
        padding = [each // 2 if padding == "same" else 0 for each in reach]
    else:
        padding = _pair(padding, x, 0)
    y = to.leaf(
        "Conv", image, {"weight": weight, "bias": bias}, c=weight.shape[0], k=short(kernel),
        s=short(_pair(stride, x, 1)), p=None if padding == [(n + 1) // 2 for n in reach] else short(padding),
        d=short(dilation), g=groups, bias=bias is not None,
    )  # fmt: skip
    return _as_before(to, y)


@translates("conv_transpose1d", "conv_transpose2d")
def _deconv(
    to: Recorder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, output_padding: Any,
    groups: int, dilation: Any,
) -> Step:  # fmt: skip
    padding, extra = _pair(padding, x, 0), _pair(output_padding, x, 0)
    if max(dilation) > 1 or extra[0] > padding[0] or extra[1] > padding[1]:
        raise UnsupportedError("dilation, or more output padding than padding")
    y = to.leaf(
        "Deconv", _as_image(to, x), {"weight": weight, "bias": bias}, c=weight.shape[1] * groups,
        k=short(_pair(weight.shape[2:], x, 1)), s=short(_pair(stride, x, 1)), p=short(padding),
        output_padding=short(extra), g=groups, bias=bias is not None,
    )  # fmt: skip
    return _as_before(to, y)


@translates("linear")
def _linear(to: Recorder, x: Value, weight: Value, bias: Value | None) -> Step:
    # Under other names, such as in_proj_weight, they keep their keys as Params.
    named = isinstance(weight, Constant) and all(key.split(".")[-1] == "weight" for key in weight.keys[:1])
    if named and not isinstance(bias, Step):
        return to.leaf("Linear", x, {"weight": weight, "bias": bias}, c=weight.shape[0], bias=bool(bias))
    product = to.add("matmul", x, weight, transpose=True)
    return to.add("+", product, bias) if bias else product


def _affine(weight: Any, bias: Any, size: int) -> dict[str, Any]:
    return {"weight": weight or Constant(torch.ones(size)), "bias": bias or Constant(torch.zeros(size))}


@translates("batch_norm")
def _batch_norm(
    to: Recorder, x: Value, weight: Any, bias: Any, running_mean: Any, running_var: Any, eps: float,
    training: bool = False, **_: Any,
) -> Step:  # fmt: skip
    if training:
        raise UnsupportedError("no running statistics")
    statistics = {"running_mean": running_mean, "running_var": running_var}
    return to.leaf("BN", x, _affine(weight, bias, running_var.shape[0]) | statistics, eps=eps)


@translates("_native_batch_norm_legit_no_training")
def _functional_batch_norm(to: Recorder, x: Value, **arguments: Any) -> list[Step]:
    return [_batch_norm(to, x, **arguments)]


def _scaled(to: Recorder, y: Step, weight: Any, bias: Any, trailing: int = 0) -> Step:
    """Apply a norm's weight and bias. `trailing` counts the axes after those that they lie along."""
    for operator, values in (("*", weight), ("+", bias)):
        if isinstance(values, Constant):
            values = Constant(values.tensor.reshape(*values.tensor.shape, *[1] * trailing), values.keys)
        elif values and trailing:
            raise UnsupportedError("weights that depend on the input")
        y = to.add(operator, y, values) if values else y
    return y


@translates("layer_norm")
def _layer_norm(
    to: Recorder, x: Value, normalized_shape: list[int], weight: Any, bias: Any, eps: float, **_: Any
) -> Step:
    if len(normalized_shape) == 1:
        return to.leaf("LayerNorm", x, _affine(weight, bias, normalized_shape[0]), eps=eps)
    axes = list(range(-len(normalized_shape), 0))
    return _scaled(to, to.add("standardize", x, axes=axes, eps=eps), weight, bias)


@translates("rms_norm")
def _rms_norm(to: Recorder, x: Value, normalized_shape: list[int], weight: Any, eps: float | None) -> Step:
    power = to.add("mean", to.add("*", x, x), axes=list(range(-len(normalized_shape), 0)), keep=True)
    root = to.add("sqrt", to.add("+", power, torch.finfo(torch.float32).eps if eps is None else eps))
    return _scaled(to, to.add("/", x, root), weight, None)


@translates("group_norm")
def _group_norm(
    to: Recorder, x: Value, num_groups: int, weight: Any, bias: Any, eps: float, **_: Any
) -> Step:
    affine = _affine(weight, bias, fixed(x.shape[1], "the channel count"))
    return to.leaf("GroupNorm", x, affine, groups=num_groups, eps=eps)


@translates("instance_norm")
def _instance_norm(to: Recorder, x: Value, use_input_stats: bool, **arguments: Any) -> Step:
    if not use_input_stats:
        return _batch_norm(to, x, **arguments)
    y = to.add("standardize", x, axes=list(range(2, len(x.shape))), eps=arguments["eps"])
    return _scaled(to, y, arguments["weight"], arguments["bias"], len(x.shape) - 2)


@translates("prelu")
def _prelu(to: Recorder, x: Value, weight: Any) -> Step:
    return to.leaf("PReLU", x, {"weight": weight}, shared=weight.shape in ((), (1,)))


def _pool(to: Recorder, function: str, x: Value, arguments: dict[str, Any], **settings: Any) -> Step:
    if max(arguments.get("dilation", [1])) > 1 or arguments.get("divisor_override"):
        raise UnsupportedError("dilation or a divisor")
    kernel = short(_pair(arguments["kernel_size"], x, 1))
    stride = short(_pair(arguments["stride"] or arguments["kernel_size"], x, 1))
    y = to.add(
        function, _as_image(to, x), k=kernel, s=None if stride == kernel else stride,
        p=short(_pair(arguments["padding"], x, 0)), ceil=arguments["ceil_mode"], **settings,
    )  # fmt: skip
    return _as_before(to, y)


@translates("max_pool1d", "max_pool2d")
def _max_pool(to: Recorder, x: Value, **arguments: Any) -> Step:
    return _pool(to, "maxpool", x, arguments)


@translates("avg_pool1d", "avg_pool2d")
def _average_pool(to: Recorder, x: Value, **arguments: Any) -> Step:
    return _pool(to, "avgpool", x, arguments, count_padding=arguments["count_include_pad"])


@translates("adaptive_avg_pool1d", "adaptive_avg_pool2d")
def _adaptive_average(to: Recorder, x: Value, output_size: list[int]) -> Step:
    if any(map(has_sides, output_size)):
        return _along_strips(to, "mean", x, output_size)
    return _as_before(to, to.add("adaptive_avgpool", _as_image(to, x), to=short(_pair(output_size, x, 1))))


def _along_strips(to: Recorder, function: str, x: Value, output_size: list[Any]) -> Step:
    """Pool each axis to 1 or leave it whole, as `AdaptiveAvgPool2d((None, 1))` does."""
    axes = [axis for axis, size in enumerate(output_size, 2) if size != x.shape[axis]]
    if any(output_size[axis - 2] != 1 for axis in axes):
        raise UnsupportedError("an output larger than 1")
    return to.add(function, x, axes=axes, keep=True) if axes else to.add("identity", x)


@translates("adaptive_max_pool1d", "adaptive_max_pool2d")
def _adaptive_maximum(to: Recorder, x: Value, output_size: list[int]) -> list[Step]:
    return [_along_strips(to, "max", x, output_size)]


def _resize(to: Recorder, x: Value, factors: list[float] | None, **how: Any) -> Step:
    before, after = x.shape[2:], list(to.result[2:])
    scales = [in_example(new) // in_example(old) for old, new in zip(before, after, strict=True)]
    if all(sympy.expand(old * n - new) == 0 for old, n, new in zip(before, scales, after, strict=True)):
        return to.add("upsample", x, scale=short(scales), **how)
    # PyTorch samples by the factor that it was given, and a netdef by the ratio of the sizes.
    for axis, factor in enumerate(factors if factors and not how.get("align_corners") else ()):
        if in_example(before[axis]) * factor != in_example(after[axis]):
            raise UnsupportedError("a scale factor that gives no whole size")
        if has_sides(before[axis]):
            times, parts = Fraction(factor).limit_denominator(1000).as_integer_ratio()
            after[axis] = FloorDiv(before[axis] * times, parts)
            x = to.add("require", x, that=sympy.Eq(Mod(before[axis], parts), 0))
    return to.add("resize", x, to=short(after), **how)


@translates("upsample_nearest2d")
def _nearest(to: Recorder, x: Value, scale_factors: Any = None, **_: Any) -> Step:
    return _resize(to, x, scale_factors)


@translates("upsample_bilinear2d")
def _bilinear(to: Recorder, x: Value, align_corners: bool, scale_factors: Any = None, **_: Any) -> Step:
    return _resize(to, x, scale_factors, mode=Verbatim("bilinear"), align_corners=align_corners)


@translates("upsample_bicubic2d")
def _bicubic(to: Recorder, x: Value, align_corners: bool, scale_factors: Any = None, **_: Any) -> Step:
    return _resize(to, x, scale_factors, mode=Verbatim("bicubic"), align_corners=align_corners)


@translates("scaled_dot_product_attention")
def _attention(
    to: Recorder, x: Value, key: Value, value: Value, attn_mask: Any, dropout_p: float, is_causal: bool,
    scale: float | None, enable_gqa: bool = False,
) -> Step:  # fmt: skip
    if dropout_p or enable_gqa:
        raise UnsupportedError("dropout or grouped queries")
    features = fixed(x.shape[-1], "the feature count")
    if is_causal:
        queries, keys = (fixed(each.shape[-2], "a token count") for each in (x, key))
        attn_mask = Constant(torch.ones(queries, keys, dtype=torch.bool).tril())
    if isinstance(attn_mask, Constant) and attn_mask.tensor.dtype == torch.bool:
        attn_mask = Constant(torch.where(attn_mask.tensor, 0.0, -MASK_LIMIT))
    scores = to.add("matmul", to.add("*", x, features**-0.5 if scale is None else scale), key, transpose=True)
    scores = to.add("+", scores, attn_mask) if attn_mask else scores
    return to.add("matmul", to.add("softmax", scores, axis=-1), value)
