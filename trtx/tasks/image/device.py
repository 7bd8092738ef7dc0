"""Pixels in device memory. Colour order and orientation are changes of strides, which copy nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx.tasks.image.orientation import steps

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream


@dataclass(frozen=True)
class DeviceFrame:
    """Bytes that kernels can read where they are: a whole frame, or one plane of a `YuvFrame`."""

    pointer: int
    shape: tuple[int, int]
    strides: tuple[int, ...]  # bytes between rows, pixels and channels; they may be negative
    stream: int | None  # to wait for, numbered as `__cuda_array_interface__` does
    owner: object
    channels: int = 3

    @classmethod
    def of(cls, array: Any) -> DeviceFrame:
        """Describes a CUDA array of bytes, shaped [height, width] or [height, width, channels]."""
        interface = array.__cuda_array_interface__
        height, width, channels = (*interface["shape"], 1)[:3]
        strides = (*(interface.get("strides") or (width * channels, channels)), 1)[:3]
        # PyTorch names no stream; its work is on the default one unless the caller chose another.
        return cls(
            interface["data"][0], (height, width), strides, interface.get("stream", 1), array, channels
        )

    def rgb_to_bgr(self) -> DeviceFrame:
        """Returns a view with the three colours reversed, for decoders that give RGB."""
        row, pixel, channel = self.strides
        return replace(self, pointer=self.pointer + 2 * channel, strides=(row, pixel, -channel))

    def upright(self, orientation: int) -> DeviceFrame:
        """Returns an upright view of pixels that are stored in this EXIF orientation."""
        transposed, *flips = steps(orientation)
        height, width = self.shape[::-1] if transposed else self.shape
        strides = [*self.strides[1::-1], self.strides[2]] if transposed else [*self.strides]
        pointer = self.pointer
        for axis, side in enumerate((height, width)):
            if flips[axis]:
                pointer += (side - 1) * strides[axis]
                strides[axis] *= -1
        return replace(self, pointer=pointer, shape=(height, width), strides=tuple(strides))

    def download(self, driver: Driver, stream: Stream) -> np.ndarray:
        """Copies the pixels to the host, as [height, width, channels]."""
        shape = (*self.shape, self.channels)
        reaches = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
        with driver.current():
            if self.stream is not None:
                driver.wait_for_producer(self.stream)
            driver.download(span, self.pointer - before, stream)
            driver.synchronize(stream)
        return np.ndarray(shape, np.uint8, span, before, self.strides)
