"""Walks a graph and lists TensorRT's calls for it. primitives.py and plugin_calls.py have each op's."""

from collections.abc import Collection

from trtx.compiler.tensorrt.plugin_calls import head_input_type
from trtx.compiler.tensorrt.primitives import lower_op
from trtx.compiler.tensorrt.recipe import Output, Recipe, Tensor
from trtx.graph import DataType, Graph, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.nvinfer import Version
from trtx.nvidia.plugins import BuiltInCall


def lower(
    graph: Graph,
    version: Version,
    *,
    channels_last: bool = False,
    pin_half: bool = False,
    taps: Collection[str] = (),
) -> Recipe:
    """Lists the calls that build the graph. Float outputs are FP32, but `taps` keep their precision."""
    graph = graph.pruned()
    net = Recipe(graph, version, channels_last, pin_half)
    results: dict[str, tuple[Tensor, ...]] = {}
    for node in graph.nodes:
        net.node = node
        # The plugin reads FP16 itself, though it computes in FP32.
        dtype: DataType = head_input_type(net) if isinstance(node.op, YoloDecode) else node.float_type
        if isinstance(node.op, ops.Item):
            net.tensors[node.name] = results[node.inputs[0]][node.op.index]
            continue
        if isinstance(node.op, BuiltInCall):  # its layer states each input's type
            inputs = [net.tensors[name] for name in node.inputs]
        else:
            inputs = [net.read(name, dtype) for name in node.inputs]
        lowered = lower_op(node.op, net, *inputs)
        results[node.name] = lowered if isinstance(lowered, tuple) else (lowered,)
        result = net.tensors[node.name] = results[node.name][0]
        if result.step.node is node:
            result.step.name = node.name
    readers = (node for node in graph.nodes if not isinstance(node.op, ops.Item))
    taken = {net.tensors[name] for node in readers for name in node.inputs}
    for name, source in graph.outputs.items():
        node = net.node = graph.by_name[source]
        dtype = node.data_type if name in taps or node.type != "float" else "float32"
        tensor = net.read(source, dtype)
        # An output needs a tensor of its own, or its type and layout would be forced on other readers.
        if tensor in taken or isinstance(node.op, ops.Input | ops.Constant):
            tensor = net.add("identity", tensor)
        taken.add(tensor)
        net.outputs.append(Output(name, tensor, dtype))
    return net
