import struct
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests import models, videos
from trtx import TrtxError
from trtx.serve import video
from trtx.serve.recording import Recording
from trtx.serve.sources import Stream
from trtx.serve.video import Video

pytestmark = pytest.mark.filterwarnings(
    "error:::trtx.serve.video"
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


def test_a_cut_inside_a_frame_is_named_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "cores", lambda: 8)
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
        np.testing.assert_array_equal(frame.to_bgr()[..., ::-1] > 150, upright > 150)


WIDE = Fraction(64, 45)  # a pixel of 16:9 PAL


def pixel_aspect(path):
    opened = Video(path)
    assert list(opened.frames())
    return opened.pixel_aspect


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.ts", "a.h264", "longer-sound.mkv"])
@pytest.mark.parametrize("aspect", [None, WIDE])
def test_the_shape_of_a_pixel_is_read(tmp_path, name, aspect):
    assert pixel_aspect(videos.write(tmp_path / name, NOISE[:3], aspect=aspect, **KINDS[name])) == (
        aspect or 1
    )


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("in_codec", [Fraction(1), Fraction(8, 9)])
def test_the_container_s_pixel_shape_comes_first_and_turns_with_the_picture(tmp_path, degrees, in_codec):
    path = videos.write(tmp_path / "a.mov", NOISE[:3], aspect=in_codec, shown={"degrees": degrees})
    videos.overwrite(path, b"pasp", 0, struct.pack(">II", 64, 45))
    assert pixel_aspect(path) == (1 / WIDE if degrees % 180 else WIDE)


@pytest.mark.parametrize("size", [(64, 96), (65, 97)])
@pytest.mark.parametrize("aspect", [Fraction(1), WIDE, 1 / WIDE])
def test_a_recording_keeps_the_shape_of_a_pixel(tmp_path, size, aspect):
    with closing(Recording(tmp_path / "a.mp4", Fraction(10), aspect)) as recording:
        recording.add(np.zeros((*size, 3), np.uint8), 0)
    assert videos.pixel_aspects(tmp_path / "a.mp4") == (aspect, aspect)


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


def test_a_recording_behind_a_url_loses_no_frame(tmp_path):
    data = videos.write(tmp_path / "a.mp4", NOISE, movflags="faststart").read_bytes()
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as server:
        opened = Video(Stream(f"http://{server}/a.mp4"))
        assert (opened.live, opened.length, len(list(opened.frames()))) == (False, 30, 30)
