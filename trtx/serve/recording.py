"""A video with its results drawn on it, as an MP4."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from trtx.errors import TrtxError
from trtx.serve.avcodec import FULL_RANGE, MATRIX_NUMBERS
from trtx.serve.decoders import cores
from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.results import Result
from trtx.tasks.yuv_drawing import YuvCanvas

_CLOCK = Fraction(1, 90_000)  # MPEG's, which every usual frame rate divides
_AHEAD = 8  # frames that may wait to be drawn and encoded


class Recording:
    """An H.264 MP4. It is written in fragments, so that even after a kill all but its last seconds play.

    One thread draws and another feeds the encoder, so a failure is raised by a later call.
    """

    def __init__(
        self, path: Path, rate: Fraction, pixel_aspect: Fraction = Fraction(1), fonts: Fonts | None = None
    ) -> None:
        self._path, self._tick, self._fonts = path, -1, fonts or Fonts()
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()  # takes the name now, before another video of the same name looks for it
            options = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
            self._container = av.open(f"file:{path}", "w", "mp4", container_options=options)
            self._stream = self._container.add_stream(
                "libx264", rate, {"preset": "veryfast", "tune": "zerolatency"}
            )
            self._encoder = self._stream.codec_context
            self._encoder.time_base = _CLOCK
            self._encoder.sample_aspect_ratio = pixel_aspect
            # Each thread holds a frame back, and they are to hold no more than a second.
            self._encoder.thread_type = "FRAME"
            self._encoder.thread_count = max(1, min(3 * cores() // 2, int(rate), 32))
        self._duration = round(1 / rate / _CLOCK)
        self._look: tuple[str, bool] | None = None
        self._drawing = ThreadPoolExecutor(1, "trtx-draw")
        self._encoding = ThreadPoolExecutor(1, "trtx-encode")
        self._pending: deque[Future[None]] = deque()

    def add(self, frame: np.ndarray | YuvFrame, seconds: float, result: Result | None = None) -> None:
        """Adds a frame, which must not change afterwards. It gets the first one's size and colours."""
        if self._look is None:
            self._look = (frame.matrix, frame.full_range) if isinstance(frame, YuvFrame) else ("bt601", False)
        drawn = self._drawing.submit(self._draw, frame, result, *self._look)
        self._pending.append(self._encoding.submit(self._add, drawn, seconds))
        while self._pending and (len(self._pending) > _AHEAD or self._pending[0].done()):
            self._pending.popleft().result()

    def close(self) -> None:
        self._drawing.shutdown()
        self._encoding.shutdown()
        with self._writing(), self._container:
            if self._tick >= 0:
                self._encode(None)
        while self._pending:
            self._pending.popleft().result()

    def _draw(
        self, frame: np.ndarray | YuvFrame, result: Result | None, matrix: str, full_range: bool
    ) -> av.VideoFrame:
        canvas = YuvCanvas(
            frame if result is None else result._backdrop(frame), self._fonts, matrix, full_range
        )
        if result is not None:
            result._draw(canvas)
        # PyAV 17's from_numpy_buffer, which would not copy, garbles a height that 4 does not divide.
        drawn = av.VideoFrame.from_ndarray(canvas.pixels, "yuv420p")
        drawn.colorspace, drawn.color_range = MATRIX_NUMBERS[matrix], FULL_RANGE if full_range else 1
        return drawn

    def _add(self, drawn: Future[av.VideoFrame], seconds: float) -> None:
        frame, encoder = drawn.result(), self._encoder
        if self._tick < 0:
            encoder.height, encoder.width = frame.height, frame.width
            encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
        self._tick = max(self._tick + 1, round(seconds / _CLOCK))
        frame.pts, frame.time_base = self._tick, _CLOCK
        with self._writing():
            self._encode(frame)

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
