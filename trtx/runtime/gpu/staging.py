"""Gathers a batch's frames, and what the kernels must know of them, on their way to the device."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from trtx.formats.manifest import Postprocess, Preprocess
from trtx.nvidia.cuda import Driver, Stream
from trtx.runtime.gpu.filters import Filters
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame
from trtx.tasks.image.orientation import steps
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame, coefficients

# frame.cu's structs: where the pixels are, a YUV frame's colour, the geometry, the thresholds and the filter.
_CHROMA = struct.Struct("<2Q4q10i")
_GEOMETRY = struct.Struct("<4d7i4f")
_FRAME = struct.Struct(f"<Q3q{_CHROMA.size}s{_GEOMETRY.size}s2fiQi4x")
_BLANK = _FRAME.pack(0, 0, 0, 0, b"", b"", float("inf"), 0, 0, 0, 0)  # all padding, and nothing passes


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


def _call_each(tasks: Sequence[Callable[[], None]]) -> None:
    for task in tasks:
        task()


def _chroma(frame: YuvFrame, planes: Sequence[DeviceFrame], halved: Sequence[bool]) -> bytes:
    """Packs frame.cu's Chroma. `planes` are upright; `halved` is of the stored rows and columns."""
    u, v = planes[0], planes[-1]
    transposed, *flips = steps(frame.orientation)
    shifts = halved[::-1] if transposed else halved
    phases = (
        shift and flip and side % 2 for shift, flip, side in zip(shifts, flips, frame.shape, strict=True)
    )
    return _CHROMA.pack(
        *(u.pointer, v.pointer + (v.channels - 1) * v.strides[2], *u.strides[:2], *v.strides[:2]),
        *(*shifts, *phases, *coefficients(frame.matrix, frame.full_range)),
    )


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
        self._borrowed: list[Frame] = []  # kept alive until the batch has run
        self._filters = Filters(driver, stream)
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
        if isinstance(frame, YuvFrame):
            return self._reserve_yuv(frame, sampling, settings)
        if isinstance(frame, DeviceFrame):
            self._borrowed.append(frame)
            self._describe(frame.pointer, frame.strides, sampling.whole, settings)
            return partial(self._wait, frame.stream)
        height, (_, width, channels) = len(frame if sampling.rows is None else sampling.rows), frame.shape
        size = height * width * channels
        if not self._make_room(size):
            return None
        target = self._host[self._end : self._end + size].reshape(height, width, channels)
        self._describe(self.frames + self._end, (width * channels, channels, 1), sampling.packed, settings)
        if self._capacity == 1 and sampling.rows is None and frame.flags.c_contiguous:
            return partial(self._send, frame)
        self._end += size
        return partial(_copy, frame, sampling.rows, target)

    def _reserve_yuv(
        self, frame: YuvFrame, sampling: _Sampling, settings: Postprocess
    ) -> Callable[[], None] | None:
        geometry, halved = sampling.whole, frame.subsampled
        if frame.on_device:
            self._borrowed.append(frame)
            planes = [plane for plane in frame.planes if isinstance(plane, DeviceFrame)]
            fills = [partial(self._wait, stream) for stream in {plane.stream for plane in planes}]
        else:
            arrays = [plane for plane in frame.planes if isinstance(plane, np.ndarray)]
            rows: list[np.ndarray | None] = [None] * len(arrays)
            # Each sampled row brings its own row of chroma, so skipping does not always save bytes.
            sampled = sampling.rows if frame.orientation == 1 else None
            if sampled is not None and sum(len(sampled) * x[0].size - x.size for x in arrays) < 0:
                rows = [sampled, *[sampled >> int(halved[0])] * (len(arrays) - 1)]
                geometry, halved = sampling.packed, (False, halved[1])
            shapes = [(len(x if r is None else r), *x.shape[1:]) for x, r in zip(arrays, rows, strict=True)]
            if not self._make_room(sum(map(math.prod, shapes))):
                return None
            taken = [self._take(shape) for shape in shapes]
            planes, targets = [device for device, _ in taken], [host for _, host in taken]
            fills = [partial(_copy, *each) for each in zip(arrays, rows, targets, strict=True)]
        if frame.orientation != 1:
            planes = [plane.upright(frame.orientation) for plane in planes]
        luma, *chroma = planes
        self._describe(luma.pointer, luma.strides, geometry, settings, _chroma(frame, chroma, halved))
        return partial(_call_each, fills)

    def _take(self, shape: tuple[int, ...]) -> tuple[DeviceFrame, np.ndarray]:
        """Takes the next bytes for one plane, and returns them on the device and on the host."""
        start, self._end = self._end, self._end + math.prod(shape)
        host = self._host[start : self._end].reshape(shape)
        return DeviceFrame(
            self.frames + start, (shape[0], shape[1]), host.strides, None, None, shape[2]
        ), host

    def _make_room(self, size: int) -> bool:
        """Returns whether that many more bytes fit. The buffers can grow only while the batch is empty."""
        if self._end + size > len(self._host):
            if self._count:
                return False
            self._allocate(self._room_for(size))
        return True

    def _room_for(self, size: int) -> int:
        """A whole batch of such frames, up to 256 MB, rounded up so that the buffers seldom grow."""
        return 1 << (max(size, min(size * self._capacity, 1 << 28)) - 1).bit_length()

    def _describe(
        self,
        pointer: int,
        strides: tuple[int, ...],
        geometry: bytes,
        settings: Postprocess,
        chroma: bytes = b"",
    ) -> None:
        offset = self._count * _FRAME.size
        _FRAME.pack_into(
            self._host.data, offset, pointer, *strides, chroma, geometry, *self._filters.fields(settings)
        )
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
        self._filters.release()
