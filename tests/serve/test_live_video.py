"""A live source that is lost has failed, whatever carries it. One that says it is over has ended."""

import io
import signal
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from tests import mediamtx, videos
from trtx import TrtxError
from trtx.serve import video
from trtx.serve.sources import Stream
from trtx.serve.video import Video

pytestmark = pytest.mark.filterwarnings("error:::trtx.serve.video")

PICTURES = [videos.picture(index) for index in range(30)]
MJPEG = [("Content-Type", "multipart/x-mixed-replace; boundary=frame")]
FRAGMENTED = {"movflags": "empty_moov", "frag_duration": "500000"}
CHUNKED = [("Transfer-Encoding", "chunked"), ("Connection", "close")]


@pytest.fixture
def server(tmp_path):
    with mediamtx.Server(tmp_path) as server:
        yield server


def watch(url):
    """The frames of a live source, after a first that shows the red cell."""
    opened = Video(Stream(url))
    frames = opened.frames()
    _, first = next(frames)
    assert opened.live
    assert (first.to_bgr()[16:24, :, 2] > 128).sum() == 64
    return frames


def assert_breaks_off(frames, url, cause=""):
    with pytest.raises(TrtxError, match=f"broke off: {cause}") as caught:
        list(frames)
    assert caught.value.place == Stream(url)


def part(index):
    Image.fromarray(videos.picture(index)).save(file := io.BytesIO(), "JPEG", quality=95)
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
    return head + file.getvalue() + b"\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_a_server_that_dies(server, scheme):
    frames = watch(server.url(scheme))
    server.stop()
    assert_breaks_off(frames, server.url(scheme))


def test_a_server_that_comes_back_and_loses_its_camera(server):
    server.stop()
    with pytest.raises(TrtxError, match="cannot be opened: Connection refused"):
        Video(Stream(server.url()))
    server.start()
    frames = watch(server.url())
    server.stop_camera()
    assert_breaks_off(frames, server.url())


def test_a_server_that_freezes(server, monkeypatch):
    monkeypatch.setattr(video, "PATIENCE", 3)
    frames = watch(server.url())
    server.process.send_signal(signal.SIGSTOP)
    assert_breaks_off(frames, server.url(), "it was silent for 3 s")


def test_a_tcp_connection_that_closes(tmp_path):
    data = videos.write(tmp_path / "a.ts", PICTURES).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send():
            with listener.accept()[0] as connection:
                connection.sendall(data)

        threading.Thread(target=send, daemon=True).start()
        url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        assert_breaks_off(watch(url), url, "the connection was closed")


@pytest.mark.parametrize(
    "framing", [[], [("Connection", "close")], CHUNKED], ids=["plain", "close", "chunked"]
)
@pytest.mark.parametrize("kind", ["mjpeg", "ts", "h264", "mp4"])
def test_an_http_connection_that_closes(tmp_path, kind, framing):
    if kind == "mjpeg":
        data, headers = b"".join(map(part, range(30))), MJPEG + framing
    else:
        options = FRAGMENTED if kind == "mp4" else {}
        data, headers = videos.write(tmp_path / f"a.{kind}", PICTURES, **options).read_bytes(), framing
    with videos.serving(lambda: [chunk(data) if framing is CHUNKED else data], headers) as host:
        assert_breaks_off(watch(f"http://{host}/camera"), f"http://{host}/camera")


def test_a_source_of_a_stated_size_ends_only_when_all_of_it_has_come(tmp_path):
    path = videos.write(tmp_path / "a.h264", PICTURES)
    data = path.read_bytes()
    assert list(Video(Stream(path.as_uri())).frames())[-1][0].index == 29
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as host:
        assert list(Video(Stream(f"http://{host}/a")).frames())[-1][0].index == 29
    with videos.serving(lambda: [data], [("Content-Length", len(data) + 1)]) as host:
        assert_breaks_off(watch(f"http://{host}/a"), f"http://{host}/a")


def test_a_fragmented_mp4_of_a_stated_size_is_a_recording(tmp_path):
    data = videos.write(tmp_path / "a.mp4", PICTURES, **FRAGMENTED).read_bytes()
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as host:
        opened = Video(Stream(f"http://{host}/a.mp4"))
        assert (opened.live, len(list(opened.frames()))) == (False, 30)


@pytest.mark.parametrize("name", ["snapshot", "snapshot.jpg", "snapshot.png"])
def test_a_snapshot_is_one_frame(name):
    Image.fromarray(PICTURES[0]).save(file := io.BytesIO(), "PNG" if "png" in name else "JPEG")
    with videos.serving(lambda: [chunk(file.getvalue()), chunk(b"")], CHUNKED) as host:
        assert len(list(Video(Stream(f"http://{host}/{name}")).frames())) == 1


@pytest.mark.parametrize("is_over", [True, False])
def test_an_hls_broadcast_ends_only_if_its_playlist_says_so(tmp_path, is_over):
    videos.write(tmp_path / "0.ts", PICTURES * 3)  # enough for FFmpeg to open it by
    playlist = tmp_path / "live.m3u8"
    playlist.write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n0.ts\n")
    with videos.listening(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        url = f"http://{host}/live.m3u8"
        frames = watch(url)
        if is_over:
            with playlist.open("a") as file:
                file.write("#EXT-X-ENDLIST\n")
            list(frames)
    if not is_over:
        assert_breaks_off(frames, url)


def test_a_live_source_drops_what_a_slow_reader_misses():
    started = threading.Event()

    def camera():
        while not started.wait(0.002):
            yield part(0)
        yield from (part(index) for index in range(1, 208))

    with videos.serving(camera, MJPEG) as server:
        frames = Video(Stream(f"http://{server}/camera")).frames()
        first, _ = next(frames)
        (reader,) = (thread for thread in threading.enumerate() if thread.name == "trtx-live")
        started.set()
        reader.join()  # the whole stream passes while one frame is being worked on
        last, frame = next(frames)
        with pytest.raises(TrtxError, match="camera: broke off"):
            next(frames)
    assert last.index >= first.index + 207
    np.testing.assert_array_equal(frame.to_bgr()[..., 2] > 128, videos.picture(207)[..., 0] > 128)


def test_a_stream_that_falls_silent(monkeypatch):
    started, over = threading.Event(), threading.Event()

    def camera():
        while not started.wait(0.002):
            yield part(0)
        over.wait()

    monkeypatch.setattr(video, "PATIENCE", 2)
    with videos.serving(camera, MJPEG) as server:
        frames = Video(Stream(f"http://{server}/camera")).frames()
        started.set()
        with pytest.raises(TrtxError, match="broke off: it was silent for 2 s"):
            list(frames)
        over.set()
