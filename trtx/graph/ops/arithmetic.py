"""Defines the primitives that do arithmetic and hold no weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from trtx.errors import TrtxError
from trtx.graph.dims import Shape, show
from trtx.graph.ops.base import Op
from trtx.graph.shapes import (
    broadcast,
    broadcast_all,
    check_axes,
)
from trtx.graph.types import NUMBERS, ElementType, common_type

ActivationKind: TypeAlias = Literal[
    "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "silu", "mish", "gelu", "hardswish", "hardsigmoid",
    "softplus", "elu", "exp", "log", "sqrt", "abs", "sin", "cos", "erf",
]  # fmt: skip
ElementwiseKind: TypeAlias = Literal["add", "sub", "mul", "div", "pow", "max", "min"]
ReduceKind: TypeAlias = Literal["sum", "prod", "max", "min", "mean"]


@dataclass(frozen=True)
class Activation(Op):
    kind: ActivationKind
    alpha: float = 0.0  # leaky_relu's slope; elu's scale


@dataclass(frozen=True)
class Elementwise(Op):
    kind: ElementwiseKind

    def result_type(self, *inputs: ElementType) -> ElementType:
        return common_type(self.kind, inputs, ("float",) if self.kind in ("div", "pow") else NUMBERS)

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast_all(self.kind, *inputs)


@dataclass(frozen=True)
class MatMul(Op):
    transpose: bool = False  # swap the second input's last two axes

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        if self.transpose:
            b = (*b[:-2], *b[:-3:-1])
        leading = broadcast(a[:-2], b[:-2])
        if leading is None or min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            raise TrtxError(
                f"cannot multiply the matrices {show(a)} and {show(b)}",
                "the ranks must be equal, and the first's columns must match the second's rows",
            )
        return (*leading, a[-2], b[-1])


@dataclass(frozen=True)
class Reduce(Op):
    kind: ReduceKind
    axes: tuple[int, ...]
    keep: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        check_axes(x, *self.axes)
        return tuple(
            1 if axis in self.axes else size
            for axis, size in enumerate(x)
            if self.keep or axis not in self.axes
        )


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        check_axes(x, self.axis)
        return x
