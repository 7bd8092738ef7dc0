"""The functions that reverse an axis, trade channels for pixels, and cut a tensor into windows."""

from trtx.errors import TrtxError
from trtx.graph import Node, ops
from trtx.graph.dims import fixed, show
from trtx.graph.shapes import image_shape, window_count
from trtx.netdef.arguments import Axes, Count, Padding, Window, function
from trtx.netdef.draft import Site
from trtx.netdef.layout import axis_of


@function("flip")
def flip(site: Site, x: Node, *, axes: Axes) -> Node:
    chosen = {axis_of(x.shape, axis) for axis in axes}
    starts = tuple(size - 1 if axis in chosen else 0 for axis, size in enumerate(x.shape))
    steps = tuple(-1 if axis in chosen else 1 for axis in range(len(x.shape)))
    return site.add("flip", ops.Slice(starts, x.shape, steps), x)


@function("pixel_shuffle")
def pixel_shuffle(site: Site, x: Node, *, scale: Count = 2) -> Node:
    batch, channels, height, width = image_shape(x.shape)
    fewer, rest = divmod(fixed(channels, "the channel count"), scale**2)
    if rest:
        raise TrtxError(f"{channels} channels are no multiple of {scale} x {scale}", "change the scale")
    apart = ops.Shuffle(None, (batch, fewer, scale, scale, height, width), (0, 1, 4, 2, 5, 3))
    together = ops.Shuffle(reshape=(batch, fewer, height * scale, width * scale))
    return site.add("pixel_shuffle", together, site.add("squares", apart, x))


@function("pixel_unshuffle")
def pixel_unshuffle(site: Site, x: Node, *, scale: Count = 2) -> Node:
    batch, channels, height, width = image_shape(x.shape)
    rows, columns = height // scale, width // scale
    if (rows * scale, columns * scale) != (height, width):
        raise TrtxError(f"{scale} does not divide the sides of {show(x.shape)}", "change the input's size")
    apart = ops.Shuffle(None, (batch, channels, rows, scale, columns, scale), (0, 1, 3, 5, 2, 4))
    together = ops.Shuffle(reshape=(batch, channels * scale**2, rows, columns))
    return site.add("pixel_unshuffle", together, site.add("squares", apart, x))


@function("windows")
def windows(site: Site, x: Node, *, axis: int, k: Count, s: Count = 1, d: Count = 1) -> Node:
    """Cuts an axis into windows, as `Tensor.unfold` does. A new last axis runs along each window."""
    axis, rank = axis_of(x.shape, axis), len(x.shape)
    count = window_count(x.shape[axis], (k - 1) * d + 1, s)
    if k == s and d == 1:  # windows that neither overlap nor skip are a reshape
        if count * k != x.shape[axis]:
            x = site.add("whole", ops.Slice.along(x.shape, axis, 0, count * k), x)
        order = (*range(axis + 1), *range(axis + 2, rank + 1), axis + 1)
        apart = (*x.shape[:axis], count, k, *x.shape[axis + 1 :])
        return site.add("windows", ops.Shuffle(None, apart, order), x)
    x = site.add("unsqueeze", ops.Shuffle(reshape=(*x.shape, 1)), x)
    offsets = [site.add("offset", ops.Slice.along(x.shape, axis, n * d, count, s), x) for n in range(k)]
    return site.add("windows", ops.Concat(rank), *offsets)


@function("unfold")
def unfold(
    site: Site, x: Node, *, k: Window, s: Window = (1, 1), p: Padding = (0, 0), d: Window = (1, 1)
) -> Node:
    """Gives [batch, channels * window, windows], as `nn.Unfold` does."""
    image_shape(x.shape)
    if any(p):
        x = site.add("pad", ops.Pad(p, p), x)
    for side in range(2):
        x = windows(site, x, axis=2 + side, k=k[side], s=s[side], d=d[side])
    batch, channels, rows, columns, _, _ = x.shape
    flat = (batch, channels * k[0] * k[1], rows * columns)
    return site.add("unfold", ops.Shuffle((0, 1, 4, 5, 2, 3), flat), x)
