"""Small videos for `models.hot_cell`, and a loopback server that streams them."""

import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np


def picture(index):
    """RGB, with a red cell that steps along row 2."""
    pixels, left = np.zeros((64, 96, 3), np.uint8), 8 * (index % 10 + 1)
    pixels[16:24, left : left + 8, 0] = 255
    return pixels


def box(index):
    return [8 * (index % 10) + 4, 16, 8 * (index % 10) + 20, 24]


def write(
    path,
    pictures,
    codec="libx264",
    times=None,
    shown=None,
    sound=0,
    title=None,
    aspect=None,
    encoding=(),
    **options,
):
    """At 10 frames a second, or at `times` in milliseconds, with `sound` seconds of silence."""
    with av.open(f"file:{path}", "w", options.pop("format", None), container_options=options) as container:
        stream = container.add_stream(codec, 25 if times is None and "mpeg" in codec else 10)
        encoder = stream.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.options = dict(encoding)
        encoder.pix_fmt = encoder.options.pop("pix_fmt", encoder.pix_fmt)
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        if times:
            encoder.time_base = Fraction(1, 1000)
        if aspect:
            encoder.sample_aspect_ratio = aspect
        if sound:
            track = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(track.encode(silence) + track.encode())
        for index, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if shown:
        _turn(path, **shown)
    return path


def _turn(path, degrees, hflip=False):
    """Sets the matrix in a MOV's track header, as a phone does. PyAV 17.0 has no call for it."""
    cos, sin, flip = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), -1 if hflip else 1
    matrix = np.round([flip * cos, -sin, 0, flip * sin, cos]) * 2**16
    overwrite(path, b"tkhd", 40, matrix.astype(">i4").tobytes())


def overwrite(path, box, offset, data):
    """Changes the contents of the last box of that name in an MP4 or MOV."""
    with Path(path).open("r+b") as file:
        file.seek(file.read().rindex(box) + len(box) + offset)
        file.write(data)


def read(path):
    """Each frame's time and RGB pixels."""
    with av.open(f"file:{path}") as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def pixel_aspects(path):
    """The container's and the codec's. Players differ in which they heed."""
    with av.open(f"file:{path}") as container:
        stream = container.streams.video[0]
        next(container.decode(stream))
        return stream.sample_aspect_ratio, stream.codec_context.sample_aspect_ratio


def serving(chunks, headers=()):
    """HOST:PORT of a server that answers each request with what `chunks()` yields."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "missing" in self.path else 200)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in chunks():
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    return listening(Handler)


@contextmanager
def listening(handler):
    """HOST:PORT of an HTTP server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
