"""Frames a second through the queue, from Python threads, and whether memory stays flat meanwhile."""

import argparse
import json
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

import trtx
from benchmarks import harness
from trtx.analysis.bench import measure
from trtx.formats.manifest import read_engine
from trtx.nvidia import cuda
from trtx.runtime.batching import Future, Queue
from trtx.tasks.detect import Detections
from trtx.tasks.results import Result

SAMPLED = 97  # one result in this many is compared with that frame's own, run alone


def memory() -> tuple[float, float]:
    """MiB: this process's resident memory, and what is free on the GPU."""
    driver = cuda.open_driver()
    with driver.current():
        return int(Path("/proc/self/statm").read_text().split()[1]) / 256, driver.free_memory() / 2**20


def difference(a: Result, b: Result) -> float:
    assert isinstance(a, Detections)
    assert isinstance(b, Detections)
    return float(np.abs(a.boxes - b.boxes).max(initial=0)) if len(a) == len(b) else float("inf")


def produce(queue: Queue, frames: list[np.ndarray], alone: list[Result], count: int) -> float:
    """The largest difference in pixels among the results that were compared."""
    pending: deque[tuple[int, Future]] = deque()
    worst = 0.0
    for index in range(count):
        pending.append((index, queue.commit(frames[index % len(frames)])))
        while pending and (pending[0][1].done() or index == count - 1):
            done, future = pending.popleft()
            result = future.result()
            if done % SAMPLED == 0:
                worst = max(worst, difference(result, alone[done % len(frames)]))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("images", type=Path, help="a folder of JPEG files")
    parser.add_argument("--frames", type=int, default=200_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--streams", type=int, default=2)
    parser.add_argument("--buffers", type=int, default=4)
    arguments = parser.parse_args()
    frames = [harness.frame(path, 640, 480) for path in sorted(arguments.images.glob("*.jpg"))]
    engine = read_engine(arguments.engine)
    batch = engine.manifest.max_batch
    stages = measure(engine, frames[0], batch, 50).stages
    rates = {f"{name}_per_second": round(1000 * batch / stages[name].p50) for name in ("engine", "upload")}
    predictor = trtx.load(engine)
    alone = [predictor(frame) for frame in frames]
    with (
        predictor.queue(streams=arguments.streams, buffers=arguments.buffers) as queue,
        ThreadPoolExecutor(arguments.threads) as pool,
    ):

        def start(total: int) -> list:
            share = total // arguments.threads
            return [pool.submit(produce, queue, frames, alone, share) for _ in range(arguments.threads)]

        wait(start(4000))
        samples, started, producers = [memory()], time.perf_counter(), start(arguments.frames)
        while wait(producers, timeout=0.5).not_done:
            samples.append(memory())
        seconds = time.perf_counter() - started
    host, gpu = np.ptp(samples, axis=0).round(1).tolist()
    figures = {
        "frames_per_second": round(arguments.frames / seconds),
        "host_mib_range": host,
        "gpu_mib_range": gpu,
    }
    print(json.dumps(figures | rates | {"largest_difference_px": max(done.result() for done in producers)}))


if __name__ == "__main__":
    main()
