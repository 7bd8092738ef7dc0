"""Compares the passes, and the engine, with the reference.

A tap is an extra output. It blocks fusion, and each set of taps costs a build, so there are at most three:
the block boundaries, the inside of the first wrong block, and the engine with no taps.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtx import reference
from trtx.analysis.difference import peak
from trtx.analysis.probe.baseline import Baseline, Row, is_computed
from trtx.analysis.probe.report import Comparison
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.fusion.building import as_last_built
from trtx.compiler.fusion.layer import producer
from trtx.compiler.model import Model
from trtx.compiler.optimising import Options, optimise, run_passes
from trtx.compiler.passes import without_rounding
from trtx.formats.manifest import Engine
from trtx.graph import Graph, Node, ops
from trtx.runtime import predictor

log = logging.getLogger(__name__)

HALF_MAX = float(np.finfo(np.float16).max)


def with_settings(model: Model, **changes: Any) -> Model:
    settings = model.config.settings.model_copy(update=changes)
    return replace(model, config=replace(model.config, settings=settings))


def cut(graph: Graph, nodes: Collection[str]) -> Graph:
    """Returns the graph that ends in these nodes."""
    return replace(graph, outputs={name: name for name in nodes}).pruned()


def build(model: Model, optimised: Graph, backend: Backend, taps: Collection[str] = ()) -> Engine:
    """Builds an engine whose outputs are the nodes in `taps`, or with none, the netdef's own."""
    quick = with_settings(replace(model, task=None), opt_level=model.config.settings.opt_level or 0)
    return make_engine(quick, cut(optimised, taps) if taps else optimised, backend, taps)


def run(engine: Engine, backend: Backend, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return predictor.load(engine, device=backend.device).infer(inputs)


def compare_passes(baseline: Baseline, model: Model, backend: Backend, tolerance: float) -> Comparison:
    """Compares each layer before and after the passes, in FP32 so that rounding hides nothing.

    They are the passes that TensorRT would get, even on the CPU. INT8 is given no scales, because biases
    that were corrected for rounding would be wrong without it.
    """
    options = Options.of(model, backend, model.config.settings.precision or "fp16")
    graph = without_rounding(run_passes(model.graph, replace(options, tensorrt=True)))
    rows = [
        baseline.row(node.name, baseline.graph.by_name[node.name], value.numpy(), tolerance)
        for node, value in reference.results(graph, baseline.inputs)
        if node.name in baseline.values and not isinstance(node.op, ops.Input)
    ]
    title = "the graph after the passes against the graph before them"
    return Comparison("passes", title, sorted(rows, key=baseline.order))


def is_fused_overflow(baseline: Baseline, node: Node) -> bool:
    """Tells whether a result overflows FP16 only before a batch norm that TensorRT folds into its layer."""
    readers = [reader for reader in baseline.graph.nodes if node.name in reader.inputs]
    return (
        isinstance(node.op, ops.Conv | ops.Deconv)
        and len(readers) == 1
        and isinstance(readers[0].op, ops.Scale)
        and peak(baseline.values[readers[0].name]) <= HALF_MAX < peak(baseline.values[node.name])
    )


@dataclass
class EngineProbe:
    baseline: Baseline
    model: Model
    backend: Backend
    tolerance: float

    def __post_init__(self) -> None:
        self.optimised = as_last_built(self.model, optimise(self.model, self.backend), self.backend)
        self.values: dict[str, np.ndarray] = {}  # by node
        self.notes: list[str] = []

    def tapped(self, layers: Mapping[str, Node]) -> Comparison:
        """Reads these layers and the block boundaries before them, and looks inside the first wrong block."""
        needed = cut(self.baseline.graph, [node.name for node in layers.values()]).by_name
        boundaries = {name: node for name, node in self.baseline.boundaries().items() if node.name in needed}
        taps = {name: node for name, node in (boundaries | dict(layers)).items() if is_computed(node)}
        self.values = self._read({node.name for node in taps.values()})
        rows = [self._row(name, node, self.values[node.name]) for name, node in taps.items()]
        rows.sort(key=self.baseline.order)
        if wrong := next((row for row in rows if row.failed), None):
            rows = sorted(rows + self._inside(wrong), key=self.baseline.order)
            self._note_fused_kernel(next(row for row in rows if row.failed))
        return Comparison("engine", "the engine against the reference", rows)

    def untapped(self) -> Comparison:
        graph = self.baseline.graph
        values = self._read(())
        rows = [self._row(name, graph.by_name[node], values[name]) for name, node in graph.outputs.items()]
        rows.sort(key=self.baseline.order)
        return Comparison("untapped", "the engine with no taps against the reference", rows)

    def _note_fused_kernel(self, wrong: Row) -> None:
        if kernel := producer(self.optimised, wrong.node.name):
            self.notes.append(
                f"{wrong.layer} comes from the fused kernel of {', '.join(kernel.group.blocks)}: "
                "--set tuning.fuse=off builds without it"
            )

    def _inside(self, wrong: Row) -> list[Row]:
        fuses = self.backend.version is not None and self.backend.precision(self.model) != "fp32"
        suspects = [
            node
            for node in cut(self.baseline.graph, [wrong.node.name]).nodes
            if node.block == wrong.node.block
            and is_computed(node)
            and node.name not in self.values
            and not (fuses and is_fused_overflow(self.baseline, node))  # the tap would be the fault
        ]
        values = self.values
        if suspects:
            values = self._read({wrong.node.name, *(node.name for node in suspects)})
        rows = [self._row(node.name, node, values[node.name]) for node in suspects]
        last = self._row(wrong.node.name, wrong.node, values[wrong.node.name])
        if not last.failed:
            self.notes.append(f"{wrong.layer} is right once its layers are tapped: suspect TensorRT's fusion")
            return []
        return rows if wrong.layer == last.layer else [*rows, last]

    def _read(self, taps: Collection[str]) -> dict[str, np.ndarray]:
        if self.backend.version is not None:
            log.info("building an engine with %s taps", len(taps) or "no")
        engine = build(self.model, self.optimised, self.backend, sorted(taps))
        return run(engine, self.backend, self.baseline.inputs)

    def _row(self, layer: str, node: Node, value: np.ndarray) -> Row:
        int8 = self.backend.precision(self.model) == "int8"
        return self.baseline.row(layer, node, value, self.tolerance, norm="rms" if int8 else "max")
