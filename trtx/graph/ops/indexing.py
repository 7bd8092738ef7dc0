"""Defines the primitives that make or read int32 and bool tensors."""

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
    with_size,
)
from trtx.graph.types import NUMBERS, ElementType, TensorSpec, common_type

CompareKind: TypeAlias = Literal["eq", "ne", "lt", "le", "gt", "ge"]
LogicalKind: TypeAlias = Literal["and", "or", "not"]


@dataclass(frozen=True)
class Compare(Op):
    kind: CompareKind

    def result_type(self, *inputs: ElementType) -> ElementType:
        common_type("a comparison", inputs, NUMBERS)
        return "bool"

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast_all("compare", *inputs)


@dataclass(frozen=True)
class Logical(Op):
    kind: LogicalKind

    def result_type(self, *inputs: ElementType) -> ElementType:
        return common_type(f"`{self.kind}`", inputs, ("bool",))

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast_all("combine", *inputs)


@dataclass(frozen=True)
class Where(Op):
    """Takes the second input where the first is true, and the third elsewhere."""

    def result_type(self, *inputs: ElementType) -> ElementType:
        if inputs[0] != "bool":
            raise TrtxError(f"where's condition is {inputs[0]}", "give a comparison, such as x > 0")
        return common_type("where", inputs[1:], NUMBERS)

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast_all("broadcast", *inputs)


@dataclass(frozen=True)
class Cast(Op):
    """Converts to another type. A float is rounded towards zero, and all but zero is true."""

    to: ElementType

    def result_type(self, *inputs: ElementType) -> ElementType:
        return self.to


@dataclass(frozen=True)
class TopK(Op):
    """Gives the `k` largest or smallest values, sorted, and their indices. Ties come in no set order."""

    k: int
    axis: int
    largest: bool = True

    def results(self, *inputs: TensorSpec) -> tuple[TensorSpec, ...]:
        (x,) = inputs
        common_type("topk", [x.type], self.accepts)
        check_axes(x.shape, self.axis)
        if isinstance(length := x.shape[self.axis], int) and self.k > length:
            raise TrtxError(f"axis {self.axis} of {show(x.shape)} has fewer than {self.k} values", "lower k")
        shape = with_size(x.shape, self.axis, self.k)
        return TensorSpec(shape), TensorSpec(shape, "int32")


@dataclass(frozen=True)
class Gather(Op):
    """Takes values by their indices along one axis, as `torch.take_along_dim` does. The others broadcast."""

    axis: int

    def result_type(self, *inputs: ElementType) -> ElementType:
        if inputs[1] != "int32":
            raise TrtxError(f"gather's indices are {inputs[1]}", "convert them with cast(x, to=int32)")
        return common_type("gather", inputs[:1], NUMBERS)

    def shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        check_axes(x, self.axis)
        result = broadcast(with_size(x, self.axis, 1), indices)
        if result is None:
            raise TrtxError(
                f"cannot gather from {show(x)} with indices of {show(indices)}",
                f"the ranks must be equal, and each axis but {self.axis} equal, or 1",
            )
        return result
