"""Translates ATen's activations, arithmetic and reductions into netdef calls."""

import math
from functools import partial
from typing import Any

import torch

from trtx.importer.traced.sizes import has_batch
from trtx.importer.traced.steps import (
    MASK_LIMIT,
    TRANSLATIONS,
    Constant,
    Recorder,
    Step,
    UnsupportedError,
    Value,
    translates,
)

_SAME_NAME = (
    "relu", "relu6", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid", "exp", "log", "sqrt",
    "abs", "sin", "cos", "erf",
)  # fmt: skip
_BINARY = {"mul": "*", "div": "/", "true_divide": "/", "add": "+", "sub": "-"}
_REDUCTIONS = {"mean": "mean", "sum": "sum", "prod": "prod", "amax": "max", "amin": "min"}


def _unary(function: str, to: Recorder, x: Value) -> Step:
    return to.add(function, x)


def _binary(
    operator: str, to: Recorder, x: Value, other: Any, alpha: float = 1, rounding_mode: str | None = None
) -> Step:
    if rounding_mode:
        raise UnsupportedError("rounding")
    if alpha != 1:
        other = to.add("*", other, alpha) if isinstance(other, Value) else other * alpha
    return to.add(operator, x, other)


def _axes(x: Value, dim: int | list[int] | None) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(len(x.shape)))


def _reduce(function: str, to: Recorder, x: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> Step:
    return to.add(function, x, axes=_axes(x, dim), keep=keepdim)


def _extreme(function: str, to: Recorder, x: Value, other: Any = None, **arguments: Any) -> Step | list[Step]:
    if other is not None:
        return to.add(f"{function}imum", x, other)
    values = _reduce(function, to, x, **arguments)
    if "dim" not in arguments:
        return values
    return [values, _argmax(to, x if function == "max" else to.add("-", 0, x), **arguments)]


TRANSLATIONS.update({name: partial(_unary, name) for name in _SAME_NAME})
TRANSLATIONS.update({name: partial(_binary, operator) for name, operator in _BINARY.items()})
TRANSLATIONS.update({name: partial(_reduce, function) for name, function in _REDUCTIONS.items()})
TRANSLATIONS.update({name: partial(_extreme, name[:3]) for name in ("max", "min", "maximum", "minimum")})
TRANSLATIONS.update(
    neg=lambda to, x: to.add("-", 0, x),
    rsub=lambda to, x, other, alpha: _binary("-", to, other, x, alpha),
    square=lambda to, x: to.add("*", x, x),
    reciprocal=lambda to, x: to.add("/", 1, x),
    rsqrt=lambda to, x: to.add("/", 1, to.add("sqrt", x)),
    pow=lambda to, x, exponent: to.add("*", x, x) if exponent == 2 else to.add("**", x, exponent),
    leaky_relu=lambda to, x, negative_slope: to.add("leaky_relu", x, slope=negative_slope),
    softmax=lambda to, x, dim, dtype: to.add("softmax", x, axis=dim),
    addcmul=lambda to, x, tensor1, tensor2, value: _binary("+", to, x, to.add("*", tensor1, tensor2), value),
    matmul=lambda to, x, other: to.add("matmul", x, other),
    **dict.fromkeys(("mm", "bmm"), lambda to, x, mat2: to.add("matmul", x, mat2)),
)


@translates("argmax")
def _argmax(to: Recorder, x: Value, dim: int | None, keepdim: bool) -> Step:
    if dim is None:
        raise UnsupportedError("no dim")
    best = to.add("argmax", x, axis=dim)
    return best if keepdim else to.add("squeeze", best, axis=dim)


@translates("gelu")
def _gelu(to: Recorder, x: Value, approximate: str) -> Step:
    if approximate == "none":
        return to.add("gelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    gain = 2 * math.sqrt(2 / math.pi)
    factor = to.add("+", to.add("*", to.add("*", x, x), 0.044715 * gain), gain)
    return to.add("*", x, to.add("sigmoid", to.add("*", x, factor)))


@translates("elu")
def _elu(to: Recorder, x: Value, alpha: float, scale: float, input_scale: float) -> Step:
    if (scale, input_scale) != (1, 1):
        raise UnsupportedError("a scale")
    return to.add("elu", x, alpha=alpha)


@translates("softplus")
def _softplus(to: Recorder, x: Value, beta: float, threshold: float) -> Step:
    return to.add("softplus", x) if beta == 1 else to.add("/", to.add("softplus", to.add("*", x, beta)), beta)


@translates("clamp", "clip", "clamp_min", "clamp_max")
def _clamp(to: Recorder, x: Value, min: Any = None, max: Any = None) -> Value:
    if (min, max) == (0, 6):
        return to.add("relu6", x)
    min, max = (None if isinstance(limit, float) and abs(limit) > 1e38 else limit for limit in (min, max))
    if (min, max) != (None, None) and all(isinstance(limit, int | float | None) for limit in (min, max)):
        return to.add("clamp", x, min=min, max=max)
    for function, limit in (("maximum", min), ("minimum", max)):
        x = x if limit is None else to.add(function, x, limit)
    return x


@translates("hardtanh")
def _hardtanh(to: Recorder, x: Value, min_val: float, max_val: float) -> Value:
    return _clamp(to, x, min_val, max_val)


@translates("log_softmax")
def _log_softmax(to: Recorder, x: Value, dim: int, **_: Any) -> Step:
    shifted = to.add("-", x, to.add("max", x, axes=[dim], keep=True))
    return to.add("-", shifted, to.add("log", to.add("sum", to.add("exp", shifted), axes=[dim], keep=True)))


@translates("linalg_vector_norm")
def _length(to: Recorder, x: Value, ord: float, dim: Any, keepdim: bool, **_: Any) -> Step:
    if ord not in (1, 2):
        raise UnsupportedError(f"ord={ord}")
    if ord == 1:
        return _reduce("sum", to, to.add("abs", x), dim, keepdim)
    return to.add("sqrt", _reduce("sum", to, to.add("*", x, x), dim, keepdim))


@translates("var")
def _variance(
    to: Recorder,
    x: Value,
    dim: Any = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: Any = None,
) -> Step:
    count = math.prod(x.shape[axis] for axis in _axes(x, dim))
    if has_batch(count):
        raise UnsupportedError("the batch among its axes")
    centred = to.add("-", x, _reduce("mean", to, x, dim, True))
    mean = _reduce("mean", to, to.add("*", centred, centred), dim, keepdim)
    fewer = count - (unbiased if correction is None else correction)
    return mean if fewer == count else to.add("*", mean, count / fewer)


@translates("std")
def _deviation(to: Recorder, x: Value, **arguments: Any) -> Step:
    return to.add("sqrt", _variance(to, x, **arguments))


@translates("masked_fill")
def _masked_fill(to: Recorder, x: Value, mask: Value, value: Any) -> Step:
    if isinstance(mask, Step) or isinstance(value, Value):
        raise UnsupportedError("a mask that depends on the input")
    filling = torch.where(mask.tensor, min(max(value, -MASK_LIMIT), MASK_LIMIT), 0.0)
    return to.add("+", to.add("*", x, Constant(~mask.tensor)), Constant(filling))
