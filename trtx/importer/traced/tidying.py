"""Removes the steps that change nothing, and folds runs of numbers, before a trace is written."""

from collections import Counter
from typing import Any

from trtx.importer.traced.attention import with_attention
from trtx.importer.traced.steps import Step, live_steps
from trtx.importer.traced.translation import Trace

_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1}


def tidied(trace: Trace) -> Trace:
    """Simplify a trace's steps, in place, and return the trace of those that its outputs still need."""
    steps, outputs = trace.steps, trace.outputs
    uses = Counter([*outputs, *(x for step in steps for x in step.sources)])
    same: dict[Step, Step] = {}
    for step in steps:
        step.operands = [same.get(x, x) if isinstance(x, Step) else x for x in step.operands]
        _fold_numbers(step, uses)
        if step not in outputs and (source := _unchanged(step)):
            same[step] = source
            source.shape = source.shape or step.shape
            uses[source] += uses[step] - 1
    return Trace(trace.inputs, with_attention(live_steps(steps, outputs), outputs), outputs)


def _fold_numbers(step: Step, uses: Counter[Step]) -> None:
    """Write x * 2 * 3 as x * 6, within one module."""
    match step.function, step.operands:
        case "*", [Step(function="*", operands=[x, int() | float() as a]) as inner, int() | float() as b]:
            if uses[inner] == 1 and inner.stack == step.stack:
                step.operands = [x, a * b]


def _unchanged(step: Step) -> Step | None:
    """Return the operand that a step gives back as it is, if it does."""
    if step.function == "upsample" and step.settings["scale"] == 1:
        return step.operands[0]
    if step.function not in _NEUTRAL:
        return None
    a, b = step.operands
    for x, other in [(a, b), (b, a)] if step.function in "+*" else [(a, b)]:
        if isinstance(x, Step) and x.function != "Param" and _holds_only(other, _NEUTRAL[step.function]):
            # The scores within scaled_dot_product_attention have no shape here, and its mask must fit them.
            is_mask = x.function == "matmul" and not x.shape and not step.shape
            if is_mask or not isinstance(other, Step) or _fits(other, x):
                return x
    return None


def _holds_only(x: Any, value: int) -> bool:
    """Say whether this is the number, or a constant full of it. A weight may be trained, so it never is."""
    while isinstance(x, Step) and x.function in ("expand", "unsqueeze"):
        x = x.operands[0]
    if not isinstance(x, Step):
        return isinstance(x, int | float) and x == value
    return x.function == "Param" and not x.weights[""].keys and bool((x.weights[""].tensor == value).all())


def _fits(constant: Step, x: Step) -> bool:
    """Say whether broadcasting with the constant leaves the shape of `x` as it is."""
    shape = constant.settings["shape"] if constant.function == "Param" else constant.shape
    sizes = zip(shape[::-1], x.shape[::-1], strict=False)
    return 0 < len(shape) <= len(x.shape) and all(size in (1, full) for size, full in sizes)
