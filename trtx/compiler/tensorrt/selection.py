"""What the primitives of graph/selection.py become in TensorRT."""

import numpy as np

from trtx.compiler.tensorrt.lowering import _lower
from trtx.compiler.tensorrt.recipe import Member, Recipe, Tensor, Weights
from trtx.graph import dims, selection


@_lower.register
def _threshold(op: selection.Threshold, net: Recipe, x: Tensor) -> Tensor:
    return net.add("activation", x, Member("ActivationType", "THRESHOLDED_RELU"), alpha=op.limit)


@_lower.register
def _sign(op: selection.Sign, net: Recipe, x: Tensor) -> Tensor:
    return net.add("unary", x, Member("UnaryOperation", "SIGN"))


@_lower.register
def _largest(op: selection.Largest, net: Recipe, x: Tensor) -> Tensor:
    return net.add("topk", x, Member("TopKOperation", "MAX"), op.count, 1 << 1)


@_lower.register
def _top_rows(op: selection.TopRows, net: Recipe, rows: Tensor, keys: Tensor) -> Tensor:
    positions = Tensor(_largest(selection.Largest(op.count), net, keys).step, 1)
    # A gather of elements takes a position for each column, which adding zeros gives by broadcasting.
    shape = (1, 1, dims.fixed(net.node.shape[2], "a row's length"))
    zeros = net.add_untyped("constant", shape, Weights("0", np.zeros(shape), "int32"))
    spread = net.add_untyped("elementwise", positions, zeros, Member("ElementWiseOperation", "SUM"))
    return net.add("gather_v2", rows, spread, Member("GatherMode", "ELEMENT"), axis=1)
