"""Instance masks, each kept as the bits inside its box, and the launch of masks.cu, which equals them."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pycocotools import mask as run_lengths

from trtx.tasks.image.placement import Placement, Size
from trtx.tasks.kernels import BLOCK, source
from trtx.tasks.nms import Suppression

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream


def run_length_json(mask: np.ndarray) -> dict[str, Any]:
    """Returns a mask in COCO's compressed run-length form."""
    encoded = run_lengths.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": str(encoded["counts"], "ascii")}


def regions(boxes: np.ndarray) -> np.ndarray:
    """[objects, 4]: the left, top, width and height of the whole pixels inside each box."""
    corners = np.ceil(boxes[:, :4]).astype(np.int64)
    return np.hstack([corners[:, :2], np.maximum(corners[:, 2:] - corners[:, :2], 0)])


def word_counts(boxes: np.ndarray) -> np.ndarray:
    _, _, widths, heights = regions(boxes).T
    return (widths + 31) // 32 * heights


@dataclass(frozen=True, eq=False)
class Masks:
    frame: Size
    words: np.ndarray  # object by object, row by row; a row fills whole uint32s, from the lowest bit

    def taken(self, boxes: np.ndarray, indices: np.ndarray) -> Masks:
        """Returns the masks of the objects at these indices. `boxes` are those of all the objects."""
        edges = np.concatenate([[0], np.cumsum(word_counts(boxes))])
        parts = (self.words[edges[index] : edges[index + 1]] for index in indices)
        return Masks(self.frame, np.concatenate([self.words[:0], *parts]))

    def unpacked(self, boxes: np.ndarray) -> Iterator[np.ndarray]:
        """Each object's mask at the frame's size."""
        ends = np.cumsum(word_counts(boxes))
        for (left, top, width, height), words in zip(
            regions(boxes), np.split(self.words, ends), strict=False
        ):
            mask = np.zeros(self.frame, bool)
            if words.size:
                bits = np.unpackbits(words.view(np.uint8).reshape(height, -1), 1, width, "little")
                mask[top : top + height, left : left + width] = bits
            yield mask


def decode(rows: np.ndarray, prototypes: np.ndarray, placement: Placement) -> Masks:
    """Where each object's blend of the prototypes, sampled bilinearly at the frame's pixels, is positive.

    `rows` have their boxes in the frame's pixels, and their coefficients from column 6.
    """

    def taps(axis: int, start: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cells = prototypes.shape[1 + axis]
        gain, offset = np.float32(placement.gain[axis]), np.float32(placement.offset[axis])
        in_network = (np.arange(start, start + count, dtype=np.float32) + 0.5) * gain + offset
        position = np.clip(in_network * np.float32(cells / placement.network[axis]) - 0.5, 0, cells - 1)
        first = position.astype(np.intp)
        return first, np.minimum(first + 1, cells - 1), position - np.floor(position)

    packed = [np.zeros(0, np.uint8)]
    for row, (left, top, width, height) in zip(rows, regions(rows), strict=True):
        logits = np.tensordot(row[6:], prototypes, 1)
        (above, below, down), (before, after, across) = taps(0, top, height), taps(1, left, width)
        lines = logits[:, before] * (1 - across) + logits[:, after] * across
        inside = lines[above] * (1 - down[:, None]) + lines[below] * down[:, None] > 0
        packed.append(np.packbits(np.pad(inside, [(0, 0), (0, -width % 32)]), 1, "little").ravel())
    return Masks(placement.frame, np.concatenate(packed).view(np.uint32))


class Masking:
    """Computes the masks of the objects that `suppression` keeps, from the prototypes at `pointer`."""

    def __init__(
        self,
        driver: Driver,
        shape: tuple[int, ...],
        pointer: int,
        suppression: Suppression,
        network: tuple[int, ...],
    ) -> None:
        self._batch, _, rows, columns = shape
        self._driver, self._kernel = driver, driver.kernel(source("masks.cu"), "masks")
        self._inputs = (suppression.kept.pointer, pointer)
        self._sizes = (
            suppression.width,
            suppression.max_objects,
            rows,
            columns,
            rows / network[0],
            columns / network[1],
        )
        self.grow(1 << 17)

    def grow(self, words: int) -> None:
        """Makes room for at least this many words of masks in each frame."""
        self.capacity = 1 << (words - 1).bit_length()
        self._pinned = self._driver.pin(self._batch * self.capacity * 4)
        self.words = self._pinned.array.view(np.uint32).reshape(self._batch, -1)

    def enqueue(self, frames: int, stream: Stream) -> None:
        call = struct.pack(
            "<4Qq4i2f", frames, *self._inputs, self._pinned.pointer, self.capacity, *self._sizes
        )
        self._driver.launch(self._kernel, (max(16, 1024 // self._batch), self._batch), BLOCK, call, stream)
