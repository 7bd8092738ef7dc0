"""The functions that move values without changing them: joining, cutting and reshaping."""

from trtx.errors import TrtxError
from trtx.graph import Dim, Node, Shape, ops
from trtx.graph.dims import fixed, show, terms, total, volume
from trtx.graph.network import MAX_RANK
from trtx.graph.shapes import permuted
from trtx.netdef.arguments import Amount, Axes, Count, Position, Sizes, Tensors, function
from trtx.netdef.draft import Site


def axis_of(shape: Shape, axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise TrtxError(f"{show(shape)} has no axis {axis}", "axes count from 0, the batch")
    return axis % len(shape)


def _order(shape: Shape, order: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return order and tuple(axis_of(shape, axis) for axis in order)


def _reshaped(shape: Shape, sizes: Shape) -> Shape:
    """The batch, then `sizes` with its -1 worked out."""
    if sizes.count(-1) > 1 or any(isinstance(size, int) and (size == 0 or size < -1) for size in sizes):
        raise TrtxError(f"cannot reshape to {show(sizes)}", "sizes are 1 or more, and one may be -1")
    if len(sizes) >= MAX_RANK:
        raise TrtxError(f"cannot reshape to {len(sizes) + 1} axes", f"the limit is {MAX_RANK}")
    known = volume(size for size in sizes if size != -1)
    rest = volume(shape[1:]) // known if -1 in sizes else 1
    if known * rest != volume(shape[1:]):
        raise TrtxError(
            f"cannot reshape {show(shape)} to {show((*shape[:1], *sizes))}",
            "both must hold as many values; `to` leaves the batch out",
        )
    return (*shape[:1], *(rest if size == -1 else size for size in sizes))


@function("reshape")
def reshape(site: Site, x: Node, *, to: Sizes) -> Node:
    return site.add("reshape", ops.Shuffle(reshape=_reshaped(x.shape, to)), x)


@function("permute")
def permute(site: Site, x: Node, *, to: Axes) -> Node:
    return site.add("permute", ops.Shuffle(first=_order(x.shape, to)), x)


@function("flatten")
def flatten(site: Site, x: Node, *, axis: int = 1) -> Node:
    axis = axis_of(x.shape, axis)
    return site.add("flatten", ops.Shuffle(reshape=(*x.shape[:axis], volume(x.shape[axis:]))), x)


@function("shuffle")
def shuffle(
    site: Site, x: Node, *, first: Axes | None = None, to: Sizes | None = None, second: Axes | None = None,
    groups: Count | None = None,
) -> Node:  # fmt: skip
    if bool(groups) == bool(first or to or second):
        raise TrtxError("shuffle has two forms", "give either groups=, or some of first=, to= and second=")
    if groups:
        channels = fixed(x.shape[axis_of(x.shape, 1)], "the channel count")
        if channels % groups:
            raise TrtxError(f"{groups} groups do not divide {channels} channels", "change the groups")
        apart = (x.shape[0], groups, channels // groups, *x.shape[2:])
        swapped = site.add("shuffle", ops.Shuffle(None, apart, (0, 2, 1, *range(3, len(apart)))), x)
        return site.add("shuffle", ops.Shuffle(reshape=x.shape), swapped)
    first = _order(x.shape, first)
    shape = _reshaped(permuted(x.shape, first), to) if to else None
    return site.add("shuffle", ops.Shuffle(first, shape, _order(shape or x.shape, second)), x)


def same_batch(site: Site, *tensors: Node) -> list[Node]:
    """Repeats each tensor that has a batch of 1 up to the others' batch."""
    batch = next((x.shape[0] for x in tensors if x.shape[:1] not in ((1,), ())), 1)
    return [
        site.add("broadcast", ops.Slice.along(x.shape, 0, 0, batch, step=0), x)
        if batch != 1 and x.shape[:1] == (1,)
        else x
        for x in tensors
    ]


@function("cat")
def cat(site: Site, tensors: Tensors, *, axis: int = 1) -> Node:
    axis = axis_of(tensors[0].shape, axis)
    return site.add("cat", ops.Concat(axis), *(same_batch(site, *tensors) if axis else tensors))


@function("split")
def split(site: Site, x: Node, *, sizes: Sizes, axis: int = 1) -> list[Node]:
    axis = axis_of(x.shape, axis)
    if total(sizes) != x.shape[axis] or any(isinstance(size, int) and size < 1 for size in sizes):
        raise TrtxError(
            f"cannot split axis {axis} of {show(x.shape)} into {show(sizes)}",
            f"the sizes must be 1 or more, and add up to {x.shape[axis]}",
        )
    parts = ((total(sizes[:index]), size) for index, size in enumerate(sizes))
    return [site.add("split", ops.Slice.along(x.shape, axis, start, size), x) for start, size in parts]


@function("chunk")
def chunk(site: Site, x: Node, *, n: Count, axis: int = 1) -> list[Node]:
    axis = axis_of(x.shape, axis)
    length = fixed(x.shape[axis], f"axis {axis}")
    size = -(-length // n)  # as in PyTorch, only the last part may be shorter
    return [
        site.add("chunk", ops.Slice.along(x.shape, axis, start, min(size, length - start)), x)
        for start in range(0, length, size)
    ]


@function("slice")
def slice_(
    site: Site, x: Node, *, axis: int = 1, start: Position = 0, stop: Position | None = None, step: Count = 1
) -> Node:
    axis = axis_of(x.shape, axis)
    length = x.shape[axis]
    start = start + fixed(length, f"axis {axis}") if _counts_from_end(start) else start
    end: Dim = length if stop is None else length + stop if _counts_from_end(stop) else stop
    return site.add("slice", ops.Slice.along(x.shape, axis, start, (end - start + step - 1) // step, step), x)


def _counts_from_end(position: Dim) -> bool:
    if isinstance(position, int):
        return position < 0
    signs = {factor < 0 for names, factor in terms(position) if names}
    if len(signs) > 1:
        raise TrtxError(f"a slice at {position} counts from either end, by the size", "build for one size")
    return signs.pop()


@function("select")
def select(site: Site, x: Node, *, axis: int = 1, index: int) -> Node:
    axis = axis_of(x.shape, axis)
    one = slice_(site, x, axis=axis, start=index, stop=index + 1 or None)
    return site.add("select", ops.Shuffle(reshape=x.shape[:axis] + x.shape[axis + 1 :]), one)


@function("pad")
def pad(
    site: Site, x: Node, *, top: Amount = 0, bottom: Amount = 0, left: Amount = 0, right: Amount = 0
) -> Node:
    return site.add("pad", ops.Pad((top, left), (bottom, right)), x)
