"""What each primitive computes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import singledispatch

import torch
from torch import Tensor
from torch.nn import functional

from trtx.errors import Place, TrtxError
from trtx.graph import Op, Parameter, dims, ops
from trtx.graph.yolo import YoloDecode
from trtx.reference import yolo


@dataclass(frozen=True)
class Context:
    values: ops.Values
    weight: Callable[[Parameter], Tensor]  # rounded to the node's precision
    shape: tuple[int, ...]  # of the first result
    symbols: Mapping[str, int]
    int8: bool = False
    place: Place | None = None  # the node's YAML line

    def bias(self, parameter: Parameter | None) -> Tensor | None:
        return None if parameter is None else self.weight(parameter)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "mish": functional.mish,
    "gelu": functional.gelu,
    "hardswish": functional.hardswish,
    "hardsigmoid": functional.hardsigmoid,
    "softplus": functional.softplus,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "abs": torch.abs,
    "sin": torch.sin,
    "cos": torch.cos,
    "erf": torch.erf,
}
_ELEMENTWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "max": torch.maximum,
    "min": torch.minimum,
}
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum": torch.sum,
    "prod": torch.prod,
    "max": torch.amax,
    "min": torch.amin,
    "mean": torch.mean,
}


@singledispatch
def compute(op: Op, context: Context, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
    """Computes an op's result, or a tuple of them if it has several."""
    raise NotImplementedError(f"{type(op).__name__} has no reference")


@compute.register
def _constant(op: ops.Constant, context: Context) -> Tensor:
    if op.type == "int32":
        return torch.tensor(context.values[op.value.name]).int().reshape(op.value.shape)
    return context.weight(op.value)


@compute.register
def _conv(op: ops.Conv, context: Context, x: Tensor) -> Tensor:
    padding = op.before
    if op.before != op.after:
        x, padding = _pad(ops.Pad(op.before, op.after), context, x), (0, 0)
    weight, bias = context.weight(op.weight), context.bias(op.bias)
    if context.int8:
        weight = torch.from_numpy(ops.quantized_weight(op.weight, context.values)[0])
    return functional.conv2d(x, weight, bias, op.stride, padding, op.dilation, op.groups)


@compute.register
def _quantize(op: ops.Quantize, context: Context, x: Tensor) -> Tensor:
    # Halves go to the even neighbour, as in TensorRT.
    return (x / op.scale).round_().clamp_(-128, 127).mul_(op.scale) if context.int8 else x


@compute.register
def _deconv(op: ops.Deconv, context: Context, x: Tensor) -> Tensor:
    weight, bias = context.weight(op.weight), context.bias(op.bias)
    return functional.conv_transpose2d(x, weight, bias, op.stride, op.padding, op.output_padding, op.groups)


@compute.register
def _linear(op: ops.Linear, context: Context, x: Tensor) -> Tensor:
    return functional.linear(x, context.weight(op.weight), context.bias(op.bias))


@compute.register
def _scale(op: ops.Scale, context: Context, x: Tensor) -> Tensor:
    along_channels = (-1,) + (1,) * (x.ndim - 2)
    scale, shift = (torch.from_numpy(array).view(along_channels) for array in op.coefficients(context.values))
    return torch.addcmul(shift, x, scale)


@compute.register
def _layer_norm(op: ops.LayerNorm, context: Context, x: Tensor) -> Tensor:
    return functional.layer_norm(
        x, x.shape[-1:], context.weight(op.weight), context.weight(op.bias), op.epsilon
    )


@compute.register
def _group_norm(op: ops.GroupNorm, context: Context, x: Tensor) -> Tensor:
    return torch.group_norm(x, op.groups, context.weight(op.weight), context.weight(op.bias), op.epsilon)


@compute.register
def _activation(op: ops.Activation, context: Context, x: Tensor) -> Tensor:
    if op.kind == "leaky_relu":
        return functional.leaky_relu(x, op.alpha)
    if op.kind == "elu":
        return functional.elu(x, op.alpha)
    return _ACTIVATIONS[op.kind](x)


@compute.register
def _elementwise(op: ops.Elementwise, context: Context, a: Tensor, b: Tensor) -> Tensor:
    return _ELEMENTWISE[op.kind](a, b)


@compute.register
def _matmul(op: ops.MatMul, context: Context, a: Tensor, b: Tensor) -> Tensor:
    return a @ (b.mT if op.transpose else b)


@compute.register
def _pool(op: ops.Pool, context: Context, x: Tensor) -> Tensor:
    if op.kind == "max":
        return functional.max_pool2d(x, op.kernel, op.stride, op.padding, ceil_mode=op.ceil)
    return functional.avg_pool2d(x, op.kernel, op.stride, op.padding, op.ceil, op.count_padding)


@compute.register
def _reduce(op: ops.Reduce, context: Context, x: Tensor) -> Tensor:
    for axis in op.axes:
        x = _REDUCTIONS[op.kind](x, axis, keepdim=True)
    return x.reshape(context.shape)


@compute.register
def _compare(op: ops.Compare, context: Context, a: Tensor, b: Tensor) -> Tensor:
    return getattr(torch, op.kind)(a, b)


@compute.register
def _logical(op: ops.Logical, context: Context, *inputs: Tensor) -> Tensor:
    return getattr(torch, f"logical_{op.kind}")(*inputs)


@compute.register
def _where(op: ops.Where, context: Context, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


@compute.register
def _cast(op: ops.Cast, context: Context, x: Tensor) -> Tensor:
    return x.to(getattr(torch, op.to))


@compute.register
def _top_k(op: ops.TopK, context: Context, x: Tensor) -> tuple[Tensor, Tensor]:
    if op.k > x.shape[op.axis]:
        raise TrtxError(
            f"topk has {x.shape[op.axis]} values, and k is {op.k}", "lower k", place=context.place
        )
    # Both ways put the first of equal values first, which torch.topk does not.
    if op.k == 1:
        indices = (x.argmax if op.largest else x.argmin)(op.axis, keepdim=True)
    else:
        indices = x.argsort(dim=op.axis, descending=op.largest, stable=True).narrow(op.axis, 0, op.k)
    return x.gather(op.axis, indices), indices.int()


@compute.register
def _gather(op: ops.Gather, context: Context, x: Tensor, indices: Tensor) -> Tensor:
    if indices.min() < 0 or indices.max() >= x.shape[op.axis]:
        raise TrtxError(
            f"gather is given indices from {indices.min()} to {indices.max()}",
            f"they must be from 0 to {x.shape[op.axis] - 1}; bound them with minimum and maximum",
            place=context.place,
        )
    return x.take_along_dim(indices.long(), op.axis)


@compute.register
def _softmax(op: ops.Softmax, context: Context, x: Tensor) -> Tensor:
    return x.softmax(op.axis)


@compute.register
def _resize(op: ops.Resize, context: Context, x: Tensor) -> Tensor:
    corners = None if op.mode == "nearest" else op.align_corners
    return functional.interpolate(x, context.shape[2:], mode=op.mode, align_corners=corners)


@compute.register
def _grid_sample(op: ops.GridSample, context: Context, x: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(x, grid, op.mode, op.padding, op.align_corners)


@compute.register
def _pad(op: ops.Pad, context: Context, x: Tensor) -> Tensor:
    return functional.pad(x, (op.before[1], op.after[1], op.before[0], op.after[0]))


@compute.register
def _concat(op: ops.Concat, context: Context, *inputs: Tensor) -> Tensor:
    return torch.cat(inputs, op.axis)


@compute.register
def _slice(op: ops.Slice, context: Context, x: Tensor) -> Tensor:
    starts = dims.evaluate(op.start, context.symbols)
    for axis, (start, size, step) in enumerate(zip(starts, context.shape, op.step, strict=True)):
        if (start, size, step) != (0, x.shape[axis], 1):
            x = x.index_select(axis, start + step * torch.arange(size))
    return x


@compute.register
def _shuffle(op: ops.Shuffle, context: Context, x: Tensor) -> Tensor:
    if op.first is not None:
        x = x.permute(op.first)
    if op.reshape is not None:
        x = x.reshape(dims.evaluate(op.reshape, context.symbols))
    return x if op.second is None else x.permute(op.second)


@compute.register
def _yolo_decode(op: YoloDecode, context: Context, *maps: Tensor) -> Tensor:
    return yolo.decode(op, context.bias(op.table), maps)
