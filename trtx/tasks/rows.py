"""The launch of rows.cu, whose kernels each reduce the rows of a network's output."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trtx.tasks.base import DeviceOutput
from trtx.tasks.image.placement import Placement
from trtx.tasks.kernels import BLOCK, source
from trtx.tasks.results import Result

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream


class RowStage:
    """Turns each row of `width` values into `kept` floats. `result` is given a frame's, as [rows, kept]."""

    def __init__(
        self,
        driver: Driver,
        kernel: str,
        output: DeviceOutput,
        result: Callable[[np.ndarray], Result],
        *,
        width: int,
        kept: int,
        option: bool,
    ) -> None:
        rows = math.prod(output.shape) // width
        self._driver, self._kernel = driver, driver.kernel(source("rows.cu"), kernel)
        pinned = driver.pin(rows * kept * 4)
        self._rows, self._result = pinned.array.view(np.float32).reshape(output.shape[0], -1, kept), result
        self._grid = (-(-rows * 32 // BLOCK), 1)
        self._call = struct.pack("<2Q3i4x", output.pointer, pinned.pointer, rows, width, option)

    def enqueue(self, frames: int, stream: Stream) -> None:
        self._driver.launch(self._kernel, self._grid, BLOCK, self._call, stream)

    def results(self, placements: Sequence[Placement]) -> Sequence[Result]:
        return [self._result(rows.copy()) for rows in self._rows[: len(placements)]]
