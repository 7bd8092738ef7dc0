"""What a predictor needs of the GPU's backend and of the CPU's."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.nvidia.cuda import Driver
from trtx.runtime.usage import Span
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame
from trtx.tasks.results import Result


class Lane(Protocol):
    """One batch at a time, in buffers that are used again for the next."""

    full: bool  # whether the batch has as many frames as the engine takes
    span: Span | None  # of the latest batch that ran

    def prepare(self) -> None:
        """Makes now whatever a batch of any size would make on first use."""

    def reserve(self, frame: Frame, settings: Postprocess) -> Callable[[], None] | None:
        """Takes a place in the batch, or gives None if it is full. Calls must not overlap.

        What it returns copies the frame in; any thread may call that, and must before `run`.
        """

    def run(self) -> list[Result]:
        """The batch's results. Whether it succeeds or not, the lane is then empty."""


class Backend(Protocol):
    device: str
    driver: Driver | None  # of the GPU, if it runs on one

    def lane(self) -> Lane: ...

    def infer(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The network alone, on tensors whose shapes the engine accepts."""

    def upload(self, frame: Frame) -> np.ndarray | DeviceFrame:
        """Returns the frame where the engine reads it, and in a form of which regions can be taken."""

    def empty_frame(self, height: int, width: int) -> np.ndarray: ...
