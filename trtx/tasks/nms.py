"""Non-maximum suppression in NumPy, and the launch of nms.cu, which makes the same decisions."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.tasks.image.placement import Placement
from trtx.tasks.kernels import BLOCK, source

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream


def suppress(candidates: np.ndarray, settings: Postprocess, rotated: bool = False) -> np.ndarray:
    """Runs greedy NMS over every candidate of the chosen classes. Of equal scores the earlier one wins.

    Rotated boxes follow upstream's rule for them: any better box suppresses one, whether it is kept or not.
    """
    finite = np.isfinite(candidates[:, :5]).all(axis=1)
    rows = candidates[finite & (candidates[:, 4] > np.float32(settings.conf))]
    if settings.classes is not None:
        rows = rows[np.isin(rows[:, 5], settings.classes)]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    groups = np.zeros(len(rows)) if settings.agnostic else rows[:, 5]  # only boxes of one group are rivals
    if rotated:
        return rows[list(itertools.islice(_unsuppressed(rows, groups, settings.iou), settings.max_objects))]
    alive = np.ones(len(rows), bool)
    kept: list[int] = []
    while len(kept) < settings.max_objects and alive.any():
        winner = int(alive.argmax())
        kept.append(winner)
        alive[winner] = False
        rivals = np.flatnonzero(alive & (groups == groups[winner]))
        alive[rivals[_iou(rows[winner], rows[rivals]) > np.float32(settings.iou)]] = False
    return rows[kept]


def class_table(classes: Sequence[int]) -> np.ndarray:
    """Returns the filter as nms.cu reads it: 1 for each of these classes, and 0 for the others below them."""
    table = np.zeros(max(classes) + 1, np.int32)
    table[list(classes)] = 1
    return table


def _iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return shared / ((box[2] - box[0]) * (box[3] - box[1]) + areas - shared)


def _unsuppressed(rows: np.ndarray, groups: np.ndarray, limit: float) -> Iterator[int]:
    """Yields the rotated boxes that survive by ProbIoU: one less their Gaussians' Hellinger distance."""
    x, y = (rows[:, 0] + rows[:, 2]) / 2, (rows[:, 1] + rows[:, 3]) / 2
    along, across = (rows[:, 2] - rows[:, 0]) ** 2 / 12, (rows[:, 3] - rows[:, 1]) ** 2 / 12
    cos, sin = np.cos(rows[:, 6]), np.sin(rows[:, 6])
    moments = np.stack(
        [along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin]
    )
    determinants, tiny = np.maximum(moments[0] * moments[1] - moments[2] ** 2, 0), 1e-7
    for index in range(len(rows)):
        better = np.flatnonzero(groups[:index] == groups[index])
        dx, dy, (a, b, c) = (
            x[better] - x[index],
            y[better] - y[index],
            moments[:, better] + moments[:, [index]],
        )
        with np.errstate(all="ignore"):
            joint = a * b - c * c
            apart = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * (joint + tiny))
            unlike = (
                np.log(joint / (4 * np.sqrt(determinants[better] * determinants[index]) + tiny) + tiny) / 2
            )
        distance = np.fmin(np.fmax(apart + unlike, tiny), 100)
        if not (1 - np.sqrt(1 - np.exp(-distance) + tiny) > limit).any():
            yield index


def to_frame(
    rows: np.ndarray, placement: Placement, point_size: int = 0, rotated: bool = False
) -> np.ndarray:
    """Moves boxes and keypoints to the frame's pixels, and clips them to it unless they are rotated."""
    rows = rows.copy()
    for column, axis in enumerate((1, 0)):  # x, then y
        columns = [column, column + 2, *(range(6 + column, rows.shape[1], point_size) if point_size else ())]
        moved = (rows[:, columns] - np.float32(placement.offset[axis])) / np.float32(placement.gain[axis])
        rows[:, columns] = moved if rotated else np.clip(moved, 0, placement.frame[axis])
    return rows


class Suppression:
    """Runs NMS over the candidates at `pointer`. The kept rows go straight into pinned memory."""

    def __init__(
        self,
        driver: Driver,
        shape: tuple[int, ...],
        pointer: int,
        max_objects: int,
        point_size: int = 0,
        rotated: bool = False,
    ) -> None:
        batch, count, self.width = shape
        self._driver, self.max_objects = driver, max_objects
        grid = (-(-count // BLOCK), batch)
        launches = [("gather", grid, BLOCK)]
        if rotated:
            launches.append(("suppress_rotated", grid, BLOCK))
        launches.append(("suppress", (1, batch), 512))
        self._launches = [
            (driver.kernel(source("nms.cu"), name), grid, block) for name, grid, block in launches
        ]
        self._keys, self._passed = driver.allocate(2 * batch * count * 8), driver.allocate(batch * 4)
        size = batch * (1 + max_objects * self.width) * 4
        self.kept, pinned = driver.allocate(size), driver.pin(size)
        # For each frame, the number of rows and then room for them all.
        self._results, self._stride = pinned.array.data.cast("f"), 1 + max_objects * self.width
        pointers = (pointer, self._keys.pointer, self._passed.pointer, self.kept.pointer, pinned.pointer)
        self._settings = struct.pack(
            "<5Q5i4x", *pointers, count, self.width, max_objects, point_size, rotated
        )

    def enqueue(self, frames: int, stream: Stream) -> None:
        for kernel, grid, block in self._launches:
            self._driver.launch(kernel, grid, block, struct.pack("<Q", frames) + self._settings, stream)

    def rows(self, index: int) -> np.ndarray:
        """Copies out a frame's rows. NumPy's own copy may hand the GIL over, which costs far more."""
        start = index * self._stride + 1
        count = int(self._results[start - 1])
        copied = bytearray(self._results[start : start + count * self.width])
        return np.ndarray((count, self.width), np.float32, copied)
