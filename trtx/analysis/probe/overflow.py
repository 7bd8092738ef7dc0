"""Finds which layers must stay in FP32 for nothing to overflow FP16."""

import re
from dataclasses import replace

from trtx import reference
from trtx.analysis.difference import peak
from trtx.analysis.probe.baseline import Baseline, Row, is_computed, node_named
from trtx.analysis.probe.engines import HALF_MAX, cut
from trtx.compiler.backend import Backend
from trtx.compiler.model import Model
from trtx.compiler.optimising import Options, run_passes
from trtx.graph import Graph, Node, ops

_SAFE = HALF_MAX / 2  # leaves room for other inputs


def is_overflow(baseline: Baseline, wrong: Row) -> bool:
    """Tells whether FP16's range explains a failure. Some kernels saturate, so it may be finite."""
    if not peak(baseline.values[wrong.node.name]) < float("inf"):
        return False  # FP32 fails as well
    before = cut(baseline.graph, [wrong.node.name]).nodes
    return bool(wrong.difference.problem) or any(
        _peak_of(baseline, node) > HALF_MAX for node in before if node.block == wrong.node.block
    )


def advise_keep_fp32(
    baseline: Baseline, model: Model, wrong: Row, tolerance: float
) -> tuple[str, ...] | None:
    """Extends the config's `keep_fp32` until a simulation passes: by layers, or else by whole blocks."""
    graph, options = baseline.graph, Options.of(model, Backend(), "fp16")
    nodes = [node for node in graph.nodes if node is wrong.node or _peak_of(baseline, node) > _SAFE]
    blocks = {node.block for node in nodes}
    kept = {node.name for node in graph.within(model.config.settings.keep_fp32)}
    for chosen in (nodes, [node for node in graph.nodes if node.block in blocks]):
        names = _shortened(
            graph, [node.name for node in chosen if is_computed(node) and node.name not in kept]
        )
        setting = tuple(dict.fromkeys([*model.config.settings.keep_fp32, *names]))
        simulated = run_passes(graph, replace(options, keep_fp32=setting))
        checked = {node.name: node for node in (*baseline.boundaries().values(), wrong.node)}
        if not any(
            baseline.row(node.name, checked[node.name], value.numpy(), tolerance).failed
            for node, value in reference.results(simulated, baseline.inputs, rankings=baseline.rankings)
            if node.name in checked
        ):
            return setting
    return None


def _peak_of(baseline: Baseline, node: Node) -> float:
    """Returns the largest magnitude among a layer's weights, and its float inputs and result."""
    values = baseline.graph.values
    weights = (
        node.op.coefficients(values)
        if isinstance(node.op, ops.Scale)
        else tuple(values[parameter.name] for parameter in node.op.parameters)
    )
    floats = [name for name in (node.name, *node.inputs) if baseline.graph.by_name[name].type == "float"]
    return max(map(peak, [*weights, *(baseline.values[name] for name in floats)]), default=0.0)


def _shortened(graph: Graph, names: list[str]) -> list[str]:
    """Puts a block's name in place of its layers', wherever all of them are there."""
    chosen = set(names)

    def outermost(name: str) -> str:
        for mark in re.finditer("[./]", name):
            block = name[: mark.start()]
            if node_named(graph, block) and all(
                node.name in chosen for node in graph.within([block]) if is_computed(node)
            ):
                return block
        return name

    return list(dict.fromkeys(map(outermost, names)))
