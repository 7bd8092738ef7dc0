"""Finds how long TensorRT's own kernels take for each stage, from the profile of an unfused engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from trtx.compiler.fusion.chains import Candidates
from trtx.graph import ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.engines import optimised, profiling
from trtx.nvidia.engines.optimised import Optimised
from trtx.nvidia.engines.plan import Plan

_RUNS = 10
_COPYING = (ops.Concat, ops.Slice, ops.Resize, ops.Shuffle)


def measure(
    candidates: Candidates, plan: Plan, shapes: Mapping[str, tuple[int, ...]], milliseconds: float
) -> dict[str, float]:
    """Returns microseconds by stage. `milliseconds` is the whole engine's time in a CUDA graph."""
    nodes = {layer.name: layer.node for layer in plan.manifest.layers}
    runs = profiling.profile(
        plan, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, _RUNS
    )
    return by_stage(candidates, optimised.timed([], runs, nodes), milliseconds)


def by_stage(candidates: Candidates, layers: Sequence[Optimised], milliseconds: float) -> dict[str, float]:
    """Shares each layer's time among the stages that it serves. Each layer's `blocks` are its graph nodes."""
    owners = _owners(candidates)
    times = dict.fromkeys(owners.values(), 0.0)
    # The profiler adds about the same time to every layer.
    overhead = max(sum(layer.milliseconds or 0 for layer in layers) - milliseconds, 0) / len(layers)
    for layer in layers:
        served = {owners[name] for name in layer.blocks if name in owners}
        taken = layer.milliseconds or 0
        for name in served:
            times[name] += 1000 * max(taken - overhead, 0.3 * taken) / len(served)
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
