"""Translates ATen's grid sampling, flips and windows into netdef calls."""

from typing import Any

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.steps import (
    TRANSLATIONS,
    Recorder,
    Step,
    UnsupportedError,
    Value,
    short,
    translates,
)

# In the order of ATen's enumerations.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@translates("grid_sampler", "grid_sampler_2d")
def _grid_sample(
    to: Recorder, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Step:
    if len(x.shape) != 4:
        raise UnsupportedError("a volume")
    mode, padding = Verbatim(_MODES[interpolation_mode]), Verbatim(_PADDINGS[padding_mode])
    return to.add("grid_sample", x, grid, mode=mode, padding=padding, align_corners=align_corners)


@translates("flip")
def _flip(to: Recorder, x: Value, dims: list[int]) -> Value:
    return to.add("flip", x, axes=dims) if dims else x


TRANSLATIONS.update(
    flipud=lambda to, x: _flip(to, x, [0]),
    fliplr=lambda to, x: _flip(to, x, [1]),
    unfold=lambda to, x, dimension, size, step: to.add("windows", x, axis=dimension, k=size, s=step),
)


@translates("im2col")
def _im2col(to: Recorder, x: Value, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Step:
    if len(x.shape) != 4:
        raise UnsupportedError("no batch")
    return to.add("unfold", x, k=short(kernel_size), s=short(stride), p=short(padding), d=short(dilation))
