"""The CPU backend for `layout: end2end`, whose graph does its own pre- and post-processing."""

import time
from collections.abc import Callable

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.runtime.cpu import CpuBackend, CpuLane
from trtx.runtime.usage import Span
from trtx.tasks import end2end
from trtx.tasks.image.frames import Frame
from trtx.tasks.postprocess import interpret
from trtx.tasks.results import Result


class EndToEndCpuBackend(CpuBackend):
    def lane(self) -> CpuLane:
        return _FrameLane(self)


class _FrameLane(CpuLane):
    """Its slots hold the frames themselves, which in one batch all have the same size."""

    def reserve(self, frame: Frame, settings: Postprocess) -> Callable[[], None] | None:
        pixels = self._backend.upload(frame)
        placement = self._sizing.place((frame.shape[0], frame.shape[1]))
        if self._slots and not self._sizing.joins(placement, self._slots[0][0], len(self._slots)):
            return None
        copy = np.zeros(pixels.shape, np.uint8)
        self._slots.append((placement, settings, copy))
        self.full = len(self._slots) == self._sizing.capacity(placement.network)
        return lambda: np.copyto(copy, pixels)

    def run(self) -> list[Result]:
        slots, self._slots, self.full = self._slots, [], False
        started = time.perf_counter()
        batch, _, *size = self._sizing.shape(len(slots), slots[0][0].network)
        frames = np.zeros((batch, *size, 3), np.uint8)
        frames[: len(slots)] = [pixels for _, _, pixels in slots]
        outputs = self._backend.infer(end2end.inputs_for(self._manifest, frames, [slot[1] for slot in slots]))
        self.span = Span(len(slots), batch, started, time.perf_counter())
        return [interpret(outputs, index, self._manifest, *slot[:2]) for index, slot in enumerate(slots)]
