"""Time per layer, and its sums by block."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtx.graph import Graph
from trtx.nvidia.engines.optimised import Optimised, Run

UNATTRIBUTED = "(unattributed)"


@dataclass(frozen=True)
class BlockTime:
    name: str
    blocks: tuple[str, ...]  # several where one kernel serves them all, since its time cannot be parted
    layers: int
    milliseconds: float


def by_block(layers: Iterable[Optimised], order: Sequence[str]) -> list[BlockTime]:
    """Sums the layers' times by block. Every timed layer is in exactly one row."""
    groups: dict[tuple[str, tuple[str, ...]], list[float]] = defaultdict(list)
    for layer in layers:
        if layer.milliseconds is not None:
            name = (" ... " if layer.spans else " + ").join(layer.blocks) or UNATTRIBUTED
            groups[name, layer.blocks].append(layer.milliseconds)
    rows = [BlockTime(name, blocks, len(times), sum(times)) for (name, blocks), times in groups.items()]
    return sorted(rows, key=lambda row: [order.index(block) for block in row.blocks] or [len(order)])


def reference_runs(graph: Graph, inputs: Mapping[str, np.ndarray], runs: int) -> list[Run]:
    """Times each node in PyTorch, after one run to warm up."""
    from trtx import reference

    def once() -> Iterator[tuple[str, float]]:
        started = time.perf_counter()
        for node, _ in reference.results(graph, inputs):
            yield node.name, (time.perf_counter() - started) * 1000
            started = time.perf_counter()

    return [list(once()) for _ in range(runs + 1)][1:]
