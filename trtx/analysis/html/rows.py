"""Turns a graph into rows: one for each block, which opens to one for each of its nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from trtx.analysis.html.facts import LayerFacts
from trtx.graph import Graph, Node, Shape, ops


@dataclass(frozen=True)
class Row:
    name: str
    kind: str = ""
    shape: Shape = ()
    place: str = ""
    reads: tuple[str, ...] = ()
    facts: LayerFacts = field(default_factory=LayerFacts)
    children: Sequence[Row] = ()


def rows(graph: Graph, facts: Mapping[str, LayerFacts]) -> list[Row]:
    """Returns the blocks, then a bare row for each name in `facts` that the graph lacks."""
    members: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[node.block or node.name].append(node)
    block_of = {node.name: block for block, nodes in members.items() for node in nodes}
    aliases = {**graph.outputs, **{name: layer.node for name, layer in graph.layers.items()}}
    by_node = {node: facts[name] for name, node in aliases.items() if name in facts and name not in members}
    by_node |= facts

    def child(node: Node) -> Row:
        found = by_node.get(node.name, LayerFacts())
        if node.name in members:  # its block's row has the same name, and shows the rest
            found = LayerFacts(error=found.error, failed=found.failed)
        return Row(node.name, _kind(node), node.shape, _place(node, 0), node.inputs, found)

    found = []
    for block, nodes in members.items():
        children = [child(node) for node in nodes]
        sources = dict.fromkeys(block_of[name] for node in nodes for name in node.inputs)
        kinds = [row.kind for row in children]
        found.append(
            Row(
                block,
                ", ".join(kinds) if len(kinds) < 4 else f"{len(kinds)} nodes",
                nodes[-1].shape,
                _place(nodes[0], -1),
                tuple(source for source in sources if source != block),
                _gathered(facts.get(block, LayerFacts()), [row.facts for row in children]),
                [] if [row.name for row in children] == [block] else children,
            )
        )
    known = {*members, *block_of, *aliases}
    return found + [Row(name, facts=facts[name]) for name in facts if name not in known]


def _gathered(own: LayerFacts, parts: Sequence[LayerFacts]) -> LayerFacts:
    """Fills in a block's missing facts from its nodes: their total time, and the last one's result."""
    times = [part.milliseconds for part in parts if part.milliseconds is not None]
    return replace(
        own,
        error=parts[-1].error if own.error is None else own.error,
        milliseconds=sum(times) if own.milliseconds is None and times else own.milliseconds,
        failed=own.failed or any(part.failed for part in parts),
        picture=own.picture or parts[-1].picture,
    )


def _kind(node: Node) -> str:
    name = re.sub(r"(?<=.)([A-Z])", r" \1", type(node.op).__name__).lower()
    match node.op:
        case ops.Conv(weight=weight, stride=(stride, _)):
            return f"conv {weight.shape[2]}x{weight.shape[3]}" + (f"/{stride}" if stride > 1 else "")
        case ops.Pool(kind=kind) | ops.Reduce(kind=kind):
            return f"{kind} {name}"
    return getattr(node.op, "kind", name)


def _place(node: Node, depth: int) -> str:
    return PurePath(str(node.origin[depth])).name if node.origin else ""
