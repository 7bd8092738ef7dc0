"""The shape arithmetic and the checks that the primitives share."""

from trtx.errors import TrtxError
from trtx.graph.dims import Dim, Shape, fixed, show


def permuted(shape: Shape, order: tuple[int, ...] | None) -> Shape:
    if order is None:
        return shape
    if sorted(order) != list(range(len(shape))):
        raise TrtxError(f"cannot permute {show(shape)} by {show(order)}", "name each axis once, from 0")
    return tuple(shape[axis] for axis in order)


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(a: Shape, b: Shape) -> Shape | None:
    """Returns the shape that both broadcast to, or None. TensorRT needs their ranks to be equal."""
    if len(a) != len(b) or any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
        return None
    return tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))


def broadcast_all(what: str, *shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if (wider := broadcast(result, shape)) is None:
            raise TrtxError(
                f"cannot {what} {' and '.join(map(show, shapes))}", "each axis must be equal, or 1"
            )
        result = wider
    return result


def image_shape(*inputs: Shape) -> Shape:
    (x,) = inputs
    if len(x) != 4:
        raise TrtxError(f"needs [batch,channels,height,width], and its input is {show(x)}", "reshape it")
    fixed(x[1], "the channel count")
    return x


def window_count(size: Dim, span: int, stride: int) -> Dim:
    if isinstance(size, int) and size < span:
        raise TrtxError(f"a window of {span} does not fit in {size} pixels", "use a larger input")
    return (size - span) // stride + 1


def check_axes(shape: Shape, *axes: int) -> None:
    for axis in axes:
        if not 0 <= axis < len(shape):
            raise TrtxError(f"{show(shape)} has no axis {axis}", "axes count from 0, the batch")
