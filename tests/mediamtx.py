"""A real RTSP and RTMP server on loopback, with a camera that publishes `videos.picture` to it."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import av
import pytest

from tests import videos

RATE = 50  # FFmpeg reads some tens of frames before it calls a stream open


class Server:
    """MediaMTX, running within a `with` block. It may be stopped and started again, and keeps its ports."""

    def __init__(self, folder):
        if not shutil.which("mediamtx"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("mediamtx is not on the PATH")
        with socket.socket() as rtsp, socket.socket() as rtmp:
            rtsp.bind(("127.0.0.1", 0))
            rtmp.bind(("127.0.0.1", 0))
            self._ports = {"rtsp": rtsp.getsockname()[1], "rtmp": rtmp.getsockname()[1]}
        settings = {f"{scheme}Address": f"127.0.0.1:{port}" for scheme, port in self._ports.items()}
        settings |= {"rtspTransports": ["tcp"], "hls": False, "webrtc": False, "srt": False}
        self._settings = folder / "mediamtx.yml"
        self._settings.write_text(json.dumps(settings | {"paths": {"camera": {}}}))
        self._running = ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def url(self, scheme="rtsp"):
        return f"{scheme}://127.0.0.1:{self._ports[scheme]}/camera"

    def start(self):
        """Returns once the stream can be read."""
        with ExitStack() as stack:
            self.process = stack.enter_context(
                subprocess.Popen(["mediamtx", self._settings], stdout=subprocess.PIPE, text=True)
            )
            stack.callback(self.stop_camera)
            stack.callback(self.process.kill)
            self._unplugged = threading.Event()
            self._camera = threading.Thread(target=self._publish, daemon=True)
            self._wait_for("[RTMP] listener opened")  # which is the last to open
            self._camera.start()
            self._wait_for("is publishing")
            self._running = stack.pop_all()

    def stop(self):
        """Kills the server, so that its readers get no goodbye."""
        self._running.close()

    def stop_camera(self):
        """The server lives on, and closes its readers' sessions."""
        self._unplugged.set()
        if self._camera.is_alive():
            self._camera.join()

    def _wait_for(self, text):
        watchdog = threading.Timer(30, self.process.kill)
        watchdog.start()
        log = list(itertools.takewhile(lambda line: text not in line, self.process.stdout))
        watchdog.cancel()
        assert not any("ERR" in line for line in log) and self.process.poll() is None, "".join(log)

    def _publish(self):
        options = {"rtsp_transport": "tcp"}
        with suppress(av.FFmpegError), av.open(self.url(), "w", "rtsp", container_options=options) as output:
            stream = output.add_stream("libx264", RATE, {"tune": "zerolatency", "g": "5"})
            stream.codec_context.height, stream.codec_context.width = videos.picture(0).shape[:2]
            for index in itertools.count():
                if self._unplugged.wait(1 / RATE):
                    return
                frame = av.VideoFrame.from_ndarray(videos.picture(index), "rgb24")
                frame.pts = index
                output.mux(stream.encode(frame))
