import io
import threading
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import models, videos
from trtx import TrtxError
from trtx.sources import Stream
from trtx.vision import video
from trtx.vision.video import Recording, Video

pytestmark = pytest.mark.filterwarnings(
    "error:::trtx.vision.video"
)  # PyAV warns of what its next version removes

NOISE = [models.frame(seed=seed) for seed in range(30)]
KINDS = {
    "a.mp4": {"movflags": "faststart"},
    "longer-sound.mov": {"movflags": "faststart", "sound": 5},
    "longer-sound.mkv": {"sound": 5},
    "longer-sound.wmv": {"codec": "wmv2", "sound": 5},
    "late.mkv": {"times": range(9000, 12_000, 100)},
    "a.webm": {"codec": "libvpx-vp9"},
    "a.avi": {},
    "a.ts": {},
    "a.h264": {},
}


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_file_is_read_and_a_cut_one_is_named(tmp_path, name):
    path = videos.write(tmp_path / name, NOISE, **KINDS[name])
    moments = [moment for moment, _ in Video(path).frames()]
    assert [moment.index for moment in moments] == list(range(30))
    assert [moment.seconds for moment in moments] == pytest.approx(np.arange(30) / 10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    frames = []
    with pytest.raises(TrtxError, match="cut short") as caught:
        frames.extend(Video(path).frames())
    assert caught.value.place == path
    assert 8 < len(frames) < 25


def test_a_cut_inside_a_frame_is_named_every_time(tmp_path):
    path = videos.write(tmp_path / "a.ts", NOISE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    for _ in range(30):
        with pytest.raises(TrtxError, match="cut short"):
            list(Video(path).frames())


def test_a_trimmed_file_is_not_taken_for_a_cut_one(tmp_path):
    path = videos.write(tmp_path / "a.mp4", NOISE, times=range(-1000, 2000, 100))
    assert len(list(Video(path).frames())) == 20


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phone_s_video_is_turned_upright(tmp_path, degrees, hflip):
    upright = videos.picture(0)
    stored = np.rot90(upright[:, ::-1] if hflip else upright, -degrees // 90)
    path = videos.write(tmp_path / "a.mov", [stored] * 2, shown={"degrees": degrees, "hflip": hflip})
    for _, frame in Video(path).frames():
        np.testing.assert_array_equal(frame[..., ::-1] > 150, upright > 150)


@pytest.mark.parametrize("name", ["a.avi", "a.webm", "a.mp4"])
def test_a_title_need_not_be_utf_8(tmp_path, name):
    path = videos.write(tmp_path / name, NOISE[:3], title="Stra_e", **KINDS[name])
    assert b"Stra_e" in path.read_bytes()
    path.write_bytes(data := path.read_bytes().replace(b"Stra_e", "Stra\xdfe".encode("latin-1")))
    assert len(list(Video(path).frames())) == 3
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as server:
        assert len(list(Video(Stream(f"http://{server}/{name}")).frames())) == 3


def test_what_is_no_video(tmp_path, monkeypatch):
    (tmp_path / "page.mp4").write_text("<html>")
    (tmp_path / "empty.mkv").touch()
    whole = videos.write(tmp_path / "whole.mp4", NOISE)
    (tmp_path / "no-index.mp4").write_bytes(whole.read_bytes()[:-2000])
    for name in ("page.mp4", "empty.mkv", "no-index.mp4", "gone.mp4"):
        with pytest.raises(TrtxError, match=f"{name}: (is not a video, or is cut short|cannot be read)"):
            Video(tmp_path / name)
    with pytest.raises(TrtxError, match="plugged in"):
        Video(Stream(str(tmp_path / "video0")))
    monkeypatch.setattr(video, "MAX_PIXELS", 1000)
    with pytest.raises(TrtxError, match="more than 1,000 pixels"):
        list(Video(whole).frames())


def test_a_recording_keeps_times_and_colours_and_plays_before_it_is_closed(tmp_path):
    path, times = tmp_path / "a.mp4", [index**2 / 100 for index in range(25)]
    with closing(Recording(path, Fraction(10))) as recording:
        for index, seconds in enumerate(times):
            recording.add(np.full((65, 97, 3) if index < 9 else (8, 8, 3), (200, 30, 40), np.uint8), seconds)
        assert len(videos.read(path)) >= 20
    frames = videos.read(path)
    assert [seconds for seconds, _ in frames] == pytest.approx(times)
    np.testing.assert_allclose([rgb for _, rgb in frames], np.full((25, 66, 98, 3), (200, 30, 40)), atol=6)


def test_a_full_disk():
    with (
        pytest.raises(TrtxError, match="cannot be written: No space"),
        closing(Recording(Path("/dev/full"), Fraction(10))) as recording,
    ):
        recording.add(NOISE[0], 0)


MJPEG = [("Content-Type", "multipart/x-mixed-replace; boundary=frame")]


def part(index):
    Image.fromarray(videos.picture(index)).save(file := io.BytesIO(), "JPEG", quality=95)
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
    return head + file.getvalue() + b"\r\n"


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
    np.testing.assert_array_equal(frame[..., 2] > 128, videos.picture(207)[..., 0] > 128)


def test_a_recording_behind_a_url_loses_no_frame(tmp_path):
    data = videos.write(tmp_path / "a.mp4", NOISE, movflags="faststart").read_bytes()
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as server:
        opened = Video(Stream(f"http://{server}/a.mp4"))
        assert (opened.live, opened.length, len(list(opened.frames()))) == (False, 30, 30)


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
