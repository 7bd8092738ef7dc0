"""A stream with its own buffers, through which batches pass one at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from functools import lru_cache, partial

from trtx.formats.manifest import Postprocess
from trtx.nvidia.engines.plan import Plan
from trtx.runtime.backend import Vacancies
from trtx.runtime.gpu.pipeline import Pipeline, Slot
from trtx.runtime.gpu.staging import Staging
from trtx.runtime.sizing import Sizing
from trtx.runtime.usage import Span
from trtx.tasks.image.frames import Frame
from trtx.tasks.results import Result

MAX_PIPELINES = 32  # input shapes whose buffers and graphs are kept


class GpuLane:
    def __init__(
        self,
        plan: Plan,
        sizing: Sizing,
        gpu_nms: bool,
        locate: Callable[[Frame], Frame],
        pinned: Container[int] = (),  # the ids of the arrays that `locate` finds
    ) -> None:
        self._driver, self._locate, self._pinned = plan.driver, locate, pinned
        self._sizing = sizing
        self._slots: list[Slot] = []
        self.full = False
        self.span: Span | None = None
        with plan.driver.current():
            self.stream, scratch = plan.driver.stream(), plan.scratch()
        height, width = self._sizing.opt
        self.staging = Staging(
            plan.driver, self.stream, plan.manifest.max_batch, plan.manifest.preprocess, height * width
        )
        self.pipeline = lru_cache(MAX_PIPELINES)(
            partial(Pipeline, plan, scratch=scratch, stream=self.stream, gpu_nms=gpu_nms)
        )

    def prepare(self) -> None:
        size = self._sizing.opt
        with self._driver.current():
            for shape in {
                self._sizing.shape(count + 1, size, True) for count in range(self._sizing.capacity(size))
            }:
                self.staging.upload(shape[0])
                self.pipeline(shape).run(self.staging.frames, [])

    def reserve(self, frame: Frame, settings: Postprocess) -> Callable[[], None] | None:
        placement, slots = self._sizing.place(frame.shape[:2]), self._slots
        if slots and (self.full or placement.network != slots[0][0].network):
            return None
        fill = self.staging.reserve(self._locate(frame), placement, settings)
        if fill is not None:
            slots.append((placement, settings))
            self.full = len(slots) == self._sizing.capacity(placement.network)
        return fill

    def vacancies(self) -> Vacancies | None:
        return self.staging.vacancies(self._sizing.capacity(self._slots[0][0].network) - 1, self._pinned)

    def occupy(self, count: int) -> None:
        self.staging.occupy(count)
        self._slots = self._slots[:1] * (1 + count)

    @property
    def shape(self) -> tuple[int, ...]:
        """The input's, for the frames that have been reserved."""
        return self._sizing.shape(len(self._slots), self._slots[0][0].network, True)

    def run(self) -> list[Result]:
        try:
            shape = self.shape
            with self._driver.current():
                pipeline, started = self.pipeline(shape), time.perf_counter()
                self.staging.upload(shape[0])
                results = pipeline.run(self.staging.frames, self._slots)
            self.span = Span(len(results), shape[0], started, pipeline.ended)
            return results
        finally:
            self.clear()

    def clear(self) -> None:
        self.staging.clear()
        self._slots, self.full = [], False
