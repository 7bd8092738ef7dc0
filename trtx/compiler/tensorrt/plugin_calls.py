"""What a call to a built-in plugin, a user's plugin or an existing library's becomes in TensorRT."""

import numpy as np

from trtx.compiler.tensorrt.primitives import lower_op
from trtx.compiler.tensorrt.recipe import TYPES, Recipe, Tensor
from trtx.graph import DataType
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.plugins import BuiltInCall, Format, LayerSpec, LibraryCall, PluginCall, Use, yolo_layer


def head_input_type(net: Recipe) -> DataType:
    """Returns the precision in which the YOLO plugin reads the current node's maps."""
    half = all(net.graph.by_name[name].float_type == "float16" for name in net.node.inputs)
    return "float16" if half else "float32"


@lower_op.register
def _yolo_decode(op: YoloDecode, net: Recipe, *maps: Tensor) -> Tensor:
    if head_input_type(net) != "float16":
        layout = Format.FLOAT
    elif not net.channels_last:
        layout = Format.HALF
    elif all(tensor.step.node.dtype == "int8" for tensor in maps):
        layout = Format.HALF_BLOCKED
    else:
        layout = Format.HALF_CHANNELS_LAST
    sizes = [net.input_shape(index) for index in range(len(maps))]
    return net.add_untyped("plugin", list(maps), yolo_layer.use(op, net.graph.values, sizes, layout))


@lower_op.register
def _built_in_call(op: BuiltInCall, net: Recipe, *inputs: Tensor) -> tuple[Tensor, ...]:
    node, shapes = net.node, [net.input_shape(index) for index in range(len(inputs))]
    use = op.use(shapes, net.graph.values, node.float_type == "float16")
    spec = LayerSpec.from_fields(use.fields)
    stated = [spec.format(index, len(inputs)).dtype for index in range(len(inputs) + len(spec.outputs))]
    types = [*(net.graph.by_name[name].type for name in node.inputs), *(x.type for x in node.results)]
    if types != ["float" if dtype.startswith("float") else dtype for dtype in stated]:
        raise ValueError(f"{node.name}'s inputs and results are {types}, but its layer states {stated}")

    def cast(x: Tensor, source: str, target: str) -> Tensor:
        """Changes a float's precision, which a builder that is not strongly typed does itself."""
        needed = net.version.strongly_typed and {source, target} == {"float16", "float32"}
        return net.add_untyped("cast", x, TYPES[target]) if needed else x

    sources = (net.graph.by_name[name].float_type for name in node.inputs)
    given = list(map(cast, inputs, sources, stated))
    step = net.add_untyped("plugin", given, use).step
    return tuple(
        cast(Tensor(step, index), dtype, node.float_type) for index, dtype in enumerate(stated[len(inputs) :])
    )


@lower_op.register
def _plugin_call(op: PluginCall, net: Recipe, *inputs: Tensor) -> Tensor:
    layout = Format.HALF if net.node.float_type == "float16" else Format.FLOAT
    shapes = [net.input_shape(index) for index in range(len(inputs))]
    use = Use(op.plugin.definition, op.plugin.fields(shapes, dict(op.settings), layout), op.settings)
    return _narrowed(net, net.add_untyped("plugin", list(inputs), use))


@lower_op.register
def _library_call(op: LibraryCall, net: Recipe, *inputs: Tensor) -> Tensor:
    if net.dtype == "float16":  # nothing says that it takes FP16, and a strongly typed builder does not ask
        inputs = tuple(net.add_untyped("cast", x, TYPES["float32"]) for x in inputs)
    fields = {
        name: np.array([*value.encode(), 0], np.uint8)
        if isinstance(value, str)
        else np.array(value, kind, ndmin=1)
        for name, kind, value in op.settings
    }
    use = Use(op.library, fields, tuple((name, value) for name, _, value in op.settings))
    return _narrowed(net, net.add("plugin", list(inputs), use))


def _narrowed(net: Recipe, result: Tensor) -> Tensor:
    """A plugin's FP32 result, in the type that the node's readers expect."""
    return net.add_untyped("cast", result, TYPES["float16"]) if net.dtype == "float16" else result
