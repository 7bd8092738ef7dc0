"""What each primitive becomes in TensorRT. `net.add("x", ...)` is `network.add_x(...)`."""

import math
from functools import singledispatch

import numpy as np

from trtx.compiler.tensorrt.recipe import TYPES, Member, Recipe, Tensor, Weights
from trtx.graph import Op, Shape, Symbolic, dims, ops, shapes
from trtx.graph.feeds import Feed

_ACTIVATIONS = {
    "relu": ("RELU", {}),
    "relu6": ("CLIP", {"alpha": 0.0, "beta": 6.0}),
    "sigmoid": ("SIGMOID", {}),
    "tanh": ("TANH", {}),
    "hardsigmoid": ("HARD_SIGMOID", {"alpha": 1 / 6, "beta": 0.5}),
    "softplus": ("SOFTPLUS", {"alpha": 1.0, "beta": 1.0}),
}
_COMPARISONS = {"eq": "EQUAL", "ne": "EQUAL", "lt": "LESS", "le": "LESS", "gt": "GREATER", "ge": "GREATER"}
_INTERPOLATIONS = {"nearest": "NEAREST", "bilinear": "LINEAR", "bicubic": "CUBIC"}
_OUTSIDE = {"zeros": "FILL", "border": "CLAMP", "reflection": "REFLECT"}
_OPERATIONS = {"add": "SUM", "mul": "PROD", "mean": "AVG"}  # the rest have our names


def with_unknowns(shape: Shape) -> tuple[int, ...]:
    return tuple(-1 if isinstance(size, Symbolic) else size for size in shape)


def _binary(net: Recipe, kind: str, a: Tensor, b: Tensor) -> Tensor:
    return net.add("elementwise", a, b, Member("ElementWiseOperation", _OPERATIONS.get(kind, kind.upper())))


def _mask(*axes: int) -> int:
    return sum(1 << axis for axis in set(axes))


@singledispatch
def lower_op(op: Op, net: Recipe, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
    """Adds an op's layers, and returns its result, or a tuple of them if it has several."""
    raise NotImplementedError(f"{type(op).__name__} has no lowering")


@lower_op.register
def _input(op: ops.Input, net: Recipe) -> Tensor:
    return net.add_untyped("input", net.node.name, TYPES[net.node.float_type], with_unknowns(net.node.shape))


@lower_op.register
def _feed(op: Feed, net: Recipe) -> Tensor:
    """TensorRT lets only a conversion read uint8. Without strong types, its documented one is an identity."""
    stored = TYPES.get(op.stored, Member("DataType", "UINT8"))
    x = net.add_untyped("input", net.node.name, stored, with_unknowns(net.node.shape))
    if op.stored != "uint8":
        return x
    if net.version.strongly_typed:
        return net.add_untyped("cast", x, TYPES[net.node.float_type])
    return net.add_untyped("identity", x, output_type=TYPES[net.node.float_type])


@lower_op.register
def _constant(op: ops.Constant, net: Recipe) -> Tensor:
    if op.type == "int32":
        integers = Weights(op.value.name, net.graph.values[op.value.name], "int32")
        return net.add_untyped("constant", op.value.shape, integers)
    return net.constant(op.value, len(op.value.shape))


@lower_op.register
def _conv(op: ops.Conv, net: Recipe, x: Tensor) -> Tensor:
    channels, _, *kernel = op.weight.shape
    padding = (
        {"padding_nd": op.before}
        if op.before == op.after
        else {"pre_padding": op.before, "post_padding": op.after}
    )
    weight, computed = net.weights(op.weight), {}
    if net.node.dtype == "int8":
        # Rounded here, so that every TensorRT, whichever type it holds them in, finds the same integers.
        rounded, scales = ops.quantized_weight(op.weight, net.graph.values)
        constant = net.add_untyped("constant", op.weight.shape, Weights(op.weight.name, rounded, net.dtype))
        weight, computed = net.weights(None), {1: _through_int8(net, constant, scales, "channel scales")}
    return net.add(
        "convolution_nd",
        *(x, channels, tuple(kernel), weight, net.weights(op.bias)),
        set_input=computed,
        stride_nd=op.stride,
        **padding,
        dilation_nd=op.dilation,
        num_groups=op.groups,
    )


@lower_op.register
def _quantize(op: ops.Quantize, net: Recipe, x: Tensor) -> Tensor:
    return _through_int8(net, x, np.array(op.scale), f"{op.scale:g}") if net.node.dtype == "int8" else x


def _through_int8(net: Recipe, x: Tensor, scales: np.ndarray, label: str) -> Tensor:
    """A Q and its DQ, with one scale or one for each index of the first axis."""
    scale = net.add_untyped("constant", scales.shape, Weights(label, scales, net.dtype))
    for method, result in (("quantize", "int8"), ("dequantize", net.dtype)):
        typed = [TYPES[result]] if net.version.strongly_typed else []
        x = net.add_untyped(method, x, scale, *typed, axis=0)
    return x


@lower_op.register
def _deconv(op: ops.Deconv, net: Recipe, x: Tensor) -> Tensor:
    return net.add(
        "deconvolution_nd",
        *(x, net.node.shape[1], op.weight.shape[2:], net.weights(op.weight), net.weights(op.bias)),
        stride_nd=op.stride,
        pre_padding=op.padding,
        post_padding=tuple(
            trimmed - kept for trimmed, kept in zip(op.padding, op.output_padding, strict=True)
        ),
        num_groups=op.groups,
    )


@lower_op.register
def _linear(op: ops.Linear, net: Recipe, x: Tensor) -> Tensor:
    rank = len(net.node.shape)
    product = _matmul(ops.MatMul(transpose=True), net, x, net.constant(op.weight, rank))
    return product if op.bias is None else _binary(net, "add", product, net.constant(op.bias, rank))


@lower_op.register
def _scale(op: ops.Scale, net: Recipe, x: Tensor) -> Tensor:
    scale, shift = op.coefficients(net.graph.values)
    shape = net.node.shape
    if len(shape) != 4:  # IScaleLayer takes images only
        x = net.add("shuffle", x, reshape_dims=(0, 0, -1, 1))
    x = net.add(
        "scale_nd",
        *(x, Member("ScaleMode", "CHANNEL")),
        Weights("bias - mean * scale", shift, net.dtype),
        Weights("weight / sqrt(variance + epsilon)", scale, net.dtype),
        net.weights(None),  # no power: given ones, TensorRT-RTX makes NaN of negative values
        1,
    )
    return x if len(shape) == 4 else _shuffle(ops.Shuffle(reshape=shape), net, x, known=shape[:2])


@lower_op.register
def _layer_norm(op: ops.LayerNorm, net: Recipe, x: Tensor) -> Tensor:
    rank = len(net.node.shape)
    weight, bias = net.constant(op.weight, rank), net.constant(op.bias, rank)
    return net.add("normalization", x, weight, bias, _mask(rank - 1), epsilon=op.epsilon)


@lower_op.register
def _group_norm(op: ops.GroupNorm, net: Recipe, x: Tensor) -> Tensor:
    def constant(label: str, values: np.ndarray, rank: int) -> Tensor:
        shape = (1, values.size, *[1] * (rank - 2))
        return net.add_untyped("constant", shape, Weights(label, values, net.dtype))

    # TensorRT's own weight and bias lie along the groups, so the channels' are applied afterwards.
    shape = net.node.shape
    ones, zeros = constant("1", np.ones(op.groups), 3), constant("0", np.zeros(op.groups), 3)
    x = net.add("shuffle", x, reshape_dims=(0, op.groups, -1))
    x = net.add("normalization", x, ones, zeros, _mask(2), epsilon=op.epsilon)
    x = _shuffle(ops.Shuffle(reshape=shape), net, x, known=shape[:1])
    weight, bias = (constant(p.name, net.graph.values[p.name], len(shape)) for p in op.parameters)
    return _binary(net, "add", _binary(net, "mul", x, weight), bias)


@lower_op.register
def _activation(op: ops.Activation, net: Recipe, x: Tensor) -> Tensor:
    def plain(kind: str, x: Tensor) -> Tensor:
        name, settings = _ACTIVATIONS[kind]
        return net.add("activation", x, Member("ActivationType", name), **settings)

    def number(value: float) -> Tensor:
        return net.constant(value, len(net.node.shape))

    match op.kind:
        case "silu":
            return _binary(net, "mul", x, plain("sigmoid", x))
        case "hardswish":
            return _binary(net, "mul", x, plain("hardsigmoid", x))
        case "mish":
            return _binary(net, "mul", x, plain("tanh", plain("softplus", x)))
        case "gelu":
            error = net.add(
                "unary", _binary(net, "div", x, number(math.sqrt(2))), Member("UnaryOperation", "ERF")
            )
            return _binary(
                net, "mul", _binary(net, "mul", x, _binary(net, "add", error, number(1))), number(0.5)
            )
        case "leaky_relu" | "elu":
            return net.add("activation", x, Member("ActivationType", op.kind.upper()), alpha=op.alpha)
        case kind if kind in _ACTIVATIONS:
            return plain(kind, x)
    return net.add("unary", x, Member("UnaryOperation", op.kind.upper()))


@lower_op.register
def _elementwise(op: ops.Elementwise, net: Recipe, a: Tensor, b: Tensor) -> Tensor:
    return _binary(net, op.kind, a, b)


@lower_op.register
def _matmul(op: ops.MatMul, net: Recipe, a: Tensor, b: Tensor) -> Tensor:
    second = "TRANSPOSE" if op.transpose else "NONE"
    return net.add(
        "matrix_multiply", a, Member("MatrixOperation", "NONE"), b, Member("MatrixOperation", second)
    )


@lower_op.register
def _pool(op: ops.Pool, net: Recipe, x: Tensor) -> Tensor:
    before = after = op.padding
    count_padding = op.count_padding
    if op.ceil:
        # Rounding up is more padding after the image, which an average never counts.
        sides = zip(net.input_shape()[2:], net.node.shape[2:], op.kernel, op.stride, op.padding, strict=True)
        first, second = (dims.fixed((n - 1) * s + k - size - p, "the overhang") for size, n, k, s, p in sides)
        if op.kind == "average" and count_padding and any(op.padding):
            x = _pad(ops.Pad(op.padding, op.padding), net, x)
            before, first, second = (0, 0), first - op.padding[0], second - op.padding[1]
        after, count_padding = (max(first, 0), max(second, 0)), False
    padding = {"padding_nd": before} if before == after else {"pre_padding": before, "post_padding": after}
    counting = {"average_count_excludes_padding": not count_padding} if op.kind == "average" else {}
    kind = Member("PoolingType", op.kind.upper())
    return net.add("pooling_nd", x, kind, op.kernel, stride_nd=op.stride, **padding, **counting)


@lower_op.register
def _reduce(op: ops.Reduce, net: Recipe, x: Tensor) -> Tensor:
    operation = Member("ReduceOperation", _OPERATIONS.get(op.kind, op.kind.upper()))
    return net.add("reduce", x, operation, _mask(*op.axes), op.keep)


@lower_op.register
def _compare(op: ops.Compare, net: Recipe, a: Tensor, b: Tensor) -> Tensor:
    def compared(operation: str) -> Tensor:
        return net.add_comparison(a, b, Member("ElementWiseOperation", operation))

    result = compared(_COMPARISONS[op.kind])
    if op.kind in ("le", "ge"):  # negating the opposite comparison would make these true for NaN
        return _binary(net, "or", result, compared("EQUAL"))
    return _logical(ops.Logical("not"), net, result) if op.kind == "ne" else result


@lower_op.register
def _logical(op: ops.Logical, net: Recipe, *inputs: Tensor) -> Tensor:
    if op.kind == "not":
        return net.add("unary", *inputs, Member("UnaryOperation", "NOT"))
    return _binary(net, op.kind, *inputs)


@lower_op.register
def _where(op: ops.Where, net: Recipe, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return net.add("select", condition, a, b)


@lower_op.register
def _cast(op: ops.Cast, net: Recipe, x: Tensor) -> Tensor:
    return net.add_untyped("cast", x, TYPES[net.dtype if op.to == "float" else op.to])


@lower_op.register
def _top_k(op: ops.TopK, net: Recipe, x: Tensor) -> tuple[Tensor, Tensor]:
    values = net.add("topk", x, Member("TopKOperation", "MAX" if op.largest else "MIN"), op.k, _mask(op.axis))
    return values, Tensor(values.step, 1)


@lower_op.register
def _gather(op: ops.Gather, net: Recipe, x: Tensor, indices: Tensor) -> Tensor:
    def expanded(tensor: Tensor, shape: Shape) -> Tensor:
        """Repeats the axes of 1, since a gather of elements does not broadcast."""
        wanted = shapes.with_size(net.node.shape, op.axis, shape[op.axis])
        steps = tuple(int(size == full) for size, full in zip(shape, wanted, strict=True))
        if shape == wanted:
            return tensor
        size = with_unknowns(wanted)
        computed = {2: net.sizes(wanted)} if -1 in size else {}
        return net.add_untyped(
            "slice", tensor, (0,) * len(size), tuple(map(abs, size)), steps, set_input=computed
        )

    whole, indices = expanded(x, net.input_shape(0)), expanded(indices, net.input_shape(1))
    if whole is not x and net.node.type == "float":
        net.hold_in_fp32(whole)
    return net.add("gather_v2", whole, indices, Member("GatherMode", "ELEMENT"), axis=op.axis)


@lower_op.register
def _softmax(op: ops.Softmax, net: Recipe, x: Tensor) -> Tensor:
    return net.add("softmax", x, axes=_mask(op.axis))


@lower_op.register
def _resize(op: ops.Resize, net: Recipe, x: Tensor) -> Tensor:
    sampling = "ASYMMETRIC" if op.mode == "nearest" else "ALIGN_CORNERS" if op.align_corners else "HALF_PIXEL"
    attributes: dict[str, object] = {
        "resize_mode": Member("InterpolationMode", _INTERPOLATIONS[op.mode]),
        "coordinate_transformation": Member("ResizeCoordinateTransformation", sampling),
    }
    if op.mode == "bicubic":
        attributes["cubic_coeff"] = -0.75  # PyTorch's
    computed = {}
    pairs = list(zip(net.input_shape(), net.node.shape, strict=True))
    factors = [dims.terms(after)[0][1] // dims.terms(before)[0][1] for before, after in pairs]
    if all(before * factor == after for (before, after), factor in zip(pairs, factors, strict=True)):
        attributes["scales"] = tuple(map(float, factors))
    elif -1 in with_unknowns(net.node.shape):
        computed[1] = net.sizes(net.node.shape)
    else:
        attributes["shape"] = net.node.shape
    return net.add("resize", x, set_input=computed, **attributes)


@lower_op.register
def _grid_sample(op: ops.GridSample, net: Recipe, x: Tensor, grid: Tensor) -> Tensor:
    return net.add(
        "grid_sample",
        *(x, grid),
        interpolation_mode=Member("InterpolationMode", _INTERPOLATIONS[op.mode]),
        sample_mode=Member("SampleMode", _OUTSIDE[op.padding]),
        align_corners=op.align_corners,
    )


@lower_op.register
def _pad(op: ops.Pad, net: Recipe, x: Tensor) -> Tensor:
    return net.add("padding_nd", x, op.before, op.after)


@lower_op.register
def _concat(op: ops.Concat, net: Recipe, *inputs: Tensor) -> Tensor:
    return net.add("concatenation", list(inputs), axis=op.axis)


@lower_op.register
def _slice(op: ops.Slice, net: Recipe, x: Tensor) -> Tensor:
    start, size = with_unknowns(op.start), with_unknowns(op.size)
    computed = {1: net.sizes(op.start)} if -1 in start else {}
    computed |= {2: net.sizes(op.size)} if -1 in size else {}
    return net.add("slice", x, tuple(map(abs, start)), tuple(map(abs, size)), op.step, set_input=computed)


@lower_op.register
def _shuffle(op: ops.Shuffle, net: Recipe, x: Tensor, known: Shape | None = None) -> Tensor:
    """`known` is the leading sizes of `x`, if it is not the node's input."""
    if op == ops.Shuffle():  # only another name for its input
        return x
    attributes = {"first_transpose": op.first, "reshape_dims": None, "second_transpose": op.second}
    computed = {}
    if op.reshape is not None:
        before = known or shapes.permuted(net.input_shape(), op.first)
        # 0 copies the input's size, and one -1 takes what is left.
        written = tuple(
            0 if size == -1 and op.reshape[axis : axis + 1] == before[axis : axis + 1] else size
            for axis, size in enumerate(with_unknowns(op.reshape))
        )
        if written.count(-1) > 1:
            computed[1] = net.sizes(op.reshape)
        else:
            attributes["reshape_dims"] = written
    given = {name: value for name, value in attributes.items() if value is not None}
    return net.add("shuffle", x, set_input=computed, **given)
