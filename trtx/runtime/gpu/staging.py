"""Gathers a batch's frames, and what the kernels must know of them, on their way to the device."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from trtx.formats.manifest import Postprocess, Preprocess
from trtx.nvidia.cuda import Driver, Stream
from trtx.tasks.image.frames import DeviceFrame, Frame
from trtx.tasks.image.placement import Placement

# frame.cu's struct: where the pixels are, the geometry, and the thresholds.
_GEOMETRY = struct.Struct("<4d7i4f")
_FRAME = struct.Struct(f"<Q3q{_GEOMETRY.size}s2f4x")
_BLANK = _FRAME.pack(0, 0, 0, 0, b"", float("inf"), 0)  # all padding, and nothing passes


@dataclass(frozen=True)
class _Sampling:
    rows: np.ndarray | None  # those to upload, if not all
    whole: bytes  # the geometry, for a frame that has all its rows
    packed: bytes


def sampled_rows(placement: Placement) -> np.ndarray:
    """[resized rows, 1 or 2]: the frame's rows that letterbox.cu blends for each."""
    source, resized = int(placement.window[0]), placement.size[0]
    centres = ((np.arange(resized) + 0.5) * (1 / (resized / source)) - 0.5).astype(np.float32)
    below = np.floor(centres)
    taps = 1 if (below == centres).all() else 2
    return int(placement.origin[0]) + np.clip(below.astype(np.intp)[:, None] + np.arange(taps), 0, source - 1)


@lru_cache(256)
def _sampling(p: Placement, skip_rows: bool) -> _Sampling:
    def geometry(packed: int) -> bytes:
        return _GEOMETRY.pack(*p.origin, *p.window, *p.frame, *p.corner, *p.size, packed, *p.offset, *p.gain)

    if skip_rows and (rows := sampled_rows(p)).size < p.frame[0]:
        return _Sampling(rows.ravel(), geometry(0), geometry(rows.shape[1]))
    return _Sampling(None, geometry(0), geometry(0))


def _copy(frame: np.ndarray, rows: np.ndarray | None, target: np.ndarray) -> None:
    if rows is None:
        np.copyto(target, frame)
    elif frame.flags.c_contiguous:
        np.take(frame, rows, 0, target, "clip")  # "clip" copies with no buffer between
    else:  # `take` would first copy the whole frame
        target[...] = frame[rows]


class Staging:
    """A pinned buffer and its twin on the device: `capacity` Frame structs, then the pixels.

    A batch goes up in one upload, which costs the threads that fill it least. Where a batch is one frame,
    latency is what counts, and CUDA takes a whole frame from where it lies sooner than it is copied here.
    """

    def __init__(
        self, driver: Driver, stream: Stream, capacity: int, preprocess: Preprocess, pixels: int
    ) -> None:
        self._driver, self._stream, self._capacity = driver, stream, capacity
        self._skip_rows = preprocess.skip_rows and preprocess.interpolation == "linear"
        self._start = self._end = capacity * _FRAME.size
        self._borrowed: list[DeviceFrame] = []  # kept alive until the batch has run
        self._count = 0
        self._allocate(capacity * pixels * 3)

    def _allocate(self, pixel_bytes: int) -> None:
        size = self._start + pixel_bytes
        with self._driver.current():
            self._host, self._device = self._driver.pin(size).array, self._driver.allocate(size)
        self.frames = self._device.pointer  # moves only when a frame larger than any before makes it grow

    def reserve(self, frame: Frame, placement: Placement, settings: Postprocess) -> Callable[[], None] | None:
        """As `Lane.reserve`, but the caller counts the frames."""
        sampling = _sampling(placement, self._skip_rows)
        if isinstance(frame, DeviceFrame):
            self._borrowed.append(frame)
            self._describe(frame.pointer, frame.strides, sampling.whole, settings)
            return partial(self._wait, frame.stream)
        height, width = len(frame if sampling.rows is None else sampling.rows), frame.shape[1]
        size = height * width * 3
        if self._end + size > len(self._host):
            if self._count:
                return None
            self._allocate(self._room_for(size))
        target = self._host[self._end : self._end + size].reshape(height, width, 3)
        self._describe(self.frames + self._end, (width * 3, 3, 1), sampling.packed, settings)
        if self._capacity == 1 and sampling.rows is None and frame.flags.c_contiguous:
            return partial(self._send, frame)
        self._end += size
        return partial(_copy, frame, sampling.rows, target)

    def _room_for(self, size: int) -> int:
        """A whole batch of such frames, up to 256 MB, rounded up so that the buffers seldom grow."""
        return 1 << (max(size, min(size * self._capacity, 1 << 28)) - 1).bit_length()

    def _describe(
        self, pointer: int, strides: tuple[int, ...], geometry: bytes, settings: Postprocess
    ) -> None:
        offset = self._count * _FRAME.size
        _FRAME.pack_into(self._host.data, offset, pointer, *strides, geometry, settings.conf, settings.iou)
        self._count += 1

    def _send(self, frame: np.ndarray) -> None:
        with self._driver.current():
            self._driver.upload(self.frames + self._start, frame, self._stream)

    def _wait(self, stream: int | None) -> None:
        if stream is not None:
            with self._driver.current():
                self._driver.wait_for_producer(stream)

    def upload(self, batch: int) -> None:
        """All that has not gone up yet. Places in the batch that no frame has taken are left blank."""
        if self._count < batch:
            self._host.data[self._count * _FRAME.size : batch * _FRAME.size] = _BLANK * (batch - self._count)
        self._driver.upload(self.frames, self._host[: self._end], self._stream)

    def clear(self) -> None:
        self._end, self._count, self._borrowed = self._start, 0, []
