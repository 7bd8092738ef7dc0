"""Decodes a video's packets on the CPU, and describes FFmpeg's frames without converting them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np

from trtx.tasks.image.orientation import steps, upright
from trtx.tasks.image.yuv import YuvFrame

_PLANAR = {f"yuv{kind}{sampling}p" for kind in ("", "j", "a") for sampling in (420, 422, 440, 444)}
MATRIX_NUMBERS = {"bt709": 1, "bt601": 5, "bt2020": 9}  # H.273's, in which 6 is as 5, and 2 is unstated
_MATRICES = {number: name for name, number in MATRIX_NUMBERS.items()} | {6: "bt601", 2: "bt601"}
FULL_RANGE = 2
# A thread that has finished its frame waits until every earlier one has, and a key frame takes as long as
# five others. So it takes several threads to keep a core busy, and each holds a frame.
_THREADS_PER_CORE, _MAX_THREADS, _HELD_PIXELS = 3, 48, 100_000_000
_PEEKED = 8  # packets, from a key frame on, among which is the first to be shown
_USUAL_THREADS = 16  # the most that FFmpeg takes by itself


@dataclass(frozen=True)
class _Syntax:
    delimiter: bytes  # an access unit delimiter, which holds no picture
    length_at: int  # where an MP4's header gives the size of each unit's length


_SYNTAX = {"h264": _Syntax(b"\x09\xf0", 4), "hevc": _Syntax(b"\x46\x01\x50", 21)}


class CpuDecoder:
    """FFmpeg's decoder for one stream. `damaged` says whether it has met data that it could not decode."""

    def __init__(self, stream: Any, cores: float, live: bool, max_pixels: int) -> None:
        self.damaged = False
        self._context = context = stream.codec_context
        context.options = {"max_pixels": str(max_pixels)}  # the size may change
        # A thread a frame is several times as fast, but holds frames back, and needs `_wait_for_threads`.
        self._syntax = None if live else _SYNTAX.get(context.name)
        context.thread_type = "FRAME" if self._syntax else "SLICE"
        self._threads = threads(cores, context.width * context.height, by_frame=bool(self._syntax))
        context.thread_count = self._threads

    def decode(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Yields the frames of all the stream's remaining packets."""
        for packet in packets:
            yield from self._send(packet)
        if self._syntax:
            yield from self._wait_for_threads(self._syntax)
        yield from self._send(None)

    def peek(self, packets: Iterable[Any]) -> Any:
        """Takes packets until one gives a frame, and returns that or None. The decoder then starts afresh."""
        frames: list[Any] = []
        shown, has_key = 0, False
        for packet in packets:
            has_key |= packet.is_keyframe
            shown += has_key and not packet.is_discard
            # Frame threads give nothing until every one of them has a packet, unless they are flushed.
            frames = self._send(packet) or (self._send(None) if shown == _PEEKED else [])
            if frames or shown == _PEEKED:
                break
        self._context.flush_buffers()
        return next(iter(frames), None)

    def _send(self, packet: Any) -> list[Any]:
        try:
            frames: list[Any] = self._context.decode(packet)
        except av.InvalidDataError:
            self.damaged = True
            return []
        for frame in frames:
            self.damaged |= frame.is_corrupt
        return frames

    def _wait_for_threads(self, syntax: _Syntax) -> Iterator[Any]:
        """Gives each thread an empty packet, which it takes only once it has finished its last real one.

        Flushing at once would hand out a cut file's last frame before its thread has marked it as damaged,
        and an error during the flush would lose the frames behind it.
        """
        size = length_size(self._context)
        prefix = len(syntax.delimiter).to_bytes(size, "big") if size else b"\0\0\0\1"
        self._context.skip_frame = "ALL"  # or a packet with no picture is an error
        for _ in range(self._threads):
            yield from self._send(as_packet(prefix + syntax.delimiter))


def as_packet(data: bytes) -> Any:
    """Copies the data into a packet. One that borrowed it would lack FFmpeg's padding, and may outlive it."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet


def threads(cores: float, pixels: int, *, by_frame: bool = True) -> int:
    """Returns how many threads should decode frames of this size on so many cores."""
    if not by_frame:
        return min(int(cores) + 1, _USUAL_THREADS)
    most = max(_USUAL_THREADS, min(_MAX_THREADS, _HELD_PIXELS // max(pixels, 1)))
    return min(math.ceil(_THREADS_PER_CORE * cores), most)


def length_size(context: Any) -> int:
    """Returns the size of the length before each unit of H.264 or HEVC, or 0 if a start code is there."""
    header, at = context.extradata or b"", _SYNTAX[context.name].length_at
    return (header[at] & 3) + 1 if header.startswith(b"\1") and len(header) > at else 0


def colours(frame: Any) -> tuple[str | None, bool]:
    """Returns a frame's colour matrix, if the letterbox knows it, and whether its range is full."""
    is_full = frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj")
    return _MATRICES.get(frame.colorspace), is_full


def as_frame(frame: Any, orientation: int) -> YuvFrame | np.ndarray:
    """Returns a view of 8-bit planar YUV. Any other frame is converted to upright BGR."""
    matrix, is_full = colours(frame)
    if matrix and frame.format.name in _PLANAR and (planes := frame.planes)[0].line_size > 0:
        return YuvFrame(tuple(map(pixels, planes[:3])), matrix, is_full, orientation)
    return np.ascontiguousarray(upright(frame.to_ndarray(format="bgr24"), orientation))


def pixels(plane: Any) -> np.ndarray:
    """Returns a view of an 8-bit plane, as [rows, columns, 1]."""
    return np.ndarray((plane.height, plane.width, 1), np.uint8, plane, 0, (plane.line_size, 1, 1))


def read_orientation(frame: Any) -> int:
    """Returns EXIF's number for how a player turns the frame. A phone stores its video so."""
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1
    matrix = np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]  # the row [x, y] times this is shown
    transposed = abs(int(matrix[0, 1])) > abs(int(matrix[0, 0]))
    columns, rows = (matrix[::-1] if transposed else matrix).diagonal() < 0
    return next(number for number in range(1, 9) if steps(number) == (transposed, rows, columns))
