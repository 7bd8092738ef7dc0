"""Launches the letterbox, which fills the engine's input. Its struct is that of letterbox.cu."""

import struct

import numpy as np

from trtx.formats.manifest import Preprocess, TensorInfo
from trtx.graph import dims
from trtx.nvidia.cuda import Driver, Stream
from trtx.nvidia.engines import layout
from trtx.tasks.image.frames import has_bands
from trtx.tasks.image.preprocess import statistics
from trtx.tasks.kernels import BLOCK, source

_INTERPOLATIONS = ("linear", "pil-bilinear", "pil-bicubic")


class Letterbox:
    """Fills the engine's input at `pointer`. `shape` is the input's before any folding."""

    def __init__(
        self, driver: Driver, tensor: TensorInfo, shape: tuple[int, ...], pointer: int, preprocess: Preprocess
    ) -> None:
        batch, channels, height, width = shape
        name, room = ("letterbox_bands", dims.MAX_CHANNELS) if has_bands(channels) else ("letterbox", 3)
        mean, deviation = (np.resize(values, room) for values in statistics(preprocess, channels))
        self._driver = driver
        self._kernel = driver.kernel(source("letterbox.cu"), name)
        self._grid = (-(-height * width // BLOCK), batch)
        self._settings = struct.pack(
            f"<Q4q8if4x{2 * room}f",
            *(pointer, *layout.strides(tensor, shape), height, width, channels, tensor.fold),
            *(tensor.dtype == "float16", _INTERPOLATIONS.index(preprocess.interpolation)),
            *(preprocess.order == "rgb", preprocess.pad, preprocess.divide, *mean.flat, *deviation.flat),
        )

    def enqueue(self, frames: int, stream: Stream) -> None:
        self._driver.launch(
            self._kernel, self._grid, BLOCK, struct.pack("<Q", frames) + self._settings, stream
        )
