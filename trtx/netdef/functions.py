"""The functions that compute without weights. To add one, write it under `@function(name)`."""

import math
from typing import Any, Literal, get_args

import numpy as np

from trtx.errors import TrtxError
from trtx.graph import Dim, ElementType, Node, ops
from trtx.graph.dims import fixed, show, volume
from trtx.graph.network import MAX_RANK
from trtx.graph.yolo import ANCHOR_HEADS, Head, YoloDecode
from trtx.netdef.arguments import (
    Amount,
    Axes,
    Count,
    Counts,
    Epsilon,
    Operand,
    Padding,
    Sides,
    Sizes,
    Tensors,
    Window,
    describe,
    function,
)
from trtx.netdef.draft import Site
from trtx.netdef.layout import axis_of, same_batch

Mode = Literal["nearest", "bilinear", "bicubic"]

MAX_INTEGER = 2**24  # a graph holds its constants in float32, which is exact up to this
MAX_WINDOWS = 1_000_000  # entries in the matrix of an uneven adaptive pool


@function("identity")
def identity(site: Site, x: Node) -> Node:
    return x


@function("leaky_relu")
def leaky_relu(site: Site, x: Node, *, slope: float = 0.01) -> Node:
    return site.add("leaky_relu", ops.Activation("leaky_relu", slope), x)


@function("elu")
def elu(site: Site, x: Node, *, alpha: float = 1.0) -> Node:
    return site.add("elu", ops.Activation("elu", alpha), x)


def _add_activation(kind: ops.ActivationKind) -> None:
    @function(kind)
    def activate(site: Site, x: Node) -> Node:
        return site.add(kind, ops.Activation(kind), x)


def _add_reduction(kind: ops.ReduceKind) -> None:
    @function(kind)
    def reduce(site: Site, x: Node, *, axes: Axes, keep: bool = False) -> Node:
        chosen = tuple(sorted({axis_of(x.shape, axis) for axis in axes}))
        return site.add(kind, ops.Reduce(kind, chosen, keep), x)


for _kind in get_args(ops.ActivationKind):
    if _kind not in ("leaky_relu", "elu"):
        _add_activation(_kind)
for _kind in get_args(ops.ReduceKind):
    _add_reduction(_kind)


def _array(values: Any) -> np.ndarray:
    try:
        array = np.array(values)
        if array.dtype.kind in "if":
            return array
    except ValueError:
        pass
    raise TrtxError(
        f"{describe(values)} cannot be a constant",
        "give a fixed number, or lists of numbers that are equally long",
    )


def _literal(site: Site, array: np.ndarray, element_type: ElementType) -> Node:
    if element_type == "int32" and ((array % 1).any() or np.abs(array).max(initial=0) > MAX_INTEGER):
        raise TrtxError(
            f"{describe(array.squeeze().tolist())} cannot be an int32 constant",
            f"give whole numbers up to {MAX_INTEGER:,}, or work in floats with cast(x, to=float)",
        )
    return site.literal(array, element_type)


@function("constant")
def constant(
    site: Site, values: Operand, *, shape: Counts | None = None, type: Literal["float", "int32"] = "float"
) -> Node:
    array = np.atleast_1d(_array(values))
    if shape and (len(shape) > MAX_RANK or math.prod(shape) != array.size):
        raise TrtxError(f"{array.size} values do not fill {show(shape)}", "change the shape")
    return _literal(site, array.reshape(shape or array.shape), type)


def equal_ranks(site: Site, *operands: Any) -> list[Node]:
    """Makes tensors of one rank, with axes of 1 put in front as NumPy does. TensorRT does not do that.

    Numbers and lists become constants, which are int32 beside an int32 tensor.
    """
    arrays = [x if isinstance(x, Node) else _array(x) for x in operands]
    rank = max(1, *(len(x.shape) for x in arrays))
    integers = any(isinstance(x, Node) and x.type == "int32" for x in arrays)
    tensors = []
    for x in arrays:
        ones = (1,) * (rank - len(x.shape))
        if isinstance(x, Node):
            tensors.append(site.add("unsqueeze", ops.Shuffle(reshape=ones + x.shape), x) if ones else x)
        else:
            tensors.append(_literal(site, x.reshape(ones + x.shape), "int32" if integers else "float"))
    return tensors


def elementwise(site: Site, kind: ops.ElementwiseKind, a: Any, b: Any) -> Node:
    return site.add(kind, ops.Elementwise(kind), *equal_ranks(site, a, b))


@function("maximum")
def maximum(site: Site, a: Operand, b: Operand) -> Node:
    return elementwise(site, "max", a, b)


@function("minimum")
def minimum(site: Site, a: Operand, b: Operand) -> Node:
    return elementwise(site, "min", a, b)


@function("clamp")
def clamp(site: Site, x: Node, *, min: float | None = None, max: float | None = None) -> Node:
    if min is None and max is None:
        raise TrtxError("clamp is given no limit", "give min=, max= or both")
    x = x if min is None else maximum(site, x, min)
    return x if max is None else minimum(site, x, max)


@function("matmul")
def matmul(site: Site, a: Node, b: Node, *, transpose: bool = False) -> Node:
    if min(len(a.shape), len(b.shape)) < 2:
        raise TrtxError(f"cannot multiply {show(a.shape)} and {show(b.shape)}", "each needs two axes or more")
    return site.add("matmul", ops.MatMul(transpose), *equal_ranks(site, a, b))


@function("softmax")
def softmax(site: Site, x: Node, *, axis: int = 1) -> Node:
    return site.add("softmax", ops.Softmax(axis_of(x.shape, axis)), x)


@function("standardize")
def standardize(site: Site, x: Node, *, axes: Axes, eps: Epsilon = 1e-5) -> Node:
    mean = ops.Reduce("mean", tuple(sorted({axis_of(x.shape, axis) for axis in axes})), keep=True)
    centred = elementwise(site, "sub", x, site.add("mean", mean, x))
    variance = site.add("mean", mean, elementwise(site, "mul", centred, centred))
    deviation = site.add("sqrt", ops.Activation("sqrt"), elementwise(site, "add", variance, eps))
    return elementwise(site, "div", centred, deviation)


@function("maxpool")
def maxpool(
    site: Site, x: Node, *, k: Window, s: Window | None = None, p: Padding = (0, 0), ceil: bool = False
) -> Node:
    return site.add("maxpool", ops.Pool("max", k, s or k, p, ceil), x)


@function("avgpool")
def avgpool(
    site: Site, x: Node, *, k: Window, s: Window | None = None, p: Padding = (0, 0), ceil: bool = False,
    count_padding: bool = True,
) -> Node:  # fmt: skip
    return site.add("avgpool", ops.Pool("average", k, s or k, p, ceil, count_padding), x)


def _sides(x: Node) -> tuple[Dim, Dim]:
    if len(x.shape) != 4:
        raise TrtxError(
            f"needs [batch,channels,height,width], and its input is {show(x.shape)}", "reshape it"
        )
    return x.shape[2], x.shape[3]


@function("adaptive_avgpool")
def adaptive_avgpool(site: Site, x: Node, *, to: Window = (1, 1)) -> Node:
    sides = _sides(x)
    if to == (1, 1):
        return site.add("avgpool", ops.Reduce("mean", (2, 3), keep=True), x)
    height, width = (fixed(side, "the size to pool") for side in sides)
    if (height, width) == to:
        return x
    if not height % to[0] and not width % to[1]:
        return avgpool(site, x, k=(height // to[0], width // to[1]))
    # The windows differ in length, which no pooling layer allows.
    rows, columns = (site.literal(_averaging(*pair)) for pair in zip((height, width), to, strict=True))
    return matmul(site, matmul(site, rows, x), columns, transpose=True)


def _averaging(length: int, count: int) -> np.ndarray:
    """[1, 1, count, length]: each row averages one of PyTorch's adaptive windows."""
    if length * count > MAX_WINDOWS:
        raise TrtxError(
            f"pooling {length:,} to {count:,} passes the limit of {MAX_WINDOWS:,} for their product",
            "choose sizes that divide",
        )
    window, position = np.ogrid[:count, :length]
    inside = (window * length // count <= position) & (position * count < (window + 1) * length)
    return (inside / inside.sum(1, keepdims=True))[None, None]


@function("upsample")
def upsample(
    site: Site, x: Node, *, scale: Window = (2, 2), mode: Mode = "nearest", align_corners: bool = False
) -> Node:
    height, width = _sides(x)
    return site.add("upsample", _resize((height * scale[0], width * scale[1]), mode, align_corners), x)


@function("resize")
def resize(site: Site, x: Node, *, to: Sides, mode: Mode = "nearest", align_corners: bool = False) -> Node:
    return site.add("resize", _resize(to, mode, align_corners), x)


def _resize(size: tuple[Dim, Dim], mode: Mode, align_corners: bool) -> ops.Resize:
    if align_corners and mode == "nearest":
        raise TrtxError("align_corners has no meaning for nearest", "remove it, or set mode=bilinear")
    return ops.Resize(size, mode, align_corners)


@function("grid_sample")
def grid_sample(
    site: Site, x: Node, grid: Node, *, mode: Mode = "bilinear",
    padding: Literal["zeros", "border", "reflection"] = "zeros", align_corners: bool = False,
) -> Node:  # fmt: skip
    return site.add("grid_sample", ops.GridSample(mode, padding, align_corners), *same_batch(site, x, grid))


@function("squeeze")
def squeeze(site: Site, x: Node, *, axis: int) -> Node:
    axis = axis_of(x.shape, axis)
    if x.shape[axis] != 1:
        raise TrtxError(f"axis {axis} of {show(x.shape)} is not 1", "use select to take one index of it")
    return site.add("squeeze", ops.Shuffle(reshape=x.shape[:axis] + x.shape[axis + 1 :]), x)


@function("unsqueeze")
def unsqueeze(site: Site, x: Node, *, axis: int) -> Node:
    axis = axis_of((*x.shape, 1), axis)
    return site.add("unsqueeze", ops.Shuffle(reshape=(*x.shape[:axis], 1, *x.shape[axis:])), x)


@function("expand")
def expand(site: Site, x: Node, *, axis: int, to: Count) -> Node:
    axis = axis_of(x.shape, axis)
    if x.shape[axis] != 1:
        raise TrtxError(f"axis {axis} of {show(x.shape)} is not 1", "only an axis of 1 can be repeated")
    return site.add("expand", ops.Slice.along(x.shape, axis, 0, to, step=0), x)


@function("view")
def view(site: Site, x: Node, *, to: Sizes) -> Node:
    """A reshape that may merge the batch with other axes, or move it."""
    known = volume(size for size in to if size != -1)
    if to.count(-1) > 1 or any(isinstance(size, int) and (size == 0 or size < -1) for size in to):
        raise TrtxError(f"cannot reshape to {show(to)}", "sizes are 1 or more, and one may be -1")
    shape = tuple(volume(x.shape) // known if size == -1 else size for size in to)
    return site.add("view", ops.Shuffle(reshape=shape), x)


@function("attention")
def attention(
    site: Site, q: Node, k: Node, v: Node, *, heads: Count | None = None, scale: float | None = None,
    mask: Node | None = None,
) -> Node:  # fmt: skip
    """Without `heads`, the tensors hold their heads apart already, on the axes before the tokens."""
    if heads is None:
        return _attended(site, q, k, v, scale, mask)

    def by_head(x: Node) -> Node:  # [batch, heads, tokens, features]
        if len(x.shape) != 3 or fixed(x.shape[2], "the feature count") % heads:
            raise TrtxError(
                f"cannot share {show(x.shape)} among {heads} heads",
                "attention takes [batch,tokens,features], with features a multiple of heads",
            )
        return site.add(
            "heads", ops.Shuffle(None, (*x.shape[:2], heads, x.shape[2] // heads), (0, 2, 1, 3)), x
        )

    mixed = _attended(site, by_head(q), by_head(k), by_head(v), scale, mask)
    batch, _, tokens, features = mixed.shape
    return site.add("attention", ops.Shuffle((0, 2, 1, 3), (batch, tokens, features * heads)), mixed)


def _attended(site: Site, q: Node, k: Node, v: Node, scale: float | None, mask: Node | None) -> Node:
    scale = fixed(q.shape[-1], "the feature count") ** -0.5 if scale is None else scale
    # Scaling before the product keeps the scores within FP16's range.
    scores = matmul(site, elementwise(site, "mul", q, scale), k, transpose=True)
    if mask and len(mask.shape) == len(scores.shape) and mask.shape[0] not in (1, scores.shape[0]):
        # Each image is several windows, and the mask has an entry for each of one image's.
        apart = view(site, scores, to=(-1, mask.shape[0], *scores.shape[1:]))
        scores = view(site, elementwise(site, "add", apart, mask), to=scores.shape)
    elif mask:
        scores = elementwise(site, "add", scores, mask)
    return matmul(site, softmax(site, scores, axis=-1), v)


@function("yolo_layer")
def yolo_layer(
    site: Site,
    tensors: Tensors,
    *,
    classes: Count,
    head: Head | None = None,
    masks: Amount = 0,
    keypoints: Window | None = None,
    angle: bool = False,
    direct: bool = False,
) -> Node:
    tableless = head in ("grid", "distances")
    maps, table = (tensors, None) if tableless else (tensors[:-1], site.table(tensors[-1]))
    head = head or ("anchor" if table and len(table.shape) == 3 else "dfl")
    groups = 1 if head in (*ANCHOR_HEADS, "grid") else 3 if masks or keypoints or angle else 2
    if not maps or len(maps) % groups:
        raise TrtxError(
            f"yolo_layer is given {len(maps)} maps",
            "call it as yolo_layer(maps, anchors) or yolo_layer(box maps, class maps, [extra maps,] bins)",
        )
    image = _sides(next(iter(site.draft.nodes.values())))
    strides = []
    for x in maps[: len(maps) // groups]:
        height, width = _sides(x)
        stride = image[0] // height
        if not isinstance(stride, int) or (height * stride, width * stride) != image:
            raise TrtxError(
                f"a map of {show((height, width))} has no whole stride in an input of {show(image)}",
                "choose an input size that every stride divides",
            )
        strides.append(stride)
    op = YoloDecode(head, classes, tuple(strides), table, masks, keypoints, angle, direct)
    return site.add("yolo_layer", op, *maps)
