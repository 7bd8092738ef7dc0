"""Frames from video files, cameras and streams, and frames into an MP4, through FFmpeg's libraries."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from trtx.errors import TrtxError
from trtx.serve.decoders import Decoding
from trtx.serve.sources import Stream
from trtx.tasks.image.frames import MAX_PIXELS, Moment

PATIENCE = 15.0  # seconds for which a stream may be silent
_SLACK = 0.25  # seconds by which a whole file may fall short of the length that it declares
_CLOCK = Fraction(1, 90_000)  # MPEG's, which every usual frame rate divides
_AGAIN = "copy it again; the frames that could be decoded have run"
_CHECK = "check the source and the connection; if it is a recording, download it first"
# Before version 19, PyAV refuses a title that is not UTF-8 unless it is given this, which 19 does not take.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class Video:
    """An open video. `frames` may be called once, and closes it."""

    def __init__(self, source: Path | Stream, decoding: Decoding | None = None) -> None:
        self._source, self._decoding = source, decoding or Decoding()
        self._container = _open(source)
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise TrtxError("holds no video that can be decoded", "is it the right one?", place=source)
        decoder = self._stream.codec_context
        if decoder.width * decoder.height > MAX_PIXELS:
            self._container.close()
            raise TrtxError(f"its frames have more than {MAX_PIXELS:,} pixels", "scale it down", place=source)
        self._size = max(self._container.size or 0, 0)  # in bytes, if the source states it
        # What FFmpeg gives for an open-ended, fragmented MP4 is the length of the fragments seen so far.
        is_open_ended = "mp4" in self._container.format.name and not (self._stream.frames or self._size)
        duration = 0 if is_open_ended else (self._container.duration or 0) / av.time_base
        self.live = isinstance(source, Stream) and not duration
        self._rate = _fraction(self._stream.guessed_rate, 25)
        self.length = self._stream.frames or round(duration * self._rate)
        decoder.options = {"max_pixels": str(MAX_PIXELS)}  # the size may change
        # With a thread a frame, FFmpeg holds frames back, and often fails to mark a damaged one.
        decoder.thread_type = "SLICE"
        self._stopped = threading.Event()
        self._matrix = np.eye(2)
        self.pixel_aspect = Fraction(1)  # an upright pixel's width over its height; set by the first frame

    def frames(self) -> Generator[tuple[Moment, np.ndarray], None, None]:
        """Upright BGR frames: all of a recording's, or whichever of a live source's is the newest.

        What can be decoded comes first, and then any error.
        """
        with closing(self._newest() if self.live else self._timed()) as frames:
            for moment, frame in frames:
                yield moment, _upright(frame.to_ndarray(format="bgr24"), self._matrix)

    def _newest(self) -> Generator[tuple[Moment, Any], None, None]:
        """A thread reads at the source's own pace, so that nothing waits in the system's buffers either."""
        newest: deque[tuple[Moment, Any]] = deque(maxlen=1)
        ending: list[Exception | None] = []
        changed = threading.Condition()

        def read() -> None:
            failure = None
            try:
                for item in self._timed():
                    with changed:
                        newest.append(item)
                        changed.notify()
            except Exception as error:
                failure = error
            with changed:
                ending.append(failure)
                changed.notify()

        reader = threading.Thread(target=read, name="trtx-live", daemon=True)
        reader.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: newest or ending)
                    if not newest:
                        break
                    item = newest.pop()
                yield item
        finally:
            self._stopped.set()
            reader.join(1)  # if the source is silent, the thread ends when its patience does
        if ending[0]:
            raise ending[0]

    def _timed(self) -> Generator[tuple[Moment, Any], None, None]:
        """Times start at 0 and always rise, though a source's own may be missing, or start again."""
        index, seconds, previous = -1, Fraction(), None
        kind = self._container.format.name
        with self._container:
            for index, frame in enumerate(self._decoded()):
                if index == 0:
                    self._read_geometry(frame)
                stamp = frame.dts if kind == "avi" else frame.pts  # an AVI stores no times of showing
                step = 0 if None in (previous, stamp) else (stamp - previous) * self._stream.time_base
                seconds += step if step > 0 else 1 / self._rate if index else 0
                previous = stamp
                yield Moment(index, float(seconds), self._rate), frame
        if index < 0:
            raise TrtxError("holds no frame that can be decoded", "is it the right one?", place=self._source)
        ended = self.live and not self._stopped.is_set()
        if ended and not _has_finished(self._source, kind, self._size, index + 1):
            raise TrtxError("broke off: the connection was closed or lost", _CHECK, place=self._source)

    def _read_geometry(self, first: Any) -> None:
        """As in a player, the container's aspect ratio overrides the codec's."""
        self._matrix = _display_matrix(first)
        stream = self._stream
        stored = _fraction(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio, 1)
        self.pixel_aspect = 1 / stored if _swaps_axes(self._matrix) else stored

    def _decoded(self) -> Iterator[Any]:
        damaged = False
        ends: dict[int, float] = {}
        try:
            for packet in self._container.demux():
                if self._stopped.is_set():
                    return
                if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = float((start + (packet.duration or 0)) * packet.time_base)
                    ends[packet.stream.index] = max(end, ends.get(packet.stream.index, 0))
                if packet.stream.index == self._stream.index:
                    damaged |= packet.is_corrupt
                    try:
                        for frame in packet.decode():
                            damaged |= frame.is_corrupt
                            yield frame
                    except av.InvalidDataError:
                        damaged = True
        except av.FFmpegError as error:
            remedy = _CHECK if self.live else _AGAIN
            raise TrtxError(f"broke off: {_reason(error)}", remedy, place=self._source) from None
        if not self.live:  # a live one is joined between key frames, and loses packets as a matter of course
            self._check_whole(ends, damaged)

    def _check_whole(self, ends: dict[int, float], damaged: bool) -> None:
        """`ends` are the seconds at which each track stopped. Sound may outlast the pictures."""
        if self._stream.duration and "mp4" in self._container.format.name:  # which declares each track's
            declared, reached = (
                self._stream.duration * self._stream.time_base,
                ends.get(self._stream.index, 0),
            )
        else:
            declared, reached = (self._container.duration or 0) / av.time_base, max(ends.values(), default=0)
        if reached < declared - max(_SLACK, 1.5 / self._rate):
            cause = f"is cut short: it ends at {reached:.1f} s of {float(declared):.1f} s"
            raise TrtxError(cause, _AGAIN, place=self._source)
        if damaged:
            raise TrtxError("is damaged or cut short: some frames are lost", _AGAIN, place=self._source)


def _open(source: Path | Stream) -> Any:
    try:
        if isinstance(source, Path):  # the prefix keeps a name with a colon from being taken for a protocol
            return av.open(f"file:{source}", **_ANY_METADATA)
        is_rtsp = source.address.lower().startswith("rtsp")  # over UDP, large frames arrive smeared
        return av.open(
            source.address,
            format="v4l2" if source.is_camera else None,
            container_options={"rtsp_flags": "prefer_tcp"} if is_rtsp else {},
            timeout=PATIENCE,
            **_ANY_METADATA,
        )
    except (av.FFmpegError, ValueError) as error:
        if isinstance(source, Stream):
            remedy = "check that it is plugged in and free" if source.is_camera else "check the address"
            raise TrtxError(f"cannot be opened: {_reason(error)}", remedy, place=source) from None
        if isinstance(error, FileNotFoundError | PermissionError):
            raise TrtxError(f"cannot be read: {error.strerror}", "check the path", place=source) from None
        raise TrtxError("is not a video, or is cut short", "copy it again", place=source) from None


def _has_finished(source: Path | Stream, kind: str, size: int, frames: int) -> bool:
    """Whether a live source that stopped had said that it would. `kind` is FFmpeg's name for its format.

    FFmpeg reports most lost connections as the end of a file, so that alone proves nothing.
    """
    if kind in ("hls", "dash"):  # a playlist gains a length when its broadcast is over
        with suppress(TrtxError), _open(source) as again:
            return bool(again.duration)
        return False
    is_snapshot = frames == 1 and kind.endswith(("_pipe", "image2"))
    is_local = str(source).startswith(("file:", "pipe:", "fd:"))
    return bool(size) or is_snapshot or is_local  # FFmpeg does report a download that falls short


def _fraction(ratio: Any, default: int) -> Fraction:
    """PyAV 19 has a type of its own for ratios. In every version, one that is unknown is false."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(default)


def _reason(error: Exception) -> str:
    """Not the error's own text, which holds the address with its password."""
    if isinstance(error, av.ExitError):
        return f"it was silent for {PATIENCE:g} s"
    return getattr(error, "strerror", None) or "this system's FFmpeg cannot read it"


def _display_matrix(frame: Any) -> np.ndarray:
    """How a player shows the stored pixels: the row [x, y] times this. A phone turns its video so."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]


def _swaps_axes(matrix: np.ndarray) -> bool:
    return abs(int(matrix[0, 1])) > abs(int(matrix[0, 0]))


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if _swaps_axes(matrix):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    return np.ascontiguousarray(pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1])


class Recording:
    """An H.264 MP4. It is written in fragments, so that even after a kill all but its last seconds play."""

    def __init__(self, path: Path, rate: Fraction, pixel_aspect: Fraction = Fraction(1)) -> None:
        self._path, self._tick = path, -1
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            options = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
            self._container = av.open(f"file:{path}", "w", "mp4", container_options=options)
            self._stream = self._container.add_stream(
                "libx264", rate, {"preset": "veryfast", "tune": "zerolatency", "colorspace": "bt470bg"}
            )
            self._encoder = self._stream.codec_context
            self._encoder.time_base = _CLOCK
            self._encoder.sample_aspect_ratio = pixel_aspect
        self._duration = round(1 / rate / _CLOCK)

    def add(self, rgb: np.ndarray, seconds: float) -> None:
        """A frame of another size than the first is scaled to it."""
        height, width = rgb.shape[:2]
        if height % 2 or width % 2:  # colour is stored for 2x2 pixels
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if self._tick < 0:
            self._encoder.height, self._encoder.width = rgb.shape[:2]
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        self._tick = max(self._tick + 1, round(seconds / _CLOCK))
        frame.pts, frame.time_base = self._tick, _CLOCK
        with self._writing():
            self._encode(frame)

    def close(self) -> None:
        with self._writing(), self._container:
            if self._tick >= 0:
                self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._duration
            self._container.mux(packet)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise TrtxError(
                f"cannot be written: {error.strerror}",
                "choose a writable folder with enough free space; H.264 holds up to 16,384 pixels a side",
                place=self._path,
            ) from error
