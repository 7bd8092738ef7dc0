"""Latency by stage, throughput and GPU memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtx.formats.manifest import Engine
from trtx.nvidia import cuda
from trtx.runtime.gpu import stages
from trtx.runtime.gpu.backend import GpuBackend
from trtx.runtime.predictor import Predictor, load
from trtx.runtime.sizing import Sizing
from trtx.tasks import end2end
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.postprocess import interpret

Timer = Callable[[], float]  # does something once, and gives the milliseconds it took
SECONDS = 3  # the most that one stage is timed for, once it has had three runs


@dataclass(frozen=True)
class Latency:
    p50: float  # milliseconds
    p99: float


@dataclass(frozen=True)
class Measurement:
    model: str
    device: str
    precision: str
    batch: int
    frame: tuple[int, int] | None  # None if the engine takes tensors
    stages: dict[str, Latency]
    total: Latency
    images_per_second: float
    gpu_memory_mb: float | None  # the engine, its buffers and TensorRT's kernels, not CUDA's own context


def on_host(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        started = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - started)

    return timer


def latency(timer: Timer, runs: int) -> Latency:
    def sample(count: int, seconds: float, min_count: int) -> list[float]:
        times: list[float] = []
        deadline = time.monotonic() + seconds
        while len(times) < count and (len(times) < min_count or time.monotonic() < deadline):
            times.append(timer())
        return times

    sample(100, 0.5, 1)  # first runs load kernels and raise the GPU's clock
    median, slowest = np.percentile(sample(runs, SECONDS, 3), [50, 99])
    return Latency(float(median), float(slowest))


def measure(engine: Engine, frame: np.ndarray, batch: int | None, runs: int, device: int = 0) -> Measurement:
    """`frame` is used if the engine has a task; otherwise its inputs are noise."""
    manifest = engine.manifest
    free_before = _free_memory(engine, device)
    predictor = load(engine, device=device)
    opt = {name: shapes.opt for name, shapes in manifest.profiles[0].items()}
    shapes = {name: (batch or shape[0], *shape[1:]) for name, shape in opt.items()}
    batch = shapes[manifest.inputs[0].name][0]
    manifest.profile_for(shapes)
    if manifest.task is None:
        noise = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}
        whole = on_host(partial(predictor.infer, noise))
    else:
        whole = on_host(partial(predictor.batch, [frame] * batch))
    total = latency(whole, runs)
    memory = (free_before - _free_memory(engine, device)) / 2**20 if manifest.tensorrt else None
    timers = _timers(predictor, [frame] * batch) if manifest.task else {}
    return Measurement(
        manifest.model,
        predictor._backend.device,
        manifest.precision,
        batch,
        (frame.shape[0], frame.shape[1]) if manifest.task else None,
        {name: latency(timer, runs) for name, timer in timers.items()},
        total,
        1000 * batch / total.p50,
        memory,
    )


def _free_memory(engine: Engine, device: int) -> int:
    if engine.manifest.tensorrt is None:
        return 0
    driver = cuda.open_driver(device)
    with driver.current():
        return driver.free_memory()


def _timers(predictor: Predictor, frames: list[np.ndarray]) -> dict[str, Timer]:
    if isinstance(predictor._backend, GpuBackend):
        return stages.timers(predictor._backend, frames)
    manifest = predictor.manifest
    if manifest.end2end:
        return {"engine": on_host(partial(predictor.infer, end2end.inputs_for(manifest, np.stack(frames))))}
    sizing = Sizing(manifest)
    channels, placement = sizing.channels, sizing.place((frames[0].shape[0], frames[0].shape[1]))

    def preprocess() -> np.ndarray:
        return np.stack([to_tensor(frame, placement, manifest.preprocess, channels) for frame in frames])

    infer = partial(predictor.infer, preprocess())
    outputs = infer()
    return {
        "letterbox": on_host(preprocess),
        "engine": on_host(infer),
        "postprocess": on_host(
            lambda: [
                interpret(outputs, i, manifest, placement, manifest.postprocess) for i in range(len(frames))
            ]
        ),
    }
