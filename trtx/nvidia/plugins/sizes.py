"""Sizes that a plugin computes from its inputs' shapes: of its outputs, its grids and its workspace."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any

from trtx.errors import TrtxError
from trtx.graph import Dim, Shape, Symbolic, dims


class Code(IntEnum):
    """The steps of an expression. Plans store these numbers, and spec.cu has them too."""

    CONSTANT = 0  # followed by its value
    INPUT = 1  # followed by 8 * input + axis
    ELEMENTS = 2  # how many the first output has
    SUM = 3  # this and the rest are named as in TensorRT's DimensionOperation
    PROD = 4
    FLOOR_DIV = 5
    CEIL_DIV = 6


_ARITHMETIC: dict[Code, Callable[[int, int], int]] = {
    Code.SUM: operator.add,
    Code.PROD: operator.mul,
    Code.FLOOR_DIV: operator.floordiv,
    Code.CEIL_DIV: lambda a, b: -(-a // b),
}


@dataclass(frozen=True)
class Size:
    """An expression in prefix notation. It takes +, *, // and `ceil_div`, and divides no negative number."""

    codes: tuple[int, ...]

    @staticmethod
    def input(index: int, axis: int) -> Size:
        return Size((Code.INPUT, 8 * index + axis))

    @staticmethod
    def of(size: Size | Dim, inputs: Sequence[Shape] = ()) -> Size:
        """Converts a number, or a graph's run-time size, which is found from the inputs' shapes."""
        if isinstance(size, Size):
            return size
        if not isinstance(size, Symbolic):
            return Size((Code.CONSTANT, int(size)))
        axes = {n: Size.input(i, axis) for i, shape in enumerate(inputs) for axis, n in enumerate(shape)}
        if size in axes:
            return axes[size]

        def symbol(name: str) -> Size:
            for given, axis in axes.items():
                terms = dict(dims.terms(given))
                offset, step = terms.pop((), 0), terms.pop((name,), 0)
                if step > 0 and not terms:
                    return (axis + -offset) // step
            raise TrtxError(f"a plugin cannot find {size} from its inputs' shapes", "build with a fixed size")

        return Size.of(sum(reduce(operator.mul, map(symbol, names), n) for names, n in size.terms))

    def _with(self, code: Code, other: Size | int) -> Size:
        a, b, neutral = self, Size.of(other), Size.of(int(code != Code.SUM))
        if b == neutral:
            return a
        if a == neutral and code in (Code.SUM, Code.PROD):
            return b
        return Size((code, *a.codes, *b.codes))

    def __add__(self, other: Size | int) -> Size:
        return self._with(Code.SUM, other)

    def __mul__(self, other: Size | int) -> Size:
        return self._with(Code.PROD, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Size | int) -> Size:
        return self._with(Code.FLOOR_DIV, other)

    def ceil_div(self, other: Size | int) -> Size:
        return self._with(Code.CEIL_DIV, other)

    def evaluate(
        self,
        inputs: Sequence[Any],
        elements: int = 0,
        constant: Callable[[int], Any] = int,
        operation: Callable[[Code, Any, Any], Any] = lambda code, a, b: _ARITHMETIC[code](a, b),
    ) -> Any:
        """Computes it from the inputs' shapes: as a number or, given TensorRT's functions, as a dimension."""
        codes: Iterator[int] = iter(self.codes)

        def read() -> Any:
            code = Code(next(codes))
            if code == Code.CONSTANT:
                return constant(next(codes))
            if code == Code.INPUT:
                index, axis = divmod(next(codes), 8)
                return inputs[index][axis]
            return constant(elements) if code == Code.ELEMENTS else operation(code, read(), read())

        return read()
