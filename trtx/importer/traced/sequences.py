"""Translates ATen's cumulative sums, Einstein sums, LSTMs and GRUs into netdef calls."""

from functools import partial
from typing import Any

from trtx.importer.leaves import Verbatim
from trtx.importer.traced.sizes import has_batch
from trtx.importer.traced.steps import (
    TRANSLATIONS,
    Constant,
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


def _recurrent(
    function: str, to: Recorder, x: Value, hx: Any, params: list[Value], has_biases: bool, num_layers: int,
    bidirectional: bool, batch_first: bool | None = None, **_: Any,
) -> list[Step]:  # fmt: skip
    names = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] if has_biases else [])]
    directions = ["", "_reverse"][: 1 + bidirectional]
    keys = [f"{name}_l{n}{way}" for n in range(num_layers) for way in directions for name in names]
    if batch_first is None or len(keys) != len(params):
        raise UnsupportedError("a packed sequence or projections")
    first = hx if isinstance(hx, list) else [hx]
    is_zero = all(isinstance(each, Constant) and not each.keys and not each.tensor.any() for each in first)
    operands = [] if is_zero else [to.operand(each) for each in first]

    def leaf(states: bool) -> Step:
        step = to.leaf(
            function, x, dict(zip(keys, params, strict=True)), c=params[1].shape[1], layers=num_layers,
            bidirectional=bidirectional, bias=has_biases, batch_first=batch_first, states=states,
        )  # fmt: skip
        step.operands += operands
        return step

    # Most models read either the sequence or the last states, and the other leaf is then dropped.
    sequence, everything = leaf(False), leaf(True)
    return [sequence, *(to.add("item", everything, index=index + 1) for index in range(len(first)))]


TRANSLATIONS.update(lstm=partial(_recurrent, "LSTM"), gru=partial(_recurrent, "GRU"))
