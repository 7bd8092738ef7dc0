"""Defines what every primitive has, and the primitives that compute nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, TypeAlias

import numpy as np

from trtx.graph.dims import Shape
from trtx.graph.types import ElementType, TensorSpec, common_type

Pair: TypeAlias = tuple[int, int]  # vertical, horizontal
Values: TypeAlias = Mapping[str, np.ndarray]  # float32 arrays, by parameter name


@dataclass(frozen=True)
class Parameter:
    """A weight that a node needs: its key in the `.wts` and its shape in PyTorch."""

    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Op:
    """A primitive. Its class name and its fields' names are part of CPU engines and calibration hashes."""

    accepts: ClassVar[tuple[ElementType, ...]] = ("float",)

    def results(self, *inputs: TensorSpec) -> tuple[TensorSpec, ...]:
        """Returns each result's shape and type. Only an op with several results overrides this."""
        element_type = self.result_type(*(x.type for x in inputs))
        return (TensorSpec(self.shape(*(x.shape for x in inputs)), element_type),)

    def result_type(self, *inputs: ElementType) -> ElementType:
        return common_type(getattr(self, "kind", type(self).__name__), inputs, self.accepts)

    def shape(self, *inputs: Shape) -> Shape:
        """Returns the result's shape, or raises a TrtxError to which the caller adds the place."""
        (x,) = inputs
        return x

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        settings = (getattr(self, field.name) for field in fields(self))
        return tuple(setting for setting in settings if isinstance(setting, Parameter))


@dataclass(frozen=True)
class Item(Op):
    """One of the later results of a node that has several. The node itself stands for the first."""

    index: int


@dataclass(frozen=True)
class Input(Op):
    size: Shape
    fold: int = 1  # above 1, it is an image that arrives as `folded` leaves it

    def shape(self, *inputs: Shape) -> Shape:
        if self.fold == 1:
            return self.size
        batch, channels, height, width = self.size
        return batch, channels * self.fold**2, height // self.fold, width // self.fold


@dataclass(frozen=True)
class Constant(Op):
    value: Parameter
    type: ElementType = "float"

    def result_type(self, *inputs: ElementType) -> ElementType:
        return self.type

    def shape(self, *inputs: Shape) -> Shape:
        return self.value.shape


def folded(images: np.ndarray, fold: int) -> np.ndarray:
    """Space to depth: each `fold` x `fold` square of pixels becomes channels, by row, column and colour."""
    if fold == 1:
        return images
    batch, channels, height, width = images.shape
    squares = images.reshape(batch, channels, height // fold, fold, width // fold, fold)
    return squares.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // fold, width // fold)
