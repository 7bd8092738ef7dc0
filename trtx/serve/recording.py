"""Frames into an MP4, through FFmpeg's libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from trtx.errors import TrtxError

_CLOCK = Fraction(1, 90_000)  # MPEG's, which every usual frame rate divides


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
