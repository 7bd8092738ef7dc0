"""The primitives, at TensorRT's own granularity: each one's settings, shape rule and type rule.

Shapes include the batch, images are [batch, channels, height, width], and axes are never negative.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from trtx.errors import TrtxError
from trtx.graph.dims import Dim, Shape, show, total, volume
from trtx.graph.shapes import (
    broadcast,
    broadcast_all,
    check_axes,
    image_shape,
    permuted,
    window_count,
    with_size,
)
from trtx.graph.types import ANY, NUMBERS, ElementType, TensorSpec, common_type

Pair: TypeAlias = tuple[int, int]  # vertical, horizontal
Values: TypeAlias = Mapping[str, np.ndarray]  # float32 arrays, by parameter name

ActivationKind: TypeAlias = Literal[
    "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "silu", "mish", "gelu", "hardswish", "hardsigmoid",
    "softplus", "elu", "exp", "log", "sqrt", "abs", "sin", "cos", "erf",
]  # fmt: skip
ElementwiseKind: TypeAlias = Literal["add", "sub", "mul", "div", "pow", "max", "min"]
CompareKind: TypeAlias = Literal["eq", "ne", "lt", "le", "gt", "ge"]
LogicalKind: TypeAlias = Literal["and", "or", "not"]
ReduceKind: TypeAlias = Literal["sum", "prod", "max", "min", "mean"]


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
class Quantize(Op):
    """Rounds to a multiple of `scale`, from -128 to 127: a Q layer and its DQ. Only an INT8 node rounds."""

    scale: float


@dataclass(frozen=True)
class LayerNorm(Op):
    """Normalisation over the last axis."""

    weight: Parameter
    bias: Parameter
    epsilon: float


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


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        check_axes(x, self.axis)
        return x


@dataclass(frozen=True)
class Resize(Op):
    size: tuple[Dim, Dim]
    mode: Literal["nearest", "bilinear"] = "nearest"
    align_corners: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return (*image_shape(*inputs)[:2], *self.size)


@dataclass(frozen=True)
class Pad(Op):
    """Zeros around an image."""

    before: Pair
    after: Pair

    def shape(self, *inputs: Shape) -> Shape:
        x = image_shape(*inputs)
        return (*x[:2], *(x[2 + i] + self.before[i] + self.after[i] for i in range(2)))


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
    """`size` elements from `start`, `step` apart, on every axis. A step of 0 repeats one element."""

    accepts = ANY

    start: tuple[int, ...]
    size: Shape
    step: tuple[int, ...]

    @staticmethod
    def along(shape: Shape, axis: int, start: int, size: Dim, step: int = 1) -> Slice:
        check_axes(shape, axis)
        starts = tuple(start if i == axis else 0 for i in range(len(shape)))
        steps = tuple(step if i == axis else 1 for i in range(len(shape)))
        return Slice(starts, with_size(shape, axis, size), steps)

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        for available, start, size, step in zip(x, self.start, self.size, self.step, strict=True):
            spare = available - 1 - (start + (size - 1) * step)
            if min(start, step) < 0 or (isinstance(spare, int) and spare < 0):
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


def folded(images: np.ndarray, fold: int) -> np.ndarray:
    """Space to depth: each `fold` x `fold` square of pixels becomes channels, by row, column and colour."""
    if fold == 1:
        return images
    batch, channels, height, width = images.shape
    squares = images.reshape(batch, channels, height // fold, fold, width // fold, fold)
    return squares.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // fold, width // fold)


def usable_scales(scales: np.ndarray) -> np.ndarray:
    """Rounded up to FP16, which a strongly typed network holds them in, and never zero."""
    limits = np.finfo(np.float16)
    wanted = np.clip(scales, float(limits.smallest_subnormal), float(limits.max))
    nearest = wanted.astype(np.float16)
    return np.where(nearest < wanted, np.nextafter(nearest, limits.max), nearest).astype(np.float32)


def quantized_weight(weight: Parameter, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """A convolution's weight, rounded to whole steps of each output channel's scale, and those scales."""
    rows = values[weight.name].reshape(weight.shape[0], -1)
    scales = usable_scales(np.abs(rows).max(1, keepdims=True) / 127)
    return (np.rint(rows / scales) * scales).reshape(weight.shape), scales.ravel()
