"""Reports as HTML pages."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtx.analysis import html
from trtx.analysis.html import LayerStats
from trtx.analysis.inspect import configs, text
from trtx.analysis.inspect.engines import EngineReport
from trtx.compiler.model import Model
from trtx.errors import Place
from trtx.formats.manifest import LayerInfo
from trtx.graph import BATCH, Graph, Node, Op


@dataclass(frozen=True)
class Recorded(Op):
    """A node of which a manifest keeps only the kinds of its layers."""

    kind: str


def config_page(path: Path, report: configs.ConfigReport, model: Model) -> None:
    def counted(parameters: int, flops: int) -> dict[str, str]:
        figures = {"parameters": f"{parameters:,}", "MFLOPs": f"{flops / 1e6:,.1f}"}
        return {caption: value for caption, value in figures.items() if value not in ("0", "0.0")}

    stats = {
        node.name: LayerStats(counted(configs.parameters(node), configs.flops(model, node)))
        for node in model.graph.nodes
    }
    for block in report.blocks:
        layers = {"TensorRT layers": str(len(block.tensorrt))}
        stats[block.name] = LayerStats(counted(block.parameters, block.flops) | layers)
    html.write(path, report.model, model.graph, stats, text.config_heading(report))


def engine_page(path: Path, report: EngineReport) -> None:
    given = report.manifest.layers
    node_of = {layer.name: layer.node for layer in given}
    figures: dict[str, dict[str, str]] = defaultdict(dict)
    times: dict[str, float] = defaultdict(float)
    for layer in report.optimised or ():
        nodes = list(dict.fromkeys(node_of[name] for name in layer.fuses if name in node_of))
        for node in nodes[1:]:
            figures[node] = {"fused with": nodes[0]}
        if nodes:
            figures[nodes[0]] |= {"runs as": f"{layer.kind} {layer.precision}"}
            if layer.milliseconds is not None and len(layer.blocks) == 1:
                times[nodes[0]] += layer.milliseconds
    for block, count in Counter(layer.block for layer in given if report.manifest.tensorrt).items():
        kept = [layer for layer in report.optimised or () if block in layer.blocks]
        figures[block] = {"layers given": str(count)}
        if kept:
            figures[block] |= {
                "optimised": str(len(kept)),
                "precision": text.tally(k.precision for k in kept),
            }
    # A kernel that serves several blocks is charged to none of them: it has a row of its own.
    times |= {row.name: row.milliseconds for row in (report.profile.blocks if report.profile else ())}
    stats = {
        name: LayerStats(figures.get(name, {}), milliseconds=times.get(name)) for name in [*figures, *times]
    }
    notes = [*text.engine_heading(report), *text.profile_heading(report), *report.notes]
    html.write(path, report.manifest.model, _graph(given), stats, notes)


def _graph(layers: Sequence[LayerInfo]) -> Graph:
    node_of = {layer.name: layer.node for layer in layers}
    members = defaultdict(list)
    for layer in layers:
        members[layer.node].append(layer)
    # Sizes and casts are made once, by the first node that needs them. They are no edge from that node.
    carried: dict[str, tuple[str, ...]] = {}
    for layer in layers:
        read = tuple(origin for source in layer.inputs for origin in carried.get(source, (source,)))
        if layer.kind == "shape":
            carried[layer.name] = ()
        elif layer.name != layer.node and (layer.kind == "cast" or not read):
            carried[layer.name] = read
    nodes = []
    for name, parts in members.items():
        taken = (source for part in parts if part.kind != "shape" for source in part.inputs)
        sources = dict.fromkeys(
            node_of.get(x, name) for source in taken for x in carried.get(source, (source,))
        )
        nodes.append(
            Node(
                name,
                Recorded(" + ".join(dict.fromkeys(part.kind.removesuffix("_nd").lower() for part in parts))),
                tuple(source for source in sources if source != name),
                tuple(BATCH if (axis, size) == (0, -1) else size for axis, size in enumerate(parts[0].shape)),
                tuple(map(Place, parts[0].origin)),
                parts[0].block,
            )
        )
    return Graph(tuple(nodes), {})
