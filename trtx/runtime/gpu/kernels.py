"""Launches the kernels that fill an engine's inputs. Their structs are those of letterbox.cu and feed.cu."""

import struct
from collections.abc import Mapping

import numpy as np

from trtx.formats.manifest import Preprocess, TensorInfo
from trtx.graph import dims
from trtx.nvidia.cuda import Driver, Kernel, Memory, Stream
from trtx.nvidia.engines import layout
from trtx.nvidia.plugins.end2end import INTERPOLATIONS
from trtx.tasks import end2end
from trtx.tasks.image.frames import has_bands
from trtx.tasks.image.preprocess import statistics
from trtx.tasks.kernels import BLOCK, source


class InputKernel:
    """A kernel whose struct is a pointer to the batch's frames, and then settings that never change."""

    def __init__(self, driver: Driver, kernel: Kernel, threads: int, batch: int, settings: bytes) -> None:
        self._driver, self._kernel, self._settings = driver, kernel, settings
        self._grid = (-(-threads // BLOCK), batch)

    def enqueue(self, frames: int, stream: Stream) -> None:
        self._driver.launch(
            self._kernel, self._grid, BLOCK, struct.pack("<Q", frames) + self._settings, stream
        )


class Feeding(InputKernel):
    """Fills the inputs of an end2end engine with frames of this NCHW shape, and with their settings."""

    def __init__(
        self, driver: Driver, shape: tuple[int, ...], buffers: Mapping[str, Memory], classes: int
    ) -> None:
        batch, _, height, width = shape
        pointers = (buffers[x].pointer if x in buffers else 0 for x in (end2end.FRAMES, *end2end.SETTINGS))
        kernel = driver.kernel(source("letterbox.cu", "feed.cu"), "feed")
        settings = struct.pack("<5Q3i4x", *pointers, height, width, classes)
        super().__init__(driver, kernel, max(height * width, classes), batch, settings)


class Letterbox(InputKernel):
    """Fills the engine's input at `pointer`. `shape` is the input's before any folding."""

    def __init__(
        self, driver: Driver, tensor: TensorInfo, shape: tuple[int, ...], pointer: int, preprocess: Preprocess
    ) -> None:
        batch, channels, height, width = shape
        name, room = ("letterbox_bands", dims.MAX_CHANNELS) if has_bands(channels) else ("letterbox", 3)
        mean, deviation = (np.resize(values, room) for values in statistics(preprocess, channels))
        settings = struct.pack(
            f"<Q4q8if4x{2 * room}f",
            *(pointer, *layout.strides(tensor, shape), height, width, channels, tensor.fold),
            *(tensor.dtype == "float16", INTERPOLATIONS.index(preprocess.interpolation)),
            *(preprocess.order == "rgb", preprocess.pad, preprocess.divide, *mean.flat, *deviation.flat),
        )
        super().__init__(driver, driver.kernel(source("letterbox.cu"), name), height * width, batch, settings)
