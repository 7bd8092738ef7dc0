"""A frame's way through the GPU, taken apart so that each stage can be timed alone."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from trtx.nvidia.cuda import Stream
from trtx.runtime.gpu.backend import GpuBackend


def timers(backend: GpuBackend, frames: list[np.ndarray]) -> dict[str, Callable[[], float]]:
    """For each stage of one batch, a function that runs it and gives the milliseconds it took."""
    lane, driver, settings = backend.lane(), backend.plan.driver, backend.plan.manifest.postprocess
    staging = lane.staging

    def copy() -> float:
        started = time.perf_counter()
        lane.clear()
        for frame in frames:
            while (fill := lane.reserve(frame, settings)) is None:
                lane.clear()
            fill()
        took = 1000 * (time.perf_counter() - started)
        with driver.current():
            driver.synchronize(lane.stream)
        return took

    def on_gpu(work: Callable[[Stream], None]) -> float:
        with driver.current():
            return driver.time(work, lane.stream)

    copy()  # large frames make the staging grow, after which a whole batch of them fits
    copy()
    with driver.current():
        pipeline, batch = lane.pipeline(lane.shape), lane.shape[0]
        staging.upload(batch)
        pipeline.run(staging.frames, [])
        stages: dict[str, Callable[[Stream], None]] = {
            "upload": lambda _: staging.upload(batch),
            "feed" if backend.plan.manifest.end2end else "letterbox": driver.capture(
                partial(pipeline.input_kernel.enqueue, staging.frames), lane.stream
            ),
            "engine": driver.capture(pipeline.context.enqueue, lane.stream),
            "postprocess": driver.capture(partial(pipeline.finish, staging.frames), lane.stream),
        }
    return {"copy": copy} | {name: partial(on_gpu, work) for name, work in stages.items()}
