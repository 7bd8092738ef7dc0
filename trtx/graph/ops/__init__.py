"""The primitives, at TensorRT's own granularity: each one's settings, shape rule and type rule.

Shapes include the batch, images are [batch, channels, height, width], and axes are never negative.
"""

from trtx.graph.ops.arithmetic import (
    Activation,
    ActivationKind,
    Elementwise,
    ElementwiseKind,
    MatMul,
    Reduce,
    ReduceKind,
    Softmax,
)
from trtx.graph.ops.base import Constant, Input, Item, Op, Pair, Parameter, Values, folded
from trtx.graph.ops.indexing import Cast, Compare, CompareKind, Gather, Logical, LogicalKind, TopK, Where
from trtx.graph.ops.layers import (
    Conv,
    Deconv,
    GridSample,
    GroupNorm,
    LayerNorm,
    Linear,
    Pad,
    Pool,
    Resize,
    Scale,
)
from trtx.graph.ops.layout import Concat, Shuffle, Slice
from trtx.graph.ops.quantization import Quantize, quantized_weight, usable_scales

__all__ = [
    "Activation",
    "ActivationKind",
    "Cast",
    "Compare",
    "CompareKind",
    "Concat",
    "Constant",
    "Conv",
    "Deconv",
    "Elementwise",
    "ElementwiseKind",
    "Gather",
    "GridSample",
    "GroupNorm",
    "Input",
    "Item",
    "LayerNorm",
    "Linear",
    "Logical",
    "LogicalKind",
    "MatMul",
    "Op",
    "Pad",
    "Pair",
    "Parameter",
    "Pool",
    "Quantize",
    "Reduce",
    "ReduceKind",
    "Resize",
    "Scale",
    "Shuffle",
    "Slice",
    "Softmax",
    "TopK",
    "Values",
    "Where",
    "folded",
    "quantized_weight",
    "usable_scales",
]
