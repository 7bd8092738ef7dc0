"""The graph that netdefs expand to, passes rewrite, TensorRT builds and the reference runs."""

from trtx.graph.dims import BATCH, Dim, Shape, Symbolic
from trtx.graph.network import DataType, Graph, Layer, Node, Origin, make_node
from trtx.graph.ops import Op, Parameter
from trtx.graph.types import ElementType, TensorSpec

__all__ = [
    "BATCH",
    "DataType",
    "Dim",
    "ElementType",
    "Graph",
    "Layer",
    "Node",
    "Op",
    "Origin",
    "Parameter",
    "Shape",
    "Symbolic",
    "TensorSpec",
    "make_node",
]
