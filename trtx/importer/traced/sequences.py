"""Translates ATen's cumulative sums and Einstein sums into netdef calls."""

from typing import Any

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.sizes import has_batch
from trtx.importer.traced.steps import (
    Recorder,
    Step,
    UnsupportedError,
    Value,
    translates,
)


@translates("cumsum")
def _cumsum(to: Recorder, x: Value, dim: int, dtype: Any) -> Step:
    if has_batch(x.shape[dim]):
        raise UnsupportedError("the batch as its axis")
    if dtype is not None:
        x = to.add("cast", x, to=Verbatim("float" if dtype.is_floating_point else "int32"))
    return to.add("cumsum", x, axis=dim)


@translates("einsum")
def _einsum(to: Recorder, equation: str, tensors: list[Value], **_: Any) -> Step:
    equation = equation.replace(" ", "")
    terms = equation.partition("->")[0].replace("...", "").split(",")
    if any(len({*term}) < len(term) for term in terms) or not to.result:
        raise UnsupportedError("a diagonal, or one number as its result")
    return to.add("einsum", *tensors, equation=Verbatim(repr(equation)))
