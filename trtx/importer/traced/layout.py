"""Translates the ATen operators that move values without changing them into netdef calls."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from trtx.graph.shapes import with_size
from trtx.importer.traced.sizes import Shape, Size, fixed, has_batch, has_sides, in_example, is_symbolic
from trtx.importer.traced.steps import TRANSLATIONS, Constant, Recorder, UnsupportedError, Value, translates

MAX_REFLECTED = 16  # rows or columns, each of which is a slice
_OPEN = 2**31  # ATen ends an open slice with a number above this


@translates(
    "alias", "clone", "contiguous", "detach", "to", "_to_copy", "type_as", "dropout", "feature_dropout",
    "alpha_dropout", "feature_alpha_dropout",
)  # fmt: skip
def _unchanged(to: Recorder, x: Value, train: bool = False, dtype: Any = None, **arguments: Any) -> Value:
    if train and arguments["p"]:
        raise UnsupportedError("training=True")
    if dtype is not None and not dtype.is_floating_point:
        raise UnsupportedError(f"dtype={dtype}")
    return x


@translates("view", "view_as", "reshape", "reshape_as", "_unsafe_view", "unflatten")
def _reshape(to: Recorder, x: Value, **_: Any) -> Value:
    before, after = x.shape, to.result
    if before == after:
        return x
    if after and before[: len(after) - 1] == after[:-1] and len(after) < len(before):
        return to.add("flatten", x, axis=len(after) - 1)
    sizes = [-1 if has_batch(size) else size for size in after]
    if sizes.count(-1) > 1:
        raise UnsupportedError("the batch size on two axes")
    if len(after) > 1 and before[:1] == after[:1]:
        return to.add("reshape", x, to=sizes[1:])
    return to.add("view", x, to=sizes or [1])


TRANSLATIONS["flatten"] = _reshape
TRANSLATIONS["unsqueeze"] = lambda to, x, dim: to.add("unsqueeze", x, axis=dim)
TRANSLATIONS["select"] = lambda to, x, dim, index: to.add("select", x, axis=dim, index=index)
TRANSLATIONS["channel_shuffle"] = lambda to, x, groups: to.add("shuffle", x, groups=groups)


@translates("squeeze")
def _squeeze(to: Recorder, x: Value, dim: Any = None) -> Value:
    one = isinstance(dim, int) and x.shape != to.result
    return to.add("squeeze", x, axis=dim) if one else _reshape(to, x)


@translates("permute")
def _permute(to: Recorder, x: Value, dims: Sequence[int]) -> Value:
    order = [axis % len(dims) for axis in dims]
    return x if order == sorted(order) else to.add("permute", x, to=order)


@translates("transpose", "t", "mT")
def _transpose(to: Recorder, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(to, x, order)


TRANSLATIONS["numpy_T"] = lambda to, x: _permute(to, x, range(len(x.shape))[::-1])


def _unbatched(size: Size, what: str) -> Size:
    return fixed(size, what) if has_batch(size) else size


@translates("expand", "expand_as")
def _expand(to: Recorder, x: Value, **_: Any) -> Value:
    extra = len(to.result) - len(x.shape)
    before = (1,) * extra + x.shape
    for _axis in range(extra):
        x = to.add("unsqueeze", x, axis=0)
    for axis, (old, new) in enumerate(zip(before, to.result, strict=True)):
        if old != new and (old == 1 or has_batch(new)):
            x = to.add("expand", x, axis=axis, to=_unbatched(new, "the size to expand to"))
    return x


@translates("repeat")
def _repeat(to: Recorder, x: Value, repeats: list[Any]) -> Value:
    for _axis in range(len(repeats) - len(x.shape)):
        x = to.add("unsqueeze", x, axis=0)
    for axis, count in enumerate(repeats):
        x = _cat(to, [x] * fixed(count, "a repeat count"), axis)
    return x


@translates("cat", "concat", "concatenate")
def _cat(to: Recorder, x: Sequence[Value | None], dim: int) -> Value:
    parts = [part for part in x if part and 0 not in part.shape]
    return parts[0] if len(parts) == 1 else to.add("cat", *parts, axis=dim)


@translates("stack")
def _stack(to: Recorder, x: list[Value], dim: int) -> Value:
    return _cat(to, [to.add("unsqueeze", part, axis=dim) for part in x], dim)


def _part(to: Recorder, x: Value, axis: int, length: Any, wanted: slice) -> Value | None:
    """Return a slice of an axis of this length, or None if the slice is empty."""
    if not wanted.start and wanted.step in (None, 1) and (wanted.stop == length or wanted.stop is None):
        return x
    sizes = [_unbatched(size, "a sliced axis") for size in (length, wanted.start, wanted.stop)]
    if any(map(is_symbolic, sizes)):
        if wanted.stop == 0 or wanted.start == length:
            return None
        stop = None if wanted.stop == length else wanted.stop
        return to.add("slice", x, axis=axis, start=wanted.start or 0, stop=stop, step=wanted.step or 1)
    kept = range(length)[wanted]
    if len(kept) in (0, length):
        return x if kept else None
    stop = None if kept.stop == length else kept.stop
    return to.add("slice", x, axis=axis, start=kept.start, stop=stop, step=kept.step)


@translates("slice")
def _slice(to: Recorder, x: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    if to.result == x.shape and not has_sides(x.shape[dim]):
        return x
    return _part(to, x, dim, x.shape[dim], slice(start, _stop(end), step)) or Constant(torch.empty(0))


def _stop(end: Size | None) -> Size | None:
    return None if isinstance(end, int) and end >= _OPEN else end


TRANSLATIONS["narrow"] = lambda to, x, dim, start, length: _slice(
    to, x, dim, start, start + length or None, 1
)


@translates("split_with_sizes")
def _split_with_sizes(to: Recorder, x: Value, split_sizes: list[int], dim: int) -> list[Value | None]:
    ends = zip(split_sizes, accumulate(split_sizes), strict=True)
    return [_part(to, x, dim, x.shape[dim], slice(end - size, end)) for size, end in ends]


@translates("split", "chunk")
def _split(to: Recorder, x: Value, dim: int, split_size: Any = None, chunks: int = 1) -> list[Value | None]:
    if isinstance(split_size, list):
        return _split_with_sizes(to, x, split_size, dim)
    length = fixed(x.shape[dim], "a split axis")
    size = fixed(split_size or -(-length // chunks), "a part's length")
    return _split_with_sizes(to, x, [size] * -(-length // size), dim)


@translates("unbind")
def _unbind(to: Recorder, x: Value, dim: int) -> list[Value]:
    return [to.add("select", x, axis=dim, index=index) for index in range(fixed(x.shape[dim], "that axis"))]


@translates("roll")
def _roll(to: Recorder, x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims:
        raise UnsupportedError("no dims")
    for shift, axis in zip(shifts, dims, strict=True):
        length = _unbatched(to.result[axis], "a rolled axis")
        cut = -shift if is_symbolic(length) else -shift % length
        x = _cat(to, [_part(to, x, axis, length, each) for each in (slice(cut, None), slice(cut))], axis)
    return x


@translates("copy")
def _copy(to: Recorder, x: Value, src: Value, **_: Any) -> Value:
    return _fill(to, x, src) if isinstance(src, Constant) else _expand(to, src)


@translates("fill")
def _fill(to: Recorder, x: Value, value: Any) -> Value:
    if isinstance(value, Constant | int | float):
        return filled(to, to.result, value.tensor if isinstance(value, Constant) else value)
    return _expand(to, value)


def filled(to: Recorder, shape: Shape, value: Any) -> Value:
    """Return a tensor of this shape, for a batch of 1, that holds `value` throughout."""
    x: Value = Constant(torch.zeros([1 if has_sides(size) else in_example(size) for size in shape]) + value)
    for axis, size in enumerate(shape):
        if has_sides(size):
            x = to.add("expand", x, axis=axis, to=_unbatched(size, "the size to fill"))
    return x


@translates("slice_scatter")
def _slice_scatter(to: Recorder, x: Value, src: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    if src.shape == to.result or has_batch(to.result[dim]):
        if start or (isinstance(end, int) and end < _OPEN and src.shape != to.result):
            raise UnsupportedError("a part of the batch")
        return src
    if step != 1:
        raise UnsupportedError("a step")
    before = _part(to, x, dim, to.result[dim], slice(start or 0))
    after = None if _stop(end) is None else _part(to, x, dim, to.result[dim], slice(end, None))
    return _cat(to, [before, src, after], dim)


@translates("select_scatter")
def _select_scatter(to: Recorder, x: Value, src: Value, dim: int, index: int) -> Value:
    _unbatched(to.result[dim], "that axis")
    return _slice_scatter(to, x, to.add("unsqueeze", src, axis=dim), dim, index, index + 1 or None, 1)


@translates("pad", "constant_pad_nd")
def _pad(to: Recorder, x: Value, pad: list[int], mode: str = "constant", value: float | None = None) -> Value:
    shape, amounts = x.shape, [in_example(_unbatched(amount, "the padding")) for amount in pad]
    if any(pad) and min(amounts) >= 0 and len(pad) <= 4 == len(shape) and mode == "constant" and not value:
        return to.add("pad", x, **dict(zip(("left", "right", "top", "bottom"), [*pad, 0, 0], strict=False)))
    if min(amounts) < 0 or (mode == "reflect" and max(amounts) > MAX_REFLECTED):
        raise UnsupportedError(f"pad={amounts}")
    for axis, before, after in zip(range(len(shape))[::-1], pad[::2], pad[1::2], strict=False):
        if not before and not after:
            continue
        length = _unbatched(shape[axis], "a padded axis")
        before, after = fixed(before, "the padding"), fixed(after, "the padding")
        if mode == "constant":
            sides = [
                [filled(to, with_size(shape, axis, n), value or 0)] if n else [] for n in (before, after)
            ]
            x = _cat(to, [*sides[0], x, *sides[1]], axis)
        else:
            outside = [*range(-before, 0), *range(after)]
            rows = [_part(to, x, axis, length, _mirrored(mode, index)) for index in outside]
            x = _cat(to, [*rows[:before], x, *rows[before:]], axis)
        shape = with_size(shape, axis, length + before + after)
    return x


def _mirrored(mode: str, index: int) -> slice:
    """Return the row that this padding copies to an index outside: -1 is just before, and 0 just after."""
    edge, reflected = (0, -index) if index < 0 else (-1, -2 - index)
    row = {"replicate": edge, "reflect": reflected, "circular": index}[mode]
    return slice(row, row + 1 or None)


@translates("pixel_shuffle")
def _pixel_shuffle(to: Recorder, x: Value, upscale_factor: int) -> Value:
    return to.add("pixel_shuffle", x, scale=upscale_factor)


@translates("pixel_unshuffle")
def _pixel_unshuffle(to: Recorder, x: Value, downscale_factor: int) -> Value:
    return to.add("pixel_unshuffle", x, scale=downscale_factor)
