"""The parser's layers, as a manifest lists them for `trtx inspect`, and those that must stay FP32."""

from __future__ import annotations

from collections.abc import Iterator

from trtx.compiler.onnx.reading import Onnx
from trtx.formats.manifest import LayerInfo
from trtx.nvidia.nvinfer import trt


def listed(network: trt.INetworkDefinition, model: Onnx) -> tuple[LayerInfo, ...]:
    return tuple(_layers(network, model))


def computed_from(network: trt.INetworkDefinition, tensor: str | None) -> list[trt.ILayer]:
    """Returns the layer that makes this tensor, and each layer with a float result that depends on it."""
    reached, found = {tensor}, []
    for layer in map(network.get_layer, range(network.num_layers)):
        read = {x.name for x in map(layer.get_input, range(layer.num_inputs)) if x}
        written = [layer.get_output(index) for index in range(layer.num_outputs)]
        if read & reached or any(x.name == tensor for x in written):
            reached |= {x.name for x in written}
            if written and written[0].dtype == trt.DataType.FLOAT:
                found.append(layer)
    return found


def shape_of(tensor: trt.ITensor) -> tuple[int, ...]:
    try:
        return tuple(tensor.shape)
    except ValueError:  # a rank of -1
        return ()


def _block(node: str) -> str:
    """PyTorch names a node by its module's path: /model.2/cv1/conv/Conv."""
    return node.split("/")[1] if node.startswith("/") and node.count("/") > 1 else node


def _layers(network: trt.INetworkDefinition, model: Onnx) -> Iterator[LayerInfo]:
    nodes, origin = {node.name for node in model.nodes()}, (model.path.name,)
    makers = {}  # by tensor
    for tensor in map(network.get_input, range(network.num_inputs)):
        name = makers[tensor.name] = tensor.name
        shape = shape_of(tensor)
        yield LayerInfo(name=name, kind="input", inputs=(), node=name, shape=shape, block=name, origin=origin)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    reads = [[x.name for x in map(layer.get_input, range(layer.num_inputs)) if x] for layer in layers]
    writes = [[layer.get_output(index) for index in range(layer.num_outputs)] for layer in layers]

    # A layer that the parser adds for its own ends belongs with the node that reads it.
    blocks: list[str] = []
    readers: dict[str, str] = {}
    for layer, read, written in reversed(list(zip(layers, reads, writes, strict=True))):
        later = (readers[x.name] for x in written if x.name in readers and layer.name not in nodes)
        blocks.append(next(later, _block(layer.name)))
        readers |= dict.fromkeys(read, blocks[-1])

    for layer, read, written, block in zip(layers, reads, writes, reversed(blocks), strict=True):
        yield LayerInfo(
            name=layer.name,
            kind=layer.type.name.lower(),
            inputs=tuple(makers[name] for name in read if name in makers),
            node=layer.name,
            shape=shape_of(written[0]) if written else (),
            block=block,
            origin=origin,
        )
        makers |= {tensor.name: layer.name for tensor in written}
