"""Translates the ATen operators that move values without changing them into netdef calls."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from trtx.graph import Shape, Symbolic
from trtx.graph.dims import evaluate, fixed
from trtx.graph.shapes import with_size
from trtx.importer.traced.steps import TRANSLATIONS, Constant, Recorder, UnsupportedError, Value, translates

MAX_REFLECTED = 16  # rows or columns, each of which is a slice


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
    sizes = [-1 if isinstance(size, Symbolic) else size for size in after]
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


@translates("expand", "expand_as")
def _expand(to: Recorder, x: Value, **_: Any) -> Value:
    extra = len(to.result) - len(x.shape)
    before = (1,) * extra + x.shape
    for _axis in range(extra):
        x = to.add("unsqueeze", x, axis=0)
    for axis, (old, new) in enumerate(zip(before, to.result, strict=True)):
        x = x if old == new else to.add("expand", x, axis=axis, to=fixed(new, "the size to expand to"))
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
    kept = range(fixed(length, "a sliced axis"))[wanted]
    if len(kept) in (0, length):
        return x if kept else None
    stop = None if kept.stop == length else kept.stop
    return to.add("slice", x, axis=axis, start=kept.start, stop=stop, step=kept.step)


@translates("slice")
def _slice(to: Recorder, x: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    if to.result == x.shape:
        return x
    return _part(to, x, dim, x.shape[dim], slice(start, end, step)) or Constant(torch.empty(0))


TRANSLATIONS["narrow"] = lambda to, x, dim, start, length: _slice(
    to, x, dim, start, start + length or None, 1
)


@translates("split_with_sizes")
def _split_with_sizes(to: Recorder, x: Value, split_sizes: list[int], dim: int) -> list[Value | None]:
    ends = zip(split_sizes, accumulate(split_sizes), strict=True)
    return [_part(to, x, dim, x.shape[dim], slice(end - size, end)) for size, end in ends]


@translates("split", "chunk")
def _split(to: Recorder, x: Value, dim: int, split_size: Any = None, chunks: int = 1) -> list[Value | None]:
    length = fixed(x.shape[dim], "a split axis")
    size = split_size or -(-length // chunks)
    return _split_with_sizes(to, x, size if isinstance(size, list) else [size] * -(-length // size), dim)


@translates("unbind")
def _unbind(to: Recorder, x: Value, dim: int) -> list[Value]:
    return [to.add("select", x, axis=dim, index=index) for index in range(fixed(x.shape[dim], "that axis"))]


@translates("roll")
def _roll(to: Recorder, x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims:
        raise UnsupportedError("no dims")
    for shift, axis in zip(shifts, dims, strict=True):
        length = fixed(to.result[axis], "a rolled axis")
        cut = -shift % length
        x = _cat(to, [_part(to, x, axis, length, each) for each in (slice(cut, None), slice(cut))], axis)
    return x


@translates("copy")
def _copy(to: Recorder, x: Value, src: Value, **_: Any) -> Value:
    return _fill(to, x, src) if isinstance(src, Constant) else _expand(to, src)


@translates("fill")
def _fill(to: Recorder, x: Value, value: Any) -> Value:
    if isinstance(value, Constant | int | float):
        return _filled(to.result, value.tensor if isinstance(value, Constant) else value)
    return _expand(to, value)


def _filled(shape: Shape, value: Any) -> Constant:
    return Constant(torch.zeros(evaluate(shape, {"batch": 1})) + value)


@translates("slice_scatter")
def _slice_scatter(to: Recorder, x: Value, src: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    if src.shape == to.result or isinstance(to.result[dim], Symbolic):
        if start or (isinstance(end, int) and end < 2**31 and src.shape != to.result):
            raise UnsupportedError("a part of the batch")
        return src
    if step != 1:
        raise UnsupportedError("a step")
    length = fixed(to.result[dim], "that axis")
    kept = range(length)[start:end]
    before, after = (_part(to, x, dim, length, each) for each in (slice(kept.start), slice(kept.stop, None)))
    return _cat(to, [before, src, after], dim)


@translates("select_scatter")
def _select_scatter(to: Recorder, x: Value, src: Value, dim: int, index: int) -> Value:
    index %= fixed(to.result[dim], "that axis")
    return _slice_scatter(to, x, to.add("unsqueeze", src, axis=dim), dim, index, index + 1, 1)


@translates("pad", "constant_pad_nd")
def _pad(to: Recorder, x: Value, pad: list[int], mode: str = "constant", value: float | None = None) -> Value:
    shape = x.shape
    if any(pad) and min(pad) >= 0 and len(pad) <= 4 == len(shape) and mode == "constant" and not value:
        return to.add("pad", x, **dict(zip(("left", "right", "top", "bottom"), [*pad, 0, 0], strict=False)))
    if min(pad) < 0 or (mode == "reflect" and max(pad) > MAX_REFLECTED):
        raise UnsupportedError(f"pad={pad}")
    for axis, before, after in zip(range(len(shape))[::-1], pad[::2], pad[1::2], strict=False):
        if not before and not after:
            continue
        length = fixed(shape[axis], "a padded axis")
        if mode == "constant":
            sides = [[_filled(with_size(shape, axis, n), value or 0)] for n in (before, after)]
            x = _cat(to, [*sides[0], x, *sides[1]], axis)
        else:
            outside = [*range(-before, 0), *range(length, length + after)]
            rows = [_part(to, x, axis, length, _mirrored(mode, index, length)) for index in outside]
            x = _cat(to, [*rows[:before], x, *rows[before:]], axis)
        shape = with_size(shape, axis, length + before + after)
    return x


def _mirrored(mode: str, index: int, length: int) -> slice:
    """Return the row that this padding mode copies to an index outside the image."""
    edge = min(max(index, 0), length - 1)
    row = {"replicate": edge, "reflect": 2 * edge - index, "circular": index % length}[mode]
    return slice(row, row + 1)


@translates("pixel_shuffle")
def _pixel_shuffle(to: Recorder, x: Value, upscale_factor: int) -> Value:
    apart = [to.result[1], upscale_factor, upscale_factor, *x.shape[2:]]
    return to.add(
        "reshape", to.add("shuffle", x, to=apart, second=[0, 1, 4, 2, 5, 3]), to=list(to.result[1:])
    )


@translates("pixel_unshuffle")
def _pixel_unshuffle(to: Recorder, x: Value, downscale_factor: int) -> Value:
    apart = [x.shape[1], to.result[2], downscale_factor, to.result[3], downscale_factor]
    return to.add(
        "reshape", to.add("shuffle", x, to=apart, second=[0, 1, 3, 5, 2, 4]), to=list(to.result[1:])
    )
