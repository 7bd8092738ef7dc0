"""An engine: its tensors, and its layers before and after TensorRT's optimisation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtx.analysis.inspect import timing
from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Manifest
from trtx.nvidia import cuda, nvinfer
from trtx.nvidia.engines import optimised, profiling
from trtx.nvidia.engines.optimised import Optimised
from trtx.nvidia.engines.plan import Plan

GPU_RUNS = 50
CPU_RUNS = 5


@dataclass(frozen=True)
class Profile:
    device: str
    runs: int
    shapes: dict[str, tuple[int, ...]]
    milliseconds: float  # the sum of the layers' medians
    blocks: list[timing.BlockTime]


@dataclass(frozen=True)
class EngineReport:
    manifest: Manifest  # its `layers` are those before optimisation
    plan_bytes: int
    optimised: list[Optimised] | None = None  # None if it cannot be loaded here; a CPU engine's nodes
    profile: Profile | None = None
    notes: tuple[str, ...] = ()


def of_engine(
    engine: Engine, *, profile: bool = False, device: int = 0, batch: int | None = None
) -> EngineReport:
    """Describes an engine. `profile` also times it on noise, at `batch` or else at its opt batch."""
    manifest = engine.manifest
    blocks = {layer.name: layer.block for layer in manifest.layers}
    notes = [] if blocks else ["The manifest lists no layers; rebuild the engine to see its blocks."]
    inputs = _noise(manifest, batch) if profile else {}
    if manifest.tensorrt is None:
        from trtx.reference import stored

        graph = stored.loads(engine.plan)
        layers = [
            Optimised(n.name, type(n.op).__name__, n.dtype.replace("float", "fp"), "", (n.name,), (n.block,))
            for n in graph.nodes
        ]
        blocks = {node.name: node.block for node in graph.nodes}
        notes.append("This is a CPU engine: PyTorch runs its graph node by node, and nothing is fused.")
        runs = timing.reference_runs(graph, inputs, CPU_RUNS) if profile else []
        where = "the CPU, in PyTorch"
        caveat = "These times are the PyTorch reference's. They say nothing of TensorRT's."
    else:
        try:
            plan = _load(engine, device)
        except TrtxError as error:
            if profile:
                raise
            notes.append(f"Fusions and precisions need the engine loaded, and here it cannot be: {error}")
            return EngineReport(manifest, len(engine.plan), notes=tuple(notes))
        layers = optimised.parse(profiling.information(plan), blocks)
        runs = profiling.profile(plan, inputs, GPU_RUNS) if profile else []
        where = f"{plan.driver.gpu}, in {nvinfer.version()}"
        caveat = "Layers are timed one by one, outside a CUDA graph, so their sum exceeds the latency."
    report = EngineReport(manifest, len(engine.plan), layers, notes=tuple(notes))
    if not profile:
        return report
    layers = optimised.timed(layers, runs, blocks)
    rows = timing.by_block(layers, list(dict.fromkeys(blocks.values())))
    shapes = {name: array.shape for name, array in inputs.items()}
    measured = Profile(where, len(runs), shapes, sum(row.milliseconds for row in rows), rows)
    return replace(report, optimised=layers, profile=measured, notes=(*notes, caveat))


def _load(engine: Engine, device: int) -> Plan:
    if not cuda.device_count():
        raise TrtxError(
            "no NVIDIA GPU was found", "inspect it on the machine that runs it", place=engine.path
        )
    return Plan(engine, cuda.open_driver(device))


def _noise(manifest: Manifest, batch: int | None) -> dict[str, np.ndarray]:
    shapes = {
        name: shapes.opt if batch is None else (batch, *shapes.opt[1:])
        for name, shapes in manifest.profiles[0].items()
    }
    manifest.profile_for(shapes)
    random = np.random.default_rng(0)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}
