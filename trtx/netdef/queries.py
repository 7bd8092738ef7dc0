"""The functions that detection transformers need: tables of positions, and deformable attention."""

import math
from typing import Literal

import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.graph import Node, ops
from trtx.graph.dims import fixed, show
from trtx.netdef import functions, indexing, layout
from trtx.netdef.arguments import Count, Counts, Sides, Tensors, Window, function
from trtx.netdef.draft import Site

MAX_TABLE = 2**24  # values in a table that is worked out at build time
_MARGIN = 0.01  # RT-DETR drops an anchor whose centre is this near an edge, as a share of the image
_CERTAIN = 1e4  # a logit whose sigmoid is 1 whatever a layer adds to it, and that FP16 can hold


def _check_size(*sizes: int) -> None:
    if math.prod(sizes) > MAX_TABLE:
        raise TrtxError(f"a table of {show(sizes)} passes the limit of {MAX_TABLE:,} values", "lower a size")


def _cells(sides: Sides, width: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Returns each cell's row and column, as [cells, 2], and the map's size."""
    size = fixed(sides[0], "the height"), fixed(sides[1], "the width")
    _check_size(*size, width)
    return np.indices(size).reshape(2, -1).T, size


@function("arange")
def arange(site: Site, *, n: Count) -> Node:
    _check_size(n)
    return site.literal(np.arange(n))


@function("unravel")
def unravel(site: Site, indices: Node, *, shape: Counts) -> list[Node]:
    """Turns positions in a flattened tensor into one int32 index for each axis, as `unravel_index` does."""
    _check_size(*shape)
    ones = (1,) * (len(indices.shape) - 1)
    tables = (site.literal(axis.reshape(*ones, -1), "int32") for axis in np.indices(shape))
    return [indexing.gather(site, table, indices, axis=-1) for table in tables]


@function("sine_positions")
def sine_positions(
    site: Site, *, size: Sides, c: Count, style: Literal["rtdetr", "detr"] = "rtdetr",
    temperature: float = 10000.0,
) -> Node:  # fmt: skip
    """Gives [1, cells, c]: waves of each cell's row in the first half, and of its column in the second."""
    if c % 4 or temperature <= 0:
        raise TrtxError(
            f"sine_positions cannot have c={c} and temperature={temperature:g}",
            "c must be a multiple of 4, and the temperature above 0",
        )
    cells, sides = _cells(size, c)
    if style == "detr":  # which counts from 1, and goes once round a circle from edge to edge
        cells = (cells + 1) / (np.array(sides) + 1e-6) * 2 * math.pi
    angles = cells[:, :, None] / temperature ** (np.arange(c // 4) / (c // 4))
    # DETR alternates sines and cosines, and RT-DETR has all the sines first.
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=3 if style == "detr" else 2)
    return site.literal(waves.reshape(1, -1, c))


@function("smooth_resize")
def smooth_resize(site: Site, x: Node, *, to: Window) -> Node:
    """Resizes as Pillow's bicubic filter does, and PyTorch's with antialias=True, by two matrix products."""
    sides = [fixed(side, "the size to resize") for side in _sides(x)]
    if tuple(sides) == to:
        return x
    matrices = []
    for length, wanted in zip(sides, to, strict=True):
        _check_size(length, max(length, wanted))
        identity = Image.fromarray(np.eye(length, dtype=np.float32))
        resized = identity.resize((length, wanted), Image.Resampling.BICUBIC)
        matrices.append(site.literal(np.asarray(resized)[None, None]))
    return functions.matmul(site, functions.matmul(site, matrices[0], x), matrices[1], transpose=True)


@function("anchor_boxes")
def anchor_boxes(site: Site, maps: Tensors, *, side: float = 0.05) -> list[Node]:
    """Gives a square on each cell of each map, as the logits of its centre and size, and which are usable.

    They are [1, cells, 4] and [1, cells, 1]. The squares' side doubles from one map to the next.
    """
    levels = []
    for level, x in enumerate(maps):
        cells, size = _cells(_sides(x), 4)
        centres = (cells.astype(np.float32) + 0.5) / np.array(size, np.float32)
        levels.append(np.hstack([centres[:, ::-1], np.full_like(centres, side * 2**level)]))
    boxes = np.vstack(levels)[None]
    usable = ((boxes > np.float32(_MARGIN)) & (boxes < np.float32(1 - _MARGIN))).all(axis=2, keepdims=True)
    boxes = np.where(usable, boxes, 0.5)
    logits = np.where(usable, np.log(boxes / (1 - boxes)), _CERTAIN)
    return [site.literal(logits), site.literal(np.asarray(usable))]


@function("in_pixels")
def in_pixels(site: Site, corners: Node) -> Node:
    """Scales x1, y1, x2 and y2, along the last axis, from shares of the first input to its pixels."""
    height, width = (fixed(side, "the size") for side in _sides(next(iter(site.draft.nodes.values()))))
    return functions.elementwise(site, "mul", corners, [width, height] * 2)


def _sides(x: Node) -> Sides:
    if len(x.shape) != 4:
        raise TrtxError(f"{x.name} is {show(x.shape)}", "a map is [batch,channels,height,width]")
    return x.shape[2], x.shape[3]


@function("deformable_attention")
def deformable_attention(
    site: Site, values: Tensors, positions: Node, weights: Node, *, points: Counts
) -> Node:
    """Gives [batch, queries, channels]: for each head, a weighted sum of bilinear samples of its channels.

    `values` has a map for each level, and `points` says how many samples each level gives. `positions` is
    [batch, queries, heads, samples, 2], x and y from 0 to 1; `weights` lacks the last axis.
    """
    points = points * len(values) if len(points) == 1 else points
    shape = weights.shape
    if len(points) != len(values) or shape[3:] != (sum(points),) or positions.shape != (*shape, 2):
        raise TrtxError(
            f"{len(values)} maps with {list(points)} points do not suit positions of "
            f"{show(positions.shape)} and weights of {show(shape)}",
            "they must be [batch,queries,heads,samples,2] and [batch,queries,heads,samples]",
        )
    batch, queries, heads, samples = shape
    channels = fixed(values[0].shape[layout.axis_of(values[0].shape, 1)], "the channel count")
    if channels % fixed(heads, "the head count"):
        raise TrtxError(f"cannot share {channels} channels among {heads} heads", "change the heads")

    # Each head of each image is sampled as an image of its own.
    images = batch * heads
    grid = site.add("heads", ops.Shuffle((0, 2, 1, 3, 4), (images, queries, samples, 2)), positions)
    grid = functions.elementwise(site, "sub", functions.elementwise(site, "mul", grid, 2), 1)
    sampled = []
    for x, part in zip(values, layout.split(site, grid, sizes=points, axis=2), strict=True):
        x = site.add("heads", ops.Shuffle(reshape=(images, channels // heads, *_sides(x))), x)
        sampled.append(functions.grid_sample(site, x, part))
    shares = site.add("heads", ops.Shuffle((0, 2, 1, 3), (images, 1, queries, samples)), weights)
    joined = layout.cat(site, tuple(sampled), axis=3) if len(sampled) > 1 else sampled[0]
    total = site.add(
        "sum", ops.Reduce("sum", (3,), False), functions.elementwise(site, "mul", joined, shares)
    )
    return site.add("deformable_attention", ops.Shuffle(None, (batch, channels, queries), (0, 2, 1)), total)
