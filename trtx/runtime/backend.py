"""What a predictor needs of the GPU's backend and of the CPU's."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.nvidia.cuda import Driver
from trtx.runtime.usage import Span
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame
from trtx.tasks.results import Result


class Vacancies(NamedTuple):
    """The places in a batch for arrays like its first, which may be filled with no call to the lane."""

    shape: tuple[int, ...]  # of such an array
    rows: np.ndarray | None  # those of it to copy, if not all
    targets: np.ndarray  # where each place's pixels go, from the first frame's on
    in_place: Container[int]  # the ids of arrays that must not be copied


def copy_rows(frame: np.ndarray, rows: np.ndarray | None, target: np.ndarray) -> None:
    """Copies these rows of a frame, or all of it, outside the GIL."""
    if rows is None:
        target[...] = frame
    elif frame.flags.c_contiguous:
        frame.take(rows, 0, target, "clip")  # "clip" copies with no buffer between
    else:  # `take` would first copy the whole frame
        target[...] = frame[rows]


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

    def vacancies(self) -> Vacancies | None:
        """Offers the rest of a batch that holds one frame. The last place is left to `reserve`."""

    def occupy(self, count: int) -> None:
        """Learns how many vacancies were taken, before any other call. It may be called again."""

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
