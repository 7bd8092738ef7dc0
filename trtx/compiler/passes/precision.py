"""Which nodes run in FP16."""

from collections.abc import Iterable
from dataclasses import replace

from trtx.graph import Graph, ops
from trtx.graph.yolo import YoloDecode

_EXACT_IN_HALF = 2048  # FP16 holds every whole number up to this


def to_half(graph: Graph, keep_fp32: Iterable[str] = (), half_inputs: bool = False) -> Graph:
    """FP16 for all but box decoding, indices, and the layers that match a glob in `keep_fp32`."""
    kept = {node.name for node in graph.within(keep_fp32)}
    kept |= {node.name for node in graph.nodes if isinstance(node.op, YoloDecode)}
    kept |= _holding_indices(graph)
    for node in graph.inputs:
        # A first layer that is kept in FP32 must not be given rounded pixels.
        if not half_inputs or any(node.name in graph.by_name[name].inputs for name in kept):
            kept.add(node.name)
    items = [node for node in graph.nodes if isinstance(node.op, ops.Item)]
    kept |= {item.inputs[0] for item in items if item.name in kept}
    kept |= {item.name for item in items if item.inputs[0] in kept}
    for node in graph.nodes:
        if node.name in kept:
            kept |= {name for name in node.inputs if isinstance(graph.by_name[name].op, ops.Constant)}
    return replace(
        graph,
        nodes=tuple(node if node.name in kept else replace(node, dtype="float16") for node in graph.nodes),
    )


def _holding_indices(graph: Graph) -> set[str]:
    """Each argmax whose index FP16 could round, and all that is computed from any argmax."""
    indices: set[str] = set()
    kept: set[str] = set()
    for node in graph.nodes:
        if not indices.isdisjoint(node.inputs):
            indices.add(node.name)
            kept.add(node.name)
        elif isinstance(node.op, ops.ArgMax):
            indices.add(node.name)
            length = graph.by_name[node.inputs[0]].shape[node.op.axis]
            if not isinstance(length, int) or length > _EXACT_IN_HALF:
                kept.add(node.name)
    return kept
