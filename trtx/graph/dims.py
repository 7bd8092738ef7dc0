"""Sizes that are known only at run time, as polynomials in the batch and the input's sides."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from trtx.errors import TrtxError

Term: TypeAlias = tuple[tuple[str, ...], int]  # a sorted product of symbols, and its coefficient
MAX_CHANNELS = 128  # of an image; the letterbox's arguments hold a mean and a deviation for each


class IndivisibleError(TrtxError):
    """A run-time size was divided by something that does not always divide it."""


@dataclass(frozen=True)
class Symbolic:
    """A polynomial with whole coefficients. Arithmetic that cancels every symbol gives an int."""

    terms: tuple[Term, ...]

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _collect((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        (divisor, factor), *rest = terms(other)
        quotient = []
        for symbols, coefficient in self.terms:
            # Only the constant term may leave a remainder; any other would depend on the size.
            if rest or Counter(divisor) - Counter(symbols) or (symbols and coefficient % factor):
                raise IndivisibleError(f"{other} does not always divide the run-time size {self}")
            quotient.append((tuple((Counter(symbols) - Counter(divisor)).elements()), coefficient // factor))
        return _collect(quotient)

    def __rfloordiv__(self, other: int) -> Dim:
        raise TrtxError(f"{other} cannot be divided by the run-time size {self}", "use a fixed size")

    def __str__(self) -> str:
        products = ("*".join([str(n)] * (n != 1 or not names) + list(names)) for names, n in self.terms)
        return "+".join(products).replace("+-", "-")


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


BATCH = symbol("batch")


def terms(size: Dim) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Symbolic) else (((), size),)


def _collect(parts: Iterable[Term]) -> Dim:
    totals: Counter[tuple[str, ...]] = Counter()
    for symbols, coefficient in parts:
        totals[symbols] += coefficient
    kept = tuple(sorted((term for term in totals.items() if term[1]), reverse=True))
    return Symbolic(kept) if any(symbols for symbols, _ in kept) else totals[()]


def volume(shape: Iterable[Dim]) -> Dim:
    product: Dim = 1
    for size in shape:
        product = product * size
    return product


def total(sizes: Iterable[Dim]) -> Dim:
    return _collect(term for size in sizes for term in terms(size))


def evaluate(shape: Iterable[Dim], symbols: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(
        sum(n * math.prod(symbols[name] for name in names) for names, n in terms(size)) for size in shape
    )


def solve(shape: Shape, actual: Iterable[int]) -> dict[str, int]:
    """The symbols' values, from an input's actual sizes. An input's size is a multiple of one symbol."""
    found = {}
    for size, value in zip(shape, actual, strict=True):
        if isinstance(size, Symbolic):
            (((name,), step),) = size.terms
            found[name] = value // step
    return found


def fixed(size: Dim, what: str) -> int:
    if isinstance(size, Symbolic):
        raise TrtxError(f"{what} must be fixed, but it is {size}", "build with a fixed size and batch")
    return size


def is_image(shape: Shape) -> bool:
    """Returns whether frames can be turned into it: NCHW, in grey, in colour or of a model's own bands."""
    return len(shape) == 4 and shape[1] in range(1, MAX_CHANNELS + 1)


def show(shape: Iterable[Dim]) -> str:
    return f"[{','.join(map(str, shape))}]"
