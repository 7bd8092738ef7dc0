"""Translates the ATen operators that choose by index. As with argmax, a trace holds indices as floats."""

from typing import Any

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.sizes import fixed
from trtx.importer.traced.steps import Recorder, Step, UnsupportedError, Value, translates


@translates("topk")
def _top_k(to: Recorder, x: Value, k: Any, dim: int, largest: bool, **_: Any) -> list[Step]:
    both = to.add("topk", x, k=fixed(k, "k"), axis=dim, largest=largest)
    values, indices = (to.add("item", both, index=index) for index in range(2))
    return [values, to.add("cast", indices, to=Verbatim("float"))]


@translates("gather")
def _gather(to: Recorder, x: Value, dim: int, index: Value, **_: Any) -> Step:
    for axis, (size, wanted) in enumerate(zip(x.shape, index.shape, strict=True)):
        if axis and axis != dim % len(x.shape) and size != wanted:
            raise UnsupportedError("indices for only a part of another axis")
    return to.add("gather", x, _integers(to, index, x.shape, dim % len(x.shape)), axis=dim)


def _integers(to: Recorder, index: Value, shape: tuple[Any, ...], along: int) -> Step:
    """Return indices as int32, without the repeats along other axes, since a netdef's gather broadcasts."""
    while isinstance(index, Step) and index.function in ("expand", "cat"):
        if index.settings["axis"] % len(shape) == along or len(set(index.operands)) > 1:
            break
        if index.function == "cat" and len(index.operands) != shape[index.settings["axis"]]:
            break
        index = index.operands[0]
    return to.add("cast", index, to=Verbatim("int32"))
