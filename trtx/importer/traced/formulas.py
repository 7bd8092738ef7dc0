"""Writes each symbolic size in terms of the nearest tensors that have it, as in `2 * x.h`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv

from trtx.importer.traced.sizes import Size, has_batch, has_sides, in_example, is_symbolic, plain
from trtx.importer.traced.steps import Formula, Frame, Step

# By the name of SymPy's or PyTorch's class.
_INFIX = {
    "Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "Pow": "**",
    "PowByNatural": "**", "FloatPow": "**", "IntTrueDiv": "/", "FloatTrueDiv": "/", "Equality": "==",
    "Unequality": "!=", "StrictLessThan": "<", "LessThan": "<=", "StrictGreaterThan": ">",
    "GreaterThan": ">=", "And": "and", "Or": "or",
}  # fmt: skip
_CALLS = {
    "Max": "max", "Min": "min", "Abs": "abs", "TruncToInt": "int", "FloorToInt": "floor", "CeilToInt": "ceil",
    "RoundToInt": "round", "OpaqueUnaryFn_sqrt": "sqrt", "Not": "not ", "ToFloat": "",
}  # fmt: skip

_expanded = cache(sympy.expand)


def is_writable(size: Size) -> bool:
    """Say whether the netdef language has all the arithmetic of this size."""
    parts = sympy.preorder_traversal(size)
    return all(part.is_Atom or type(part).__name__ in (*_INFIX, *_CALLS) for part in parts)


def with_formulas(inputs: Sequence[Step], steps: Sequence[Step]) -> None:
    """Replace each symbolic size among the steps' operands and settings with a formula."""
    order = {step: index for index, step in enumerate((*inputs, *steps))}
    visible: dict[tuple[Frame, ...], dict[Step, None]] = defaultdict(dict, {(): dict.fromkeys(inputs)})
    for step in steps:
        for source in step.sources:
            for depth in range(len(step.stack), -1, -1):
                visible[step.stack[:depth]][source] = None
                if source.stack[:depth] == step.stack[:depth]:
                    break

    def written(value: Any, step: Step) -> Any:
        if isinstance(value, list):
            return [written(item, step) for item in value]
        if not is_symbolic(value):
            return value
        # Reading a tensor from farther out makes it an argument of each block on the way.
        tensors = dict.fromkeys(x for x in step.operands if isinstance(x, Step))
        for depth in range(len(step.stack) + 1, -1, -1):
            if depth <= len(step.stack):
                tensors |= {x: None for x in visible[step.stack[:depth]] if order[x] < order[step]}
            if formula := _formula(value, _axes(list(tensors))):
                return formula
        raise AssertionError(f"no input has the sides of {value}")

    for step in steps:
        step.operands = written(step.operands, step)
        step.settings = {name: written(value, step) for name, value in step.settings.items()}


def axis_name(x: Step, axis: int) -> str:
    return "hw"[axis - 2] if len(x.shape) == 4 and axis > 1 else f"shape[{axis}]"


def _axes(tensors: list[Step]) -> dict[Size, Formula]:
    axes: dict[Size, Formula] = {}
    for x in tensors:
        for axis, size in enumerate(x.shape):
            if has_sides(size) and not has_batch(size):
                axes.setdefault(_expanded(size), Formula(f"{{}}.{axis_name(x, axis)}", (x,)))
    return axes


def _formula(size: Size, axes: dict[Size, Formula]) -> Formula | None:
    if not is_symbolic(size):
        return Formula(f"({plain(size)!r})", ())
    if size.is_integer and (found := axes.get(_expanded(size)) or next(_multiples(size, axes), None)):
        return found
    kind, parts = type(size).__name__, []
    for argument in size.as_ordered_terms() if size.is_Add else size.args:
        if not (part := _formula(argument, axes)):
            return None
        parts.append(part)
    if not parts:
        return None
    texts, tensors = [part.text for part in parts], tuple(x for part in parts for x in part.tensors)
    if kind == "Unequality":  # with a range of sizes, `!=` would compare the formulas and not their values
        return Formula(f"(abs({' - '.join(texts)}) > 0)", tensors)
    text = f" {_INFIX[kind]} ".join(texts) if kind in _INFIX else f"{_CALLS[kind]}({', '.join(texts)})"
    return Formula(f"({text})", tensors)


def _multiples(size: Size, axes: dict[Size, Formula]) -> Iterator[Formula]:
    """Yield simple formulas for a size. The example suggests each number, and SymPy then confirms it."""
    value = in_example(size)
    related = {axis: formula for axis, formula in axes.items() if axis.free_symbols <= size.free_symbols}
    for axis, formula in related.items():
        length = in_example(axis)
        times, parts, more = value // length, length // max(value, 1) or 1, value - length
        for guess, text in (
            (axis * times, f"{times} * {formula.text}"),
            (FloorDiv(axis, parts), f"{formula.text} // {parts}"),
            (axis + more, f"{formula.text} {'+' if more > 0 else '-'} {abs(more)}"),
        ):
            if _expanded(guess) == _expanded(size):
                yield Formula(f"({text})", formula.tensors)
    for (a, first), (b, second) in combinations(related.items(), 2):
        times, rest = divmod(value, in_example(a) * in_example(b))
        if not rest and _expanded(a * b * times) == _expanded(size):
            factor = f"{times} * " if times != 1 else ""
            yield Formula(f"({factor}{first.text} * {second.text})", first.tensors + second.tensors)
