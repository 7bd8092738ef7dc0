"""Finds the norms that an export writes in pieces, whose squares overflow FP16 from 256.

PyTorch exports every LayerNorm so before opset 17.
"""

import logging
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from trtx.compiler.onnx.reading import Onnx, attributes

log = logging.getLogger(__name__)


def fuse_layer_norms(model: Onnx) -> None:
    """Makes each LayerNorm of the last axis one LayerNormalization, which TensorRT computes in FP32.

    The model keeps its opset, since TensorRT's parser takes that operator in any.
    """
    sources, pieces = _Sources(model), set[str]()
    for node in model.graph.node:
        try:
            norm = sources.layer_norm(node)
        except _MismatchError:
            continue
        pieces.update(piece.name for piece in norm.pieces)
        node.op_type, node.input[:] = "LayerNormalization", norm.inputs
        node.attribute.append(helper.make_attribute("epsilon", norm.epsilon))
    read = {output.name for graph in model.graphs() for output in graph.output}
    read.update(name for node in model.nodes() if node.name not in pieces for name in node.input)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.name in pieces and read.isdisjoint(node.output):
            del model.graph.node[index]
        else:
            read.update(node.input)


def warn_of_norms_in_pieces(model: Onnx) -> None:
    sources = _Sources(model)
    found = [node.name for node in model.graph.node if sources.sums_squares(node)]
    if found:
        log.warning(
            "%s sums squares, which overflow FP16 from 256, and the results may then be wrong; compare "
            "them with those of --precision fp32, or build from the checkpoint, whose norms stay in FP32",
            found[0] if len(found) == 1 else f"each of {len(found)} nodes, such as {found[0]},",
        )


class _MismatchError(Exception):
    """The nodes are not the pattern that was looked for."""


class _LayerNorm(NamedTuple):
    inputs: list[str]  # x, the scale and the bias
    epsilon: float
    pieces: list[NodeProto]


class _Sources:
    """Reads the main graph backwards, from a tensor to the node or constant that gives it."""

    def __init__(self, model: Onnx) -> None:
        self._model = model
        self._nodes = {name: node for node in model.graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and isinstance(value := attributes(node).get("value"), TensorProto):
                self._constants[node.output[0]] = value
            elif node.op_type == "Identity" and node.input[0] in self._constants:  # how PyTorch shares one
                self._constants[node.output[0]] = self._constants[node.input[0]]

    def layer_norm(self, last: NodeProto) -> _LayerNorm:
        """Matches (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon) * scale + bias, from its end."""
        _require(last.op_type == "Add")
        product, bias = self._with_constant(last, "Mul")
        quotient, scale = self._with_constant(product, "Div")
        centred, root = self._node(quotient.input[0], "Sub"), self._node(quotient.input[1], "Sqrt")
        padded, mean = self._node(root.input[0], "Add"), self._node(centred.input[1], "ReduceMean")
        variance, epsilon = self._with_constant(padded, "ReduceMean")
        square = self._node(variance.input[0], "Pow", "Mul")
        _require(self._is_square(square) and square.input[0] == centred.output[0])
        _require(mean.input[0] == centred.input[0] and all(map(self._keeps_last_axis, (mean, variance))))
        shape = self._values(scale).shape
        _require(len(shape) == 1 and shape[0] > 1 and self._values(bias).shape == shape)
        _require(self._values(epsilon).size == 1)
        pieces = [mean, centred, square, variance, padded, root, quotient, product]
        return _LayerNorm([mean.input[0], scale, bias], float(self._values(epsilon).item()), pieces)

    def sums_squares(self, node: NodeProto) -> bool:
        is_sum = node.op_type in ("ReduceMean", "ReduceSum")
        return is_sum and node.input[0] in self._nodes and self._is_square(self._nodes[node.input[0]])

    def _is_square(self, node: NodeProto) -> bool:
        if node.op_type == "Pow" and node.input[1] in self._constants:
            return bool((self._values(node.input[1]) == 2).all())
        return node.op_type == "Mul" and node.input[0] == node.input[1]

    def _keeps_last_axis(self, mean: NodeProto) -> bool:
        """Tells whether a mean is over the last axis, and keeps it. From opset 18 the axes are an input."""
        settings = attributes(mean)
        axes = self._values(mean.input[1]) if mean.input[1:] else settings.get("axes", ())
        return np.ravel(axes).tolist() == [-1] and settings.get("keepdims", 1) == 1

    def _node(self, tensor: str, *kinds: str) -> NodeProto:
        _require(tensor in self._nodes and self._nodes[tensor].op_type in kinds)
        return self._nodes[tensor]

    def _with_constant(self, node: NodeProto, kind: str) -> tuple[NodeProto, str]:
        """Returns the node of this kind and the constant that a sum or product reads, in either order."""
        computed, constant = sorted(node.input, key=self._constants.__contains__)
        return self._node(computed, kind), constant

    def _values(self, tensor: str) -> np.ndarray:
        _require(tensor in self._constants)
        return self._model.values(self._constants[tensor])


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError
