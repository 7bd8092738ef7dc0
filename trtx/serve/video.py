"""Frames from video files, cameras and streams, with their times, and what is wrong with the source."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from trtx.errors import TrtxError
from trtx.serve.decoders import Decoding
from trtx.serve.sources import Stream
from trtx.serve.video_decoder import VideoDecoder
from trtx.tasks.image.frames import MAX_PIXELS, Frame, Moment
from trtx.tasks.image.orientation import steps

PATIENCE = 15.0  # seconds for which a stream may be silent
_SLACK = 0.25  # seconds by which a whole file may fall short of the length that it declares
_AGAIN = "copy it again; the frames that could be decoded have run"
_CHECK = "check the source and the connection; if it is a recording, download it first"
# Before version 19, PyAV refuses a title that is not UTF-8 unless it is given this, which 19 does not take.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class Video:
    """An open video. `frames` may be called once, and closes it."""

    def __init__(self, source: Path | Stream, decoding: Decoding | None = None) -> None:
        self._source = source
        self._container = _open(source)
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise TrtxError("holds no video that can be decoded", "is it the right one?", place=source)
        decoder = self._stream.codec_context
        if decoder.width * decoder.height > MAX_PIXELS:
            self._container.close()
            raise TrtxError(f"its frames have more than {MAX_PIXELS:,} pixels", "scale it down", place=source)
        self.size = max(self._container.size or 0, 0)  # in bytes, if the source states it
        # What FFmpeg gives for an open-ended, fragmented MP4 is the length of the fragments seen so far.
        is_open_ended = "mp4" in self._container.format.name and not (self._stream.frames or self.size)
        duration = 0 if is_open_ended else (self._container.duration or 0) / av.time_base
        self.live = isinstance(source, Stream) and not duration
        self._rate = _fraction(self._stream.guessed_rate, 25)
        self.length = self._stream.frames or round(duration * self._rate)
        self._decoder = VideoDecoder(
            self._stream,
            source,
            decoding or Decoding(),
            live=self.live,
            length=self.length,
            max_pixels=MAX_PIXELS,
        )
        self._stopped = threading.Event()
        self._ends: dict[int, int] = {}  # where each track has got to, in its own ticks
        self._damaged = False
        self._failure: TrtxError | None = None
        self.pixel_aspect = Fraction(1)  # an upright pixel's width over its height; set by the first frame

    def frames(self) -> Generator[tuple[Moment, Frame], None, None]:
        """Yields all of a recording's frames, or whichever of a live source's is the newest.

        What can be decoded comes first, and then any error. A frame is valid while anything refers to it.
        """
        return self._newest() if self.live else self._timed()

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
        index, ticks, previous = -1, 0, None
        kind, tick, period = self._container.format.name, _fraction(self._stream.time_base, 1), 1 / self._rate
        # Both in one unit, since sums of integers stay exact, and are far quicker than those of fractions.
        second = tick.denominator * period.denominator
        per_tick, per_frame = int(tick * second), int(period * second)
        with self._container, closing(self._decoded()) as decoded:
            for index, (stamp, frame) in enumerate(decoded):
                if index == 0:
                    self._read_pixel_aspect()
                elif stamp is not None and previous is not None and stamp > previous:
                    ticks += (stamp - previous) * per_tick
                else:
                    ticks += per_frame
                previous = stamp
                yield Moment(index, ticks / second, self._rate), frame
        if index < 0:
            raise TrtxError("holds no frame that can be decoded", "is it the right one?", place=self._source)
        ended = self.live and not self._stopped.is_set()
        if ended and not _has_finished(self._source, kind, self.size, index + 1):
            raise TrtxError("broke off: the connection was closed or lost", _CHECK, place=self._source)

    def _read_pixel_aspect(self) -> None:
        """As in a player, the container's aspect ratio overrides the codec's."""
        stream = self._stream
        stored = _fraction(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio, 1)
        self.pixel_aspect = 1 / stored if steps(self._decoder.orientation)[0] else stored

    def _decoded(self) -> Generator[tuple[int | None, Frame], None, None]:
        try:
            yield from self._decoder.frames(self._packets())
        except av.FFmpegError as error:
            self._break_off(error)
        if self._failure:
            raise self._failure
        # A live one is joined between key frames, and loses packets as a matter of course.
        if not self.live:
            self._check_whole()

    def _packets(self) -> Iterator[Any]:
        """Yields the video's packets. A failure to read is kept until the frames before it have come out."""
        ends, own = self._ends, self._stream.index
        try:
            for packet in self._container.demux():
                if self._stopped.is_set():
                    return
                track = packet.stream_index
                if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                    ends[track] = max(start + (packet.duration or 0), ends.get(track, 0))
                if track == own and packet.size:
                    self._damaged |= packet.is_corrupt
                    yield packet
        except av.FFmpegError as error:
            self._break_off(error)

    def _break_off(self, error: Exception) -> None:
        remedy = _CHECK if self.live else _AGAIN
        self._failure = TrtxError(f"broke off: {_reason(error)}", remedy, place=self._source)

    def _check_whole(self) -> None:
        """Compares where the tracks stopped with the declared length. Sound may outlast the pictures."""
        tracks = self._container.streams
        ends = {n: float(end * _fraction(tracks[n].time_base, 1)) for n, end in self._ends.items()}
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
        suspect = self._decoder.suspect
        if self._damaged or self._decoder.damaged or (suspect and not self.size):  # a pipe is read only once
            raise TrtxError("is damaged or cut short: some frames are lost", _AGAIN, place=self._source)
        if suspect:  # NVDEC does not say which of the open videos was damaged, so FFmpeg has a look
            deque(Video(self._source).frames(), maxlen=0)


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
