"""Translates ATen's bicubic resizing and grid sampling into netdef calls."""

from typing import Any

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.layers import _resize
from trtx.importer.traced.steps import Recorder, Step, UnsupportedError, Value, translates

# In the order of ATen's enumerations.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@translates("upsample_bicubic2d")
def _bicubic(to: Recorder, x: Value, align_corners: bool, scale_factors: Any = None, **_: Any) -> Step:
    return _resize(to, x, scale_factors, mode=Verbatim("bicubic"), align_corners=align_corners)


@translates("grid_sampler", "grid_sampler_2d")
def _grid_sample(
    to: Recorder, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Step:
    if len(x.shape) != 4:
        raise UnsupportedError("a volume")
    mode, padding = Verbatim(_MODES[interpolation_mode]), Verbatim(_PADDINGS[padding_mode])
    return to.add("grid_sample", x, grid, mode=mode, padding=padding, align_corners=align_corners)
