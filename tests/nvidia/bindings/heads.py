"""Small YOLO heads, and their plugin made as the builder makes it."""

import ctypes

import numpy as np

from trtx.graph import Graph, Parameter, make_node, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.plugins import Format, registered_version, yolo_layer

CLASSES = 5
FLOATS = (Format.FLOAT, Format.HALF, Format.HALF_CHANNELS_LAST, Format.HALF_BLOCKED)
GRIDS = ((12, 20), (6, 10), (3, 5))


def head(kind, batch=2):
    """A graph of one YoloDecode. Most channel counts are no multiple of 8, so that HWC8 pads them."""
    if kind == "anchor":
        table = np.linspace(0.5, 6, 18, dtype=np.float32).reshape(3, 3, 2)
        widths = [3 * (5 + CLASSES)]
    else:
        table = np.arange(16, dtype=np.float32)
        widths = [4 * 16, CLASSES]
    shapes = [(batch, channels, *grid) for channels in widths for grid in GRIDS]
    maps = [make_node(f"map{index}", ops.Input(shape)) for index, shape in enumerate(shapes)]
    decode = make_node(
        "decode", YoloDecode(kind, CLASSES, (8, 16, 32), Parameter("table", table.shape)), maps
    )
    return Graph((*maps, decode), {"boxes": "decode"}, values={"table": table})


def use(graph, layout):
    return yolo_layer.use(graph["decode"].op, graph.values, [node.shape for node in graph.inputs], layout)


def creator():
    from trtx.nvidia.plugins.python_plugin import Creator

    return Creator(yolo_layer.YOLO_LAYER, registered_version(yolo_layer.YOLO_LAYER.version, "python"))


def create(fields, phase="BUILD"):
    """Calling the base class sends the fields through C++, as TensorRT's own call does."""
    import tensorrt as trt

    maker = creator()
    return trt.IPluginCreatorV3One.create_plugin(maker, maker.name, fields, getattr(trt.TensorRTPhase, phase))


def plugin(graph, layout):
    from trtx.nvidia.plugins.fields import field_collection

    fields, _kept = field_collection(use(graph, layout).fields)
    return create(fields)


def handed_over(plugin):
    """The bindings give up a reference to each plugin that they pass to TensorRT, and 10.3 relies on it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))
    return plugin


def described(shape, layout):
    import tensorrt as trt

    description = trt.PluginTensorDesc()
    description.dims = trt.Dims(shape)
    description.type = getattr(trt.DataType, layout.type)
    description.format = getattr(trt.TensorFormat, layout.layout)
    return description


def laid_out(values, layout):
    """As TensorRT hands a map over. NaN shows if the padding is read."""
    batch, channels, height, width = values.shape
    if layout in (Format.HALF_CHANNELS_LAST, Format.HALF_BLOCKED):
        block = 32 if layout == Format.HALF_BLOCKED else channels + -channels % 8
        values = np.pad(values, [(0, 0), (0, -channels % block), (0, 0), (0, 0)], constant_values=np.nan)
        values = values.reshape(batch, -1, block, height, width).transpose(0, 1, 3, 4, 2)
    return np.ascontiguousarray(values, np.float32 if layout == Format.FLOAT else np.float16)
