"""Puts a whole frame on the device, so that many regions of it can run for the price of one upload."""

import weakref
from collections import deque

import numpy as np

from trtx.nvidia.cuda import Driver, Memory, Stream
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame, to_bgr
from trtx.tasks.image.yuv import YuvFrame


class _Lease:
    """Owns an uploaded frame's memory for as long as any view of the frame lives."""


class Uploader:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        # Memory is used again, since freeing it waits for everything that the GPU is doing.
        self._spare: deque[tuple[Memory, Stream]] = deque(maxlen=4)

    def upload(self, frame: Frame) -> DeviceFrame:
        """Returns the frame on the device, as BGR or as its own bands. Any thread may call this."""
        if isinstance(frame, DeviceFrame):
            return frame
        driver, lease = self._driver, _Lease()
        size = frame.shape[0] * frame.shape[1] * 3 if isinstance(frame, YuvFrame) else frame.size
        with driver.current():
            memory, stream = buffer = self._buffer(size)
            weakref.finalize(lease, self._spare.append, buffer).atexit = False
            if isinstance(frame, YuvFrame):  # a region may start between two samples of chroma
                frame = to_bgr(frame.download(driver, stream))
            pixels = np.ascontiguousarray(frame)
            driver.upload(memory.pointer, pixels, stream)
            driver.synchronize(stream)
        height, width, channels = pixels.shape
        strides = (width * channels, channels, 1)
        return DeviceFrame(memory.pointer, (height, width), strides, None, lease, channels)

    def _buffer(self, size: int) -> tuple[Memory, Stream]:
        try:
            while (buffer := self._spare.pop())[0].size < size:
                pass
        except IndexError:
            return self._driver.allocate(size), self._driver.stream()
        return buffer
