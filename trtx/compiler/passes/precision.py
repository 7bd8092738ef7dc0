"""Chooses which nodes run in FP16."""

from collections.abc import Iterable
from dataclasses import replace

from trtx.compiler.passes.fp32_rules import needing_fp32
from trtx.graph import Graph, Node, ops
from trtx.graph.yolo import YoloDecode

# FP16 would not speed these up, and rounding their inputs would change which values they choose.
_SELECTING = (ops.TopK, ops.Gather, ops.Where, ops.Compare, ops.Cast)


def to_half(graph: Graph, keep_fp32: Iterable[str] = (), half_inputs: bool = False) -> Graph:
    """Sets every node to FP16, but for box decoding, indices, and what the rules or `keep_fp32` keep."""
    kept = {node.name for node in graph.within(keep_fp32)}
    kept |= {node.name for node in graph.nodes if isinstance(node.op, YoloDecode)}
    kept |= _computed_from_integers(graph) | needing_fp32(graph)
    kept |= {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Item) and node.name in kept}
    for node in graph.nodes:
        if _reads_fp32_unrounded(node, [graph.by_name[name] for name in node.inputs], kept):
            kept.add(node.name)
    for node in graph.inputs:
        # A first layer that is kept in FP32 must not be given rounded pixels.
        if not half_inputs or any(node.name in graph.by_name[name].inputs for name in kept):
            kept.add(node.name)
    for node in graph.nodes:
        if node.name in kept:
            kept |= {name for name in node.inputs if isinstance(graph.by_name[name].op, ops.Constant)}
    return replace(
        graph,
        nodes=tuple(node if node.name in kept else replace(node, dtype="float16") for node in graph.nodes),
    )


def _reads_fp32_unrounded(node: Node, sources: list[Node], kept: set[str]) -> bool:
    """Tells whether a node takes its precision from its inputs, and one of them is FP32."""
    if isinstance(node.op, ops.Item):
        return sources[0].name in kept
    return isinstance(node.op, _SELECTING) and any(
        x.type == "float" and (x.name in kept or isinstance(x.op, ops.Input)) for x in sources
    )


def _computed_from_integers(graph: Graph) -> set[str]:
    """Finds the floats cast from int32, and those computed from them. FP16 rounds integers above 2,048."""
    found: set[str] = set()
    for node in graph.nodes:
        widened = isinstance(node.op, ops.Cast) and graph.by_name[node.inputs[0]].type == "int32"
        if node.type == "float" and (widened or not found.isdisjoint(node.inputs)):
            found.add(node.name)
    return found
