"""Defines the primitives that join, cut and reshape tensors of any type."""

from __future__ import annotations

from dataclasses import dataclass

from trtx.errors import TrtxError
from trtx.graph.dims import Dim, Shape, show, total, volume
from trtx.graph.ops.base import Op
from trtx.graph.shapes import (
    check_axes,
    permuted,
    with_size,
)
from trtx.graph.types import ANY


@dataclass(frozen=True)
class Concat(Op):
    accepts = ANY

    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        for x in inputs:
            check_axes(x, self.axis)
        if len({x[: self.axis] + x[self.axis + 1 :] for x in inputs}) != 1:
            raise TrtxError(
                f"cannot join {' and '.join(map(show, inputs))} along axis {self.axis}",
                "the other axes must be equal",
            )
        return with_size(inputs[0], self.axis, total(x[self.axis] for x in inputs))


@dataclass(frozen=True)
class Slice(Op):
    """`size` elements from `start`, `step` apart, on every axis. A step of 0 repeats; -1 reverses."""

    accepts = ANY

    start: Shape
    size: Shape
    step: tuple[int, ...]

    @staticmethod
    def along(shape: Shape, axis: int, start: Dim, size: Dim, step: int = 1) -> Slice:
        check_axes(shape, axis)
        starts = tuple(start if i == axis else 0 for i in range(len(shape)))
        steps = tuple(step if i == axis else 1 for i in range(len(shape)))
        return Slice(starts, with_size(shape, axis, size), steps)

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        for available, start, size, step in zip(x, self.start, self.size, self.step, strict=True):
            last = start + (size - 1) * step
            margins = (start, available - 1 - last) if step >= 0 else (last, available - 1 - start)
            if any(isinstance(margin, int) and margin < 0 for margin in margins):
                raise TrtxError(f"a slice of {size} from {start} reaches outside {show(x)}", "take less")
        return self.size


@dataclass(frozen=True)
class Shuffle(Op):
    """A permutation, a reshape and another permutation, each optional: one IShuffleLayer."""

    accepts = ANY

    first: tuple[int, ...] | None = None
    reshape: Shape | None = None
    second: tuple[int, ...] | None = None

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        x = permuted(x, self.first)
        if self.reshape is not None:
            if volume(self.reshape) != volume(x):
                raise TrtxError(
                    f"cannot reshape {show(x)} to {show(self.reshape)}", "both must hold as many values"
                )
            x = self.reshape
        return permuted(x, self.second)
