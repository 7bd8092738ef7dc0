"""Frames a second for whole jobs, each beside the limit that bounds it, as one line of JSON for each job."""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import trtx
from benchmarks import harness, inputs, limits, profiling, runs
from trtx.analysis.bench import measure
from trtx.formats.manifest import Postprocess, read_engine
from trtx.nvidia import cuda
from trtx.runtime.batching import Future, Queue
from trtx.runtime.predictor import Predictor
from trtx.runtime.usage import Usage
from trtx.tasks import nms
from trtx.tasks.detect import Detections
from trtx.tasks.results import Result

Figures = dict[str, Any]

THREADS = STREAMS = 8
SAMPLED = 31  # one result in this many is kept, and checked once the clock has stopped
_ROUNDING = 0.05  # the most that it moves a score


@dataclass
class Bench:
    engine: Path
    pictures: list[Path]
    folder: Path
    scale: float
    decoder: str

    @cached_property
    def driver(self) -> cuda.Driver | None:
        return cuda.open_driver() if read_engine(self.engine).manifest.tensorrt else None

    @cached_property
    def engine_rate(self) -> int:
        engine = read_engine(self.engine)
        batch, frame = engine.manifest.max_batch, harness.frame(self.pictures[0], 640, 480)
        return round(1000 * batch / measure(engine, frame, batch, 30).stages["engine"].p50)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def jpegs(self) -> Figures:
        count = self.scaled(50_000)
        figures = self.run([inputs.jpegs(self.pictures, self.folder, count)], count)
        found = {"libjpeg": limits.libjpeg(self.pictures)}
        if self.driver:
            found["nvimagecodec"] = limits.nvimagecodec(self.pictures, self.driver)
        return _against(found, figures["with_start_up"]) | figures

    def videos(self, streams: int, frames: int) -> Figures:
        video = inputs.video(self.pictures, self.folder, frames := self.scaled(frames))
        figures = self.run([*[video] * streams, *["--together"] * (streams > 1)], streams * frames)
        found = {"ffmpeg": limits.ffmpeg(video, streams)}
        if self.driver:
            found["nvdec"] = limits.pynvvideocodec(video, self.driver, streams)
        figures["mbit_per_second"] = round(8e-6 * video.stat().st_size * inputs.RATE / frames, 1)
        return _against(found, figures["after_start_up"]) | figures

    def save(self) -> Figures:
        video = inputs.video(self.pictures, self.folder, frames := self.scaled(1800))
        with tempfile.TemporaryDirectory(dir=self.folder) as saved:
            figures = self.run([video, "--save", saved], frames)
        return _against({"x264": limits.x264(video)}, figures["after_start_up"]) | figures

    def run(self, words: Sequence[object], frames: int) -> Figures:
        return runs.run([self.engine, *words, "--decoder", self.decoder], frames)

    def queue(self, width: int, height: int, count: int) -> Figures:
        """Commits arrays from several threads, and watches the memory meanwhile."""
        frames, share = [harness.frame(path, width, height) for path in self.pictures], count // THREADS
        found = {"engine": self.engine_rate, "host_copy": limits.copying(frames, THREADS)}
        with (
            trtx.load(self.engine) as predictor,
            predictor.queue() as queue,
            ThreadPoolExecutor(THREADS, "producer") as pool,
        ):
            produce = partial(_produce, queue, frames)
            wait([pool.submit(produce, self.scaled(250)) for _ in range(THREADS)])
            cpu = profiling.CpuTimes(os.getpid())
            queue._usage, samples, started = Usage(), [self.memory()], time.perf_counter()
            producers = [pool.submit(produce, self.scaled(share)) for _ in range(THREADS)]
            while wait(producers, timeout=0.5).not_done:
                samples.append(self.memory())
            seconds = time.perf_counter() - started
            cpu.look()
            kept = [each for producer in producers for each in producer.result()]
            agreement = _agreement(predictor, frames, kept)
        host, gpu = np.ptp(samples, axis=0).round(1).tolist()
        total = THREADS * self.scaled(share)
        return _against(found, round(total / seconds), min) | {
            "frames": total,
            "host_mib_range": host,
            "gpu_mib_range": gpu,
            **agreement,
            **queue._usage.to_json(),
            "profile": {"cpu_seconds": cpu.to_json()},
        }

    def memory(self) -> tuple[float, float]:
        """Returns this process's resident memory, and what is free on the GPU, in MiB."""
        host = int(Path("/proc/self/statm").read_text().split()[1]) / 256
        if not self.driver:
            return host, 0
        with self.driver.current():
            return host, self.driver.free_memory() / 2**20


JOBS: dict[str, Callable[[Bench], Figures]] = {
    "jpegs": Bench.jpegs,
    "video": lambda bench: bench.videos(1, 5400),
    "together": lambda bench: bench.videos(STREAMS, 2700),
    "save": Bench.save,
    "queue-480p": lambda bench: bench.queue(640, 480, 24_000),
    "queue-1080p": lambda bench: bench.queue(1920, 1080, 16_000),
}


def _against(found: dict[str, int], rate: int, bound: Callable[..., int] = max) -> Figures:
    """Compares a rate with the best of some alternatives, or with `min`, with the slowest of some stages."""
    return {"per_second": rate, "share_of_limit": round(rate / bound(found.values()), 2), "limits": found}


def _produce(queue: Queue, frames: list[np.ndarray], count: int) -> list[tuple[int, Result]]:
    """Returns some of the results, each with its frame's position in `frames`."""
    pending: deque[tuple[int, Future]] = deque()
    kept = []
    for index in range(count):
        pending.append((index, queue.commit(frames[index % len(frames)])))
        while pending and (pending[0][1].done() or index == count - 1):
            done, future = pending.popleft()
            result = future.result()
            if done % SAMPLED == 0:
                kept.append((done % len(frames), result))
    return kept


def _agreement(predictor: Predictor, frames: list[np.ndarray], kept: list[tuple[int, Result]]) -> Figures:
    """Compares the queue's results with those of the same frames, run with no other thread at work.

    Batches of other sizes may round otherwise. So a result should match the frame's own when run alone,
    and one from a full batch should be identical to that of another full batch. A race lowers both shares.
    """
    manifest, used = predictor.manifest, {index for index, _ in kept}
    alone = {index: predictor(frames[index]) for index in used}
    full = {index: predictor.batch([frames[index]] * manifest.max_batch)[0] for index in used}
    matching = [_matches(result, alone[index], manifest.postprocess) for index, result in kept]
    identical = [result.to_json() == full[index].to_json() for index, result in kept]
    return {
        "compared": len(kept),
        "matching_share": round(sum(matching) / len(kept), 3),
        "identical_share": round(sum(identical) / len(kept), 3),
    }


def _matches(a: Result, b: Result, settings: Postprocess) -> bool:
    """Returns whether each object has a twin in the other result, unless its score is at the threshold.

    A twin has nearly the same score, and overlaps it enough that NMS could have kept either.
    """
    assert isinstance(a, Detections)
    assert isinstance(b, Detections)
    return all(
        ((abs(other.scores - score) < _ROUNDING) & (nms._iou(box, other.boxes) > settings.iou)).any()
        for one, other in ((a, b), (b, a))
        for box, score in zip(one.boxes, one.scores, strict=True)
        if score > settings.conf + _ROUNDING
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("engine", type=Path, help="a detector")
    add("images", type=Path, help="a folder of JPEG files, from which the inputs are made")
    add("folder", type=Path, help="where the inputs are kept; empty it to use other images")
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    add("--scale", type=float, default=1, help="multiplies the number of frames in each job")
    add("--decoder", default="auto", help="as for `trtx run`")
    arguments = parser.parse_args()
    if not (pictures := sorted(arguments.images.rglob("*.jpg"))):
        parser.error(f"{arguments.images} holds no .jpg files")
    bench = Bench(arguments.engine, pictures, arguments.folder, arguments.scale, arguments.decoder)
    threading.setprofile(profiling.name_this_thread)
    failed = False
    for job in arguments.jobs:
        try:
            figures = JOBS[job](bench)
        except Exception as error:  # the other jobs are still worth measuring
            figures, failed = {"error": f"{type(error).__name__}: {error}"}, True
        print(json.dumps({"job": job, **figures}), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
