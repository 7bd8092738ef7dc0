"""What the GPU benchmarks share: building engines, and timing them alike."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

import trtx
from benchmarks import onnx_route
from trtx.analysis.bench import latency, on_host
from trtx.formats import files
from trtx.formats.manifest import read_engine
from trtx.nvidia import cuda
from trtx.nvidia.cuda import Graph, Stream
from trtx.nvidia.engines import layout
from trtx.nvidia.engines.plan import Context, Plan

RUNS = 500
FRAMES = ((640, 480), (1920, 1080))


def trtx_build(model: str, weights: Path, engine: Path, level: int, *flags: str) -> list[object]:
    options = ["--weights", weights / f"{model}.wts", "-o", engine, "--opt-level", level, *flags]
    return [sys.executable, "-m", "trtx", "build", model, *options]


def engines(folder: Path, route: str, model: str, batch: int | str, level: int, builds: int) -> list[Path]:
    return [folder / f"{route}-{model}-b{batch}-l{level}-{build}.engine" for build in range(builds)]


def over(paths: Sequence[Path], timer: Callable[[Path], float]) -> list[float]:
    """Times each engine that was built, and sorts the times."""
    return sorted(round(timer(path), 4) for path in paths if path.exists())


def build_missing(commands: Mapping[Path, Sequence[object]]) -> None:
    """Runs the commands whose engines are missing: in turn, since a build times kernels on the GPU."""
    for engine in (path for path in commands if not path.exists()):
        started = time.monotonic()
        done = subprocess.run(list(map(str, commands[engine])), capture_output=True, text=True, check=False)
        outcome = f"failed: {done.stderr[-600:]}" if done.returncode else "built"
        print(f"{engine.name} {outcome} in {time.monotonic() - started:.0f} s", file=sys.stderr)


def frame(image: Path, width: int, height: int) -> np.ndarray:
    return cv2.resize(np.asarray(cv2.imread(str(image))), (width, height))


def frame_to_boxes(engine: Path, picture: np.ndarray, pinned: bool = False) -> float:
    """Median milliseconds on the host's clock."""
    predictor = trtx.load(engine)
    if pinned:
        picture, pixels = predictor.empty_frame(*picture.shape[:2]), picture
        picture[...] = pixels
    return latency(on_host(lambda: predictor(picture)), RUNS).p50


def engine_alone(engine: Path, batch: int | None = None) -> float:
    """Median milliseconds, on the host's clock, to launch the engine as a CUDA graph and wait for it."""
    driver = cuda.open_driver()

    def timed(graph: Graph, stream: Stream) -> float:
        def once() -> None:
            graph(stream)
            driver.synchronize(stream)

        return latency(on_host(once), RUNS).p50

    with driver.current():
        stream = driver.stream()
        if not files.beside(engine).exists():
            loaded = onnx_route.Loaded(engine, stream)
            return timed(loaded.graph, stream)
        plan = Plan(read_engine(engine), driver)
        (image,), shape = plan.manifest.inputs, plan.manifest.image.opt
        shape = (batch or shape[0], *shape[1:])
        context = Context(plan, {image.name: shape}, plan.scratch(), stream)
        noise = layout.pack(image, np.random.default_rng(0).random(shape, np.float32))
        driver.upload(context.buffers[image.name].pointer, noise, stream)
        context.enqueue(stream)
        driver.synchronize(stream)
        return timed(driver.capture(context.enqueue, stream), stream)
