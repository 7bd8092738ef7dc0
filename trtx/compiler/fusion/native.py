"""Finds how long TensorRT's own kernels take for each stage or block, from an unfused engine's profile."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trtx.compiler.fusion.chains import Candidates
from trtx.graph import Graph, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.engines import optimised, profiling
from trtx.nvidia.engines.plan import Plan

_RUNS = 10
_COPYING = (ops.Concat, ops.Slice, ops.Resize, ops.Shuffle)


class Timed(NamedTuple):
    nodes: tuple[str, ...]  # of the graph, which one kernel computes
    microseconds: float


def profile(plan: Plan, shapes: Mapping[str, tuple[int, ...]], milliseconds: float) -> list[Timed]:
    """Times each of TensorRT's layers. `milliseconds` is the whole engine's time in a CUDA graph."""
    nodes = {layer.name: layer.node for layer in plan.manifest.layers}
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    layers = optimised.timed([], profiling.profile(plan, zeros, _RUNS), nodes)
    timed = [Timed(layer.blocks, 1000 * (layer.milliseconds or 0)) for layer in layers]
    return without_overhead(timed, 1000 * milliseconds)


def without_overhead(layers: Sequence[Timed], total: float) -> list[Timed]:
    """Takes off what the profiler adds, which is about the same for every layer."""
    overhead = max(sum(layer.microseconds for layer in layers) - total, 0) / len(layers)
    return [Timed(nodes, max(taken - overhead, 0.3 * taken)) for nodes, taken in layers]


def by_stage(candidates: Candidates, layers: Iterable[Timed]) -> dict[str, float]:
    return _shared(layers, _owners(candidates))


def by_block(graph: Graph, layers: Iterable[Timed]) -> dict[str, float]:
    return _shared(layers, {node.name: node.block for node in graph.nodes})


def _shared(layers: Iterable[Timed], owners: Mapping[str, str]) -> dict[str, float]:
    """Shares each layer's time equally among the owners of its nodes."""
    times = dict.fromkeys(owners.values(), 0.0)
    for nodes, microseconds in layers:
        served = {owners[name] for name in nodes if name in owners}
        for owner in served:
            times[owner] += microseconds / len(served)
    return times


def _owners(candidates: Candidates) -> dict[str, str]:
    """Maps each node to its stage. A copy goes to its first reader, since fusing that one saves it."""
    owners = {node.name: stage.name for stage in candidates.stages.values() for node in stage.nodes}
    for node in reversed(candidates.graph.nodes):
        if isinstance(node.op, YoloDecode):
            owners[node.name] = node.name
        for name in node.inputs if node.name in owners else ():
            if isinstance(candidates.graph.by_name[name].op, _COPYING):
                owners[name] = owners[node.name]
    return owners
