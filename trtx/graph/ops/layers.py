"""Defines the primitives that hold weights or work on images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtx.errors import TrtxError
from trtx.graph.dims import Dim, Shape, show
from trtx.graph.ops.base import Op, Pair, Parameter, Values
from trtx.graph.shapes import (
    image_shape,
    window_count,
)


@dataclass(frozen=True)
class Conv(Op):
    weight: Parameter  # [out, in / groups, height, width]
    bias: Parameter | None = None
    stride: Pair = (1, 1)
    before: Pair = (0, 0)  # zero padding above and to the left
    after: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        x = image_shape(*inputs)
        channels, per_group, *kernel = self.weight.shape
        if x[1] != per_group * self.groups or channels % self.groups:
            raise TrtxError(
                f"{self.groups} groups do not divide {x[1]} input and {channels} output channels",
                "choose a group count that divides both",
            )
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilation, strict=True)]
        sides = (
            window_count(x[2 + i] + self.before[i] + self.after[i], spans[i], self.stride[i])
            for i in range(2)
        )
        return (x[0], channels, *sides)


@dataclass(frozen=True)
class Deconv(Op):
    weight: Parameter  # [in, out / groups, height, width]
    bias: Parameter | None = None
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    output_padding: Pair = (0, 0)
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        x = image_shape(*inputs)
        channels, per_group, *kernel = self.weight.shape
        if channels % self.groups:
            raise TrtxError(f"{self.groups} groups do not divide {channels} channels", "change the groups")
        if any(extra > padding for extra, padding in zip(self.output_padding, self.padding, strict=True)):
            raise TrtxError("the output padding is larger than the padding", "use `pad` after the layer")
        sides = (
            (x[2 + i] - 1) * self.stride[i] - 2 * self.padding[i] + kernel[i] + self.output_padding[i]
            for i in range(2)
        )
        return (x[0], per_group * self.groups, *sides)


@dataclass(frozen=True)
class Linear(Op):
    weight: Parameter  # [out, in], applied along the last axis
    bias: Parameter | None = None

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if len(x) < 2:
            raise TrtxError(f"Linear needs an axis after the batch, and its input is {show(x)}")
        return (*x[:-1], self.weight.shape[0])


@dataclass(frozen=True)
class Scale(Op):
    """Batch normalisation: one multiplication and one addition a channel."""

    weight: Parameter
    bias: Parameter
    mean: Parameter
    variance: Parameter
    epsilon: float

    def coefficients(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's scale and shift, worked out in float64."""
        weight, bias, mean, variance = (values[p.name].astype(np.float64) for p in self.parameters)
        scale = weight / np.sqrt(variance + self.epsilon)
        return scale.astype(np.float32), (bias - mean * scale).astype(np.float32)


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalisation over the last axis."""

    weight: Parameter
    bias: Parameter
    epsilon: float


@dataclass(frozen=True)
class GroupNorm(Op):
    """Normalisation over each group of channels and all later axes, with a weight and a bias a channel."""

    weight: Parameter
    bias: Parameter
    groups: int
    epsilon: float

    def shape(self, *inputs: Shape) -> Shape:
        if self.weight.size % self.groups:
            raise TrtxError(
                f"{self.groups} groups do not divide {self.weight.size} channels", "change the groups"
            )
        return inputs[0]


@dataclass(frozen=True)
class Pool(Op):
    kind: Literal["max", "average"]
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)
    ceil: bool = False
    count_padding: bool = True  # whether an average includes the padding, as PyTorch's does by default

    def shape(self, *inputs: Shape) -> Shape:
        x = image_shape(*inputs)
        sides = []
        for size, kernel, stride, padding in zip(x[2:], self.kernel, self.stride, self.padding, strict=True):
            if padding > kernel // 2:
                raise TrtxError(f"padding {padding} is over half the window of {kernel}", "pad less")
            count = window_count(size + 2 * padding + (stride - 1 if self.ceil else 0), kernel, stride)
            # PyTorch drops a last window that would start in the padding.
            overhang = (count - 1) * stride - size - padding
            sides.append(count - 1 if isinstance(overhang, int) and overhang >= 0 else count)
        return (*x[:2], *sides)


@dataclass(frozen=True)
class Resize(Op):
    size: tuple[Dim, Dim]
    mode: Literal["nearest", "bilinear", "bicubic"] = "nearest"
    align_corners: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return (*image_shape(*inputs)[:2], *self.size)


@dataclass(frozen=True)
class GridSample(Op):
    """Reads an image at the positions in a grid, whose last axis is x then y, each from -1 to 1."""

    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        x, grid = image_shape(inputs[0]), inputs[1]
        if len(grid) != 4 or grid[3] != 2 or grid[0] != x[0]:
            raise TrtxError(
                f"cannot sample {show(x)} with a grid of {show(grid)}",
                f"the grid must be [{x[0]},height,width,2]",
            )
        return (*x[:2], *grid[1:3])


@dataclass(frozen=True)
class Pad(Op):
    """Zeros around an image."""

    before: Pair
    after: Pair

    def shape(self, *inputs: Shape) -> Shape:
        x = image_shape(*inputs)
        return (*x[:2], *(x[2 + i] + self.before[i] + self.after[i] for i in range(2)))
