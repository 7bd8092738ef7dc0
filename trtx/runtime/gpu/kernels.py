"""Launches the kernels before and after the engine. The structs are those of the .cu files."""

import struct
from functools import cache
from pathlib import Path

import numpy as np

from trtx.formats.manifest import Preprocess, Tensor
from trtx.nvidia.cuda import Driver, Stream
from trtx.runtime.gpu import layout
from trtx.tasks.image.preprocess import statistics

BLOCK = 256
_INTERPOLATIONS = ("linear", "pil-bilinear", "pil-bicubic")


@cache
def source(name: str) -> str:
    return "\n".join(
        Path(__file__).with_name(part).read_text(encoding="utf-8") for part in ("frame.cu", name)
    )


class Letterbox:
    """Fills the engine's input at `pointer`. `shape` is the input's before any folding."""

    def __init__(
        self, driver: Driver, tensor: Tensor, shape: tuple[int, ...], pointer: int, preprocess: Preprocess
    ) -> None:
        batch, channels, height, width = shape
        mean, deviation = statistics(preprocess, 3)
        self._driver = driver
        self._kernel = driver.kernel(source("letterbox.cu"), "letterbox")
        self._grid = (-(-height * width // BLOCK), batch)
        self._settings = struct.pack(
            "<Q4q8i7f4x",
            *(pointer, *layout.strides(tensor, shape), height, width, channels, tensor.fold),
            *(tensor.dtype == "float16", _INTERPOLATIONS.index(preprocess.interpolation)),
            *(preprocess.order == "rgb", preprocess.pad, preprocess.divide, *mean.flat, *deviation.flat),
        )

    def enqueue(self, frames: int, stream: Stream) -> None:
        self._driver.launch(
            self._kernel, self._grid, BLOCK, struct.pack("<Q", frames) + self._settings, stream
        )


class Suppression:
    """NMS over the candidates at `pointer`. The kept rows go straight into pinned memory."""

    def __init__(
        self,
        driver: Driver,
        shape: tuple[int, ...],
        pointer: int,
        max_objects: int,
        point_size: int = 0,
        turned: bool = False,
    ) -> None:
        batch, count, self.width = shape
        self._driver, self.max_objects = driver, max_objects
        grid = (-(-count // BLOCK), batch)
        launches = [
            ("gather", grid, BLOCK),
            *[("strike", grid, BLOCK)] * turned,
            ("suppress", (1, batch), 512),
        ]
        self._launches = [
            (driver.kernel(source("nms.cu"), name), grid, block) for name, grid, block in launches
        ]
        self._keys, self._passed = driver.allocate(2 * batch * count * 8), driver.allocate(batch * 4)
        size = batch * (1 + max_objects * self.width) * 4
        self.kept, pinned = driver.allocate(size), driver.pin(size)
        self._results = pinned.array.view(np.float32).reshape(batch, -1)
        pointers = (pointer, self._keys.pointer, self._passed.pointer, self.kept.pointer, pinned.pointer)
        self._settings = struct.pack("<5Q5i4x", *pointers, count, self.width, max_objects, point_size, turned)

    def enqueue(self, frames: int, stream: Stream) -> None:
        for kernel, grid, block in self._launches:
            self._driver.launch(kernel, grid, block, struct.pack("<Q", frames) + self._settings, stream)

    def rows(self, index: int) -> np.ndarray:
        results = self._results[index]
        return results[1 : 1 + int(results[0]) * self.width].reshape(-1, self.width).copy()


class Masking:
    """The masks of the objects that `suppression` keeps, from the prototypes at `pointer`."""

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
