"""The functions that make or read int32 and bool tensors: casts, comparisons and choosing by index."""

from typing import Any

from trtx.errors import TrtxError
from trtx.graph import ElementType, Node, ops
from trtx.netdef.arguments import Count, Operand, function
from trtx.netdef.draft import Site
from trtx.netdef.functions import equal_ranks
from trtx.netdef.layout import axis_of

MAX_TOP_K = 3840  # TensorRT's limit


@function("cast")
def cast(site: Site, x: Node, *, to: ElementType) -> Node:
    return x if x.type == to else site.add("cast", ops.Cast(to), x)


@function("topk")
def topk(site: Site, x: Node, *, k: Count, axis: int = 1, largest: bool = True) -> list[Node]:
    if k > MAX_TOP_K:
        raise TrtxError(f"k={k:,} passes TensorRT's limit of {MAX_TOP_K:,}", "lower k")
    return site.add_several("topk", ops.TopK(k, axis_of(x.shape, axis), largest), x)


@function("argmax")
def argmax(site: Site, x: Node, *, axis: int = 1, to: ElementType = "float") -> Node:
    _, indices = site.add_several("argmax/topk", ops.TopK(1, axis_of(x.shape, axis)), x)
    return indices if to == "int32" else site.add("argmax", ops.Cast(to), indices)


@function("gather")
def gather(site: Site, x: Node, indices: Node, *, axis: int = 1) -> Node:
    return site.add("gather", ops.Gather(axis_of(x.shape, axis)), x, indices)


@function("where")
def where(site: Site, condition: Node, a: Operand, b: Operand) -> Node:
    return site.add("where", ops.Where(), *equal_ranks(site, condition, a, b))


def compare(site: Site, kind: ops.CompareKind, a: Any, b: Any) -> Node:
    return site.add(kind, ops.Compare(kind), *equal_ranks(site, a, b))


def logical(site: Site, kind: ops.LogicalKind, *operands: Any) -> Node:
    return site.add(kind, ops.Logical(kind), *equal_ranks(site, *operands))


def is_mask(value: object) -> bool:
    return isinstance(value, Node) and value.type == "bool"
