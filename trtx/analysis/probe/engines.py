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
from trtx.analysis.difference import Norm, peak
from trtx.analysis.probe.baseline import Baseline, Row, is_computed
from trtx.analysis.probe.report import Comparison
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.fusion.building import as_last_built
from trtx.compiler.fusion.calls import producer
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
        for node, value in reference.results(graph, baseline.inputs, rankings=baseline.rankings)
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
        self.values, rows = self._compare(taps)
        if wrong := next((row for row in rows if row.failed), None):
            rows = sorted(rows + self._inside(wrong), key=self.baseline.order)
            self._note_fused_kernel(next(row for row in rows if row.failed))
        return Comparison("engine", "the engine against the reference", rows)

    def untapped(self) -> Comparison:
        graph = self.baseline.graph
        indices = {node.name: node for node in graph.pruned().ranking_indices.values()}
        outputs = {**{name: name for name in indices}, **self.optimised.outputs}
        values = self._read((), replace(self.optimised, outputs=outputs))
        layers = indices | {name: graph.by_name[node] for name, node in graph.outputs.items()}
        rows = self._rows(layers, values)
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
        layers = {node.name: node for node in (*suspects, wrong.node)}
        rows = self._compare(layers)[1] if suspects else [replace(wrong, layer=wrong.node.name)]
        rows = [row for row in rows if row.layer in layers]
        if not rows[-1].failed:
            self.notes.append(f"{wrong.layer} is right once its layers are tapped: suspect TensorRT's fusion")
            return []
        return rows[:-1] if wrong.layer == wrong.node.name else rows

    def _compare(self, layers: Mapping[str, Node]) -> tuple[dict[str, np.ndarray], list[Row]]:
        """Taps these layers, and the indices of the rankings before them. The values are by node."""
        nodes = {node.name for node in layers.values()}
        indices = cut(self.baseline.graph, nodes).ranking_indices.values()
        layers = {node.name: node for node in indices if node.name not in nodes} | dict(layers)
        values = self._read({node.name for node in layers.values()}, self.optimised)
        return values, self._rows(layers, {name: values[node.name] for name, node in layers.items()})

    def _read(self, taps: Collection[str], graph: Graph) -> dict[str, np.ndarray]:
        if self.backend.version is not None:
            log.info("building an engine with %s taps", len(taps) or "no")
        engine = build(self.model, graph, self.backend, sorted(taps))
        return run(engine, self.backend, self.baseline.inputs)

    def _rows(self, layers: Mapping[str, Node], values: Mapping[str, np.ndarray]) -> list[Row]:
        """Compares each layer's value with the reference, which ranks as the engine did."""
        baseline = self.baseline.following({node.name: values[name] for name, node in layers.items()})
        norm: Norm = "rms" if self.backend.precision(self.model) == "int8" else "max"
        rows = (
            baseline.row(name, node, values[name], self.tolerance, norm=norm) for name, node in layers.items()
        )
        return sorted(rows, key=baseline.order)
