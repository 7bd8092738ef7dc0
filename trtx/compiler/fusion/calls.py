"""What all fused kernels share: the part of a graph that they compute, and how they take its place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from trtx.graph import Graph, Node, make_node, ops
from trtx.graph.types import TensorSpec
from trtx.nvidia.plugins import BuiltInCall


class Subgraph:
    """The nodes that one plugin layer computes, what they read, and those of them that it gives."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @property
    def nodes(self) -> list[Node]:
        raise NotImplementedError

    @property
    def layer_name(self) -> str:
        return f"{self.outputs[-1].name}#fused"

    @property
    def blocks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.block for node in self.nodes))


@dataclass(frozen=True, eq=False)
class FusedCall(BuiltInCall):
    group: Subgraph = field(repr=False)

    def results(self, *inputs: TensorSpec) -> tuple[TensorSpec, ...]:
        return tuple(node.results[0] for node in self.group.outputs)


def fuse(graph: Graph, kernels: Iterable[FusedCall]) -> Graph:
    """Has these kernels give the results that other layers read. The nodes within them stay, to be probed."""
    nodes = dict(graph.by_name)
    for kernel in kernels:
        group, last = kernel.group, kernel.group.outputs[-1]
        call = make_node(group.layer_name, kernel, group.inputs, last.origin, last.block)
        # A node's results share one precision, so it must be the widest of them.
        wide = any(node.data_type == "float32" for node in group.outputs)
        call = nodes[call.name] = replace(call, dtype="float32" if wide else "float16")
        for index, node in enumerate(group.outputs):
            nodes[node.name] = replace(node, op=ops.Item(index), inputs=(call.name,), dtype=call.dtype)
    return replace(graph, nodes=_in_order(nodes))


def producer(graph: Graph, name: str) -> FusedCall | None:
    """Returns the kernel that gives a node's result, or the tensor that the node takes a slice of."""
    node = graph.by_name[name]
    while isinstance(node.op, ops.Item | ops.Slice | ops.Shuffle):
        node = graph.by_name[node.inputs[0]]
    return node.op if isinstance(node.op, FusedCall) else None


def _in_order(nodes: Mapping[str, Node]) -> tuple[Node, ...]:
    """Puts each node after its inputs, and otherwise keeps the order."""
    placed: dict[str, Node] = {}
    waiting = list(nodes)[::-1]
    while waiting:
        node = nodes[waiting[-1]]
        if missing := [name for name in node.inputs if name not in placed]:
            waiting += reversed(missing)
        else:
            placed.setdefault(waiting.pop(), node)
    return tuple(placed.values())
