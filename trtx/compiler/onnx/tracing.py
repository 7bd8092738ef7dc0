"""Every tensor's shape for given input shapes, worked out node by node.

ONNX's own inference stops at arithmetic on shapes, which exporters write a great deal of. Here it is run.
"""

import logging
import math
from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from trtx.compiler.onnx.reading import SMALL, Onnx, attributes
from trtx.graph import dims

log = logging.getLogger(__name__)


class ShapeTrace:
    def __init__(self, model: Onnx, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._model = model
        self.values: dict[str, np.ndarray] = {}  # of the small tensors that do not depend on the data
        self.types: dict[str, TypeProto] = {
            value.name: helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
            for value in model.inputs
        }
        for tensor in model.graph.initializer:
            self.types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            if math.prod(tensor.dims) <= SMALL:
                self.values[tensor.name] = model.values(tensor)

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None unless every size is known, as none is after an operator that trtx does not know."""
        tensor = self.types.get(name, TypeProto()).tensor_type
        known = tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim)
        return tuple(size.dim_value for size in tensor.shape.dim) if known else None

    def is_index(self, name: str) -> bool:
        tensor = self.types.get(name, TypeProto()).tensor_type
        return tensor.elem_type in (TensorProto.INT32, TensorProto.INT64)

    def step(self, node: NodeProto) -> None:
        given = list(filter(None, node.input))
        if all(name in self.types for name in given):
            try:
                (self._apply_plugin if self._model.is_custom(node) else self._infer)(node, given)
            except Exception as error:  # ONNX raises many kinds. TensorRT's parser is the judge of the node
                log.debug("the shape of %s is not known: %s", node.name, error)

    def _apply_plugin(self, node: NodeProto, given: list[str]) -> None:
        plugin = self._model.plugins[node.op_type]
        shape = plugin.shape([self.shape(name) or () for name in given], plugin.settings(attributes(node)))
        self.types[node.output[0]] = helper.make_tensor_type_proto(
            TensorProto.FLOAT, dims.evaluate(shape, {})
        )

    def _infer(self, node: NodeProto, given: list[str]) -> None:
        model, values = self._model, {name: self.values[name] for name in given if name in self.values}
        self.types |= shape_inference.infer_node_outputs(
            defs.get_schema(node.op_type, model.opsets[""], node.domain),
            node,
            {name: self.types[name] for name in given},
            {name: numpy_helper.from_array(array) for name, array in values.items()},
            opset_imports=list(model.proto.opset_import),
        )
        if (result := self.shape(node.output[0])) is None or math.prod(result) > SMALL:
            return
        if node.op_type == "Shape" and (shape := self.shape(given[0])) is not None:
            values = {given[0]: np.broadcast_to(np.float32(0), shape)}
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            self.values[node.output[0]] = model.values(node.attribute[0].t)
        elif values.keys() == set(given):
            graph = helper.make_graph([node], "", [], [])
            arrays = ReferenceEvaluator(graph, opsets=model.opsets).run(list(node.output), values)
            self.values.update(zip(node.output, map(np.asarray, arrays), strict=True))


def of_model(model: Onnx, shapes: Mapping[str, tuple[int, ...]]) -> ShapeTrace:
    trace = ShapeTrace(model, shapes)
    for node in model.graph.node:
        trace.step(node)
    return trace
