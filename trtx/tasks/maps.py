"""What the tasks share whose result has a value for each pixel: the geometry, and the launch of maps.cu."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trtx.errors import TrtxError
from trtx.tasks.base import DeviceOutput
from trtx.tasks.image.placement import Placement
from trtx.tasks.kernels import BLOCK, source
from trtx.tasks.results import Result

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream

WHOLE_IMAGE = ("stretch", "letterbox", "letterbox-corner")  # a crop would leave pixels with no value


class Taps(NamedTuple):
    """For each of a frame's pixels along one axis, the cells that it blends and their weights."""

    cells: list[np.ndarray]
    weights: list[np.ndarray]


def taps(placement: Placement, axis: int, cells: int, cubic: bool = False) -> Taps:
    """Samples as PyTorch's `interpolate` does without `align_corners`, and never in a letterbox's padding."""
    network, corner, size = placement.network[axis], placement.corner[axis], placement.size[axis]
    pixels = placement.frame[axis]
    position = ((np.arange(pixels) + 0.5) * size / pixels + corner) * cells / network - 0.5
    below = np.floor(position)
    fraction = (position - below).astype(np.float32)
    first, last = corner * cells // network, -(-(corner + size) * cells // network) - 1
    if cubic:
        weights = [_far(fraction + 1), _near(fraction), _near(1 - fraction), _far(2 - fraction)]
    else:
        weights = [1 - fraction, fraction]
    start = below.astype(np.intp) - cubic
    return Taps([np.clip(start + step, first, last) for step in range(len(weights))], weights)


def _near(distance: np.ndarray) -> np.ndarray:
    """Returns the weight of Keys' cubic, with a = -0.75, within one cell. `_far` is for the next cell."""
    return (1.25 * distance - 2.25) * distance * distance + 1


def _far(distance: np.ndarray) -> np.ndarray:
    return ((-0.75 * distance + 3.75) * distance - 6) * distance + 3


def resampled(plane: np.ndarray, down: Taps, across: Taps) -> np.ndarray:
    """Returns one plane of a network's output at the frame's size."""
    plane = plane.astype(np.float32, copy=False)
    lines = np.zeros((len(plane), len(across.cells[0])), np.float32)
    for cells, weights in zip(*across, strict=True):
        lines += plane[:, cells] * weights
    whole = np.zeros((len(down.cells[0]), lines.shape[1]), np.float32)
    for cells, weights in zip(*down, strict=True):
        whole += lines[cells] * weights[:, None]
    return whole


def check_size(found: np.ndarray, frame: np.ndarray) -> None:
    """Refuses to draw a map on a picture of another size."""
    if found.shape[:2] != frame.shape[:2]:
        raise TrtxError(
            f"the map is {list(found.shape[:2])}, and the image is {list(frame.shape[:2])}",
            "give the image that was run",
        )


class MapStage:
    """Runs a kernel of maps.cu, which writes the frames' maps into pinned memory, one after another.

    A map is the frame's height and width times `scale`, by `cell`. `settings` are the kernel's own fields.
    """

    def __init__(
        self,
        driver: Driver,
        kernel: str,
        output: DeviceOutput,
        network: Sequence[int],
        result: Callable[[np.ndarray], Result],
        cell: np.dtype,
        settings: bytes = b"",
        scale: int = 1,
    ) -> None:
        self._driver, self._kernel = driver, driver.kernel(source("maps.cu"), kernel)
        self._result, self._cell, self._settings, self._scale = result, cell, settings, scale
        self._batch, self._pointer = output.shape[0], output.pointer
        planes = output.shape[1] if len(output.shape) == 4 else 1
        self._sizes = (planes, *output.shape[-2:], *network, scale)
        self._grow(1)

    def _grow(self, cells: int) -> None:
        self._capacity = 1 << (cells - 1).bit_length()
        self._pinned = self._driver.pin(self._capacity * self._cell.itemsize)

    def enqueue(self, frames: int, stream: Stream) -> None:
        pointers = (frames, self._pointer, self._pinned.pointer)
        call = struct.pack("<3Qq6i", *pointers, self._capacity, *self._sizes) + self._settings
        self._driver.launch(self._kernel, (max(64, 2048 // self._batch), self._batch), BLOCK, call, stream)

    def results(self, placements: Sequence[Placement]) -> Sequence[Result] | None:
        sizes = [(p.frame[0] * self._scale, p.frame[1] * self._scale) for p in placements]
        if (total := sum(height * width for height, width in sizes)) > self._capacity:
            self._grow(total)
            return None
        results, start = [], 0
        for height, width in sizes:
            found = np.frombuffer(self._pinned.array.data, self._cell, height * width, start)
            results.append(self._result(found.reshape(height, width, *self._cell.shape).copy()))
            start += found.nbytes
        return results
