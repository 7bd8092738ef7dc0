"""The CPU backend for `layout: end2end`, whose graph does its own pre- and post-processing."""

from collections.abc import Callable, Mapping

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.runtime.cpu import CpuBackend, CpuLane
from trtx.tasks import end2end
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame


class EndToEndCpuBackend(CpuBackend):
    def lane(self) -> CpuLane:
        return _FrameLane(self)


class _FrameLane(CpuLane):
    """Its slots hold the frames themselves, which in one batch all have the same size."""

    def _input(
        self, pixels: np.ndarray | YuvFrame, placement: Placement
    ) -> tuple[np.ndarray, Callable[[], None]]:
        bgr = self._backend.upload(pixels)
        copy = np.zeros(bgr.shape, np.uint8)
        return copy, lambda: np.copyto(copy, bgr)

    def _named(self, batch: np.ndarray, settings: list[Postprocess]) -> Mapping[str, np.ndarray]:
        return end2end.inputs_for(self._manifest, batch, settings)
