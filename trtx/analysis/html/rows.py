"""Turns a graph into rows: one for each block, which opens to one for each of its nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from trtx.analysis.html.stats import LayerStats
from trtx.graph import Graph, Node, Shape, ops


@dataclass(frozen=True)
class PageRow:
    name: str
    kind: str = ""
    shape: Shape = ()
    place: str = ""
    reads: tuple[str, ...] = ()
    stats: LayerStats = field(default_factory=LayerStats)
    children: Sequence[PageRow] = ()


def rows(graph: Graph, stats: Mapping[str, LayerStats]) -> list[PageRow]:
    """Returns the blocks, then a bare row for each name in `stats` that the graph lacks."""
    members: dict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[node.block or node.name].append(node)
    block_of = {node.name: block for block, nodes in members.items() for node in nodes}
    aliases = {**graph.outputs, **{name: layer.node for name, layer in graph.layers.items()}}
    by_node = {node: stats[name] for name, node in aliases.items() if name in stats and name not in members}
    by_node |= stats

    def child(node: Node) -> PageRow:
        found = by_node.get(node.name, LayerStats())
        if node.name in members:  # its block's row has the same name, and shows the rest
            found = LayerStats(error=found.error, failed=found.failed)
        return PageRow(node.name, _kind(node), node.shape, _place(node, 0), node.inputs, found)

    found = []
    for block, nodes in members.items():
        children = [child(node) for node in nodes]
        sources = dict.fromkeys(block_of[name] for node in nodes for name in node.inputs)
        kinds = [row.kind for row in children]
        found.append(
            PageRow(
                block,
                ", ".join(kinds) if len(kinds) < 4 else f"{len(kinds)} nodes",
                nodes[-1].shape,
                _place(nodes[0], -1),
                tuple(source for source in sources if source != block),
                _gathered(stats.get(block, LayerStats()), [row.stats for row in children]),
                [] if [row.name for row in children] == [block] else children,
            )
        )
    known = {*members, *block_of, *aliases}
    return found + [PageRow(name, stats=stats[name]) for name in stats if name not in known]


def _gathered(own: LayerStats, parts: Sequence[LayerStats]) -> LayerStats:
    """Fills in a block's missing stats from its nodes: their total time, and the last one's result."""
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
