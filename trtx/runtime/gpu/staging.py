"""Gathers a batch's frames, and what the kernels must know of them, on their way to the device."""

import math
import struct
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Postprocess, Preprocess
from trtx.nvidia.cuda import Driver, Stream
from trtx.runtime.backend import Vacancies, copy_rows
from trtx.runtime.gpu.filters import Filters
from trtx.runtime.sizing import FRAME_SIZES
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


def sampled_rows(placement: Placement) -> np.ndarray:
    """[resized rows, 1 or 2]: the frame's rows that letterbox.cu blends for each."""
    source, resized = int(placement.window[0]), placement.size[0]
    centres = ((np.arange(resized) + 0.5) * (1 / (resized / source)) - 0.5).astype(np.float32)
    below = np.floor(centres)
    taps = 1 if (below == centres).all() else 2
    return int(placement.origin[0]) + np.clip(below.astype(np.intp)[:, None] + np.arange(taps), 0, source - 1)


@lru_cache(FRAME_SIZES)
def _geometry(p: Placement, packed: int = 0) -> bytes:
    return _GEOMETRY.pack(*p.origin, *p.window, *p.frame, *p.corner, *p.size, packed, *p.offset, *p.gain)


@lru_cache(256)
def _sampling(placement: Placement, skip_rows: bool) -> tuple[np.ndarray | None, bytes]:
    """Returns the rows of a host frame to upload, if not all, and the geometry of what is uploaded."""
    height = placement.frame[0]
    if skip_rows and placement.size[0] < height and (rows := sampled_rows(placement)).size < height:
        return rows.ravel(), _geometry(placement, rows.shape[1])
    return None, _geometry(placement)


@lru_cache(64)
def _waiter(driver: Driver, stream: int | None) -> Callable[[], None]:
    """Returns what waits for a producer's stream. Its frames share one, so a batch of them waits once."""

    def wait() -> None:
        if stream is not None:
            with driver.current():
                driver.wait_for_producer(stream)

    return wait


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
        # The latest array's shape, the rows of it that are copied, and their bytes.
        self._copied: tuple[tuple[int, ...], np.ndarray | None, int] | None = None
        self._wanted = 0  # bytes of pixels to grow to, once the batch that ran out of room has gone
        self._allocate(capacity * pixels * 3)

    def _allocate(self, pixel_bytes: int) -> None:
        size = self._start + pixel_bytes
        with self._driver.current():
            self._host, self._device = self._driver.pin(size).array, self._driver.allocate(size)
        self.frames = self._device.pointer  # moves only when larger frames make it grow

    def reserve(self, frame: Frame, placement: Placement, settings: Postprocess) -> Callable[[], None] | None:
        """As `Lane.reserve`, but the caller counts the frames."""
        if isinstance(frame, DeviceFrame):
            self._borrowed.append(frame)
            self._describe(frame.pointer, frame.strides, _geometry(placement), settings)
            return _waiter(self._driver, frame.stream)
        if isinstance(frame, YuvFrame):
            return self._reserve_yuv(frame, placement, settings)
        rows, geometry = _sampling(placement, self._skip_rows)
        height, (_, width, channels) = len(frame if rows is None else rows), frame.shape
        size = height * width * channels
        if not self._make_room(size):
            return None
        target = self._host[self._end : self._end + size].reshape(height, width, channels)
        self._describe(self.frames + self._end, (width * channels, channels, 1), geometry, settings)
        if self._capacity == 1 and rows is None and frame.flags.c_contiguous:
            return partial(self._send, frame)
        self._end += size
        self._copied = frame.shape, rows, size
        return partial(copy_rows, frame, rows, target)

    def vacancies(self, places: int, pinned: Container[int]) -> Vacancies | None:
        """As `Lane.vacancies`, up to this many places in all."""
        if self._copied is None:
            return None
        shape, rows, size = self._copied
        places = min(places, (len(self._host) - self._start) // size)
        if places < 2:
            return None
        targets = self._host[self._start : self._start + places * size].reshape(places, -1, *shape[1:])
        return Vacancies(shape, rows, targets, pinned)

    def occupy(self, count: int) -> None:
        """Describes more frames like the first. Their structs differ from its own only in the pointer."""
        assert self._copied
        size, rest = self._copied[2], self._host.data[8 : _FRAME.size].tobytes()
        end = self._start + (1 + count) * size
        pointers = range(self.frames + self._start + size, self.frames + end, size)
        self._host.data[_FRAME.size : (1 + count) * _FRAME.size] = b"".join(
            [pointer.to_bytes(8, "little") + rest for pointer in pointers]
        )
        self._count, self._end = 1 + count, end

    def _reserve_yuv(
        self, frame: YuvFrame, placement: Placement, settings: Postprocess
    ) -> Callable[[], None] | None:
        geometry, halved = _geometry(placement), frame.subsampled
        if frame.on_device:
            self._borrowed.append(frame)
            planes = [plane for plane in frame.planes if isinstance(plane, DeviceFrame)]
            fills = [_waiter(self._driver, stream) for stream in {plane.stream for plane in planes}]
        else:
            arrays = [plane for plane in frame.planes if isinstance(plane, np.ndarray)]
            rows: list[np.ndarray | None] = [None] * len(arrays)
            # Each sampled row brings its own row of chroma, so skipping does not always save bytes.
            sampled, packed = _sampling(placement, self._skip_rows and frame.orientation == 1)
            if sampled is not None and sum(len(sampled) * x[0].size - x.size for x in arrays) < 0:
                rows = [sampled, *[sampled >> int(halved[0])] * (len(arrays) - 1)]
                geometry, halved = packed, (False, halved[1])
            shapes = [(len(x if r is None else r), *x.shape[1:]) for x, r in zip(arrays, rows, strict=True)]
            if not self._make_room(sum(map(math.prod, shapes))):
                return None
            taken = [self._take(shape) for shape in shapes]
            planes, targets = [device for device, _ in taken], [host for _, host in taken]
            fills = [partial(copy_rows, *each) for each in zip(arrays, rows, targets, strict=True)]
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
        if self._wanted and not self._count:
            wanted, self._wanted = self._wanted, 0
            with suppress(TrtxError, MemoryError):  # the frames still run, in smaller batches
                self._allocate(wanted)
        if self._end + size <= len(self._host):
            return True
        if not self._count:
            self._allocate(self._room_for(size))
            return True
        room = self._room_for(-(-(self._end - self._start + size) // (self._count + 1)))
        if self._start + room > len(self._host):
            self._wanted = room
        return False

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

    def upload(self, batch: int) -> None:
        """All that has not gone up yet. Places in the batch that no frame has taken are left blank."""
        if self._count < batch:
            self._host.data[self._count * _FRAME.size : batch * _FRAME.size] = _BLANK * (batch - self._count)
        self._driver.upload(self.frames, self._host[: self._end], self._stream)

    def clear(self) -> None:
        self._end, self._count, self._borrowed, self._copied = self._start, 0, [], None
        self._filters.release()
