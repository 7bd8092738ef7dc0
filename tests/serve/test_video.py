import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from tests import models, videos
from trtx import TrtxError
from trtx.serve import video, video_decoder
from trtx.serve.sources import Stream
from trtx.serve.video import Video
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.yuv import YuvFrame

pytestmark = pytest.mark.filterwarnings(
    "error:::trtx.serve.video", "error:::trtx.serve.avcodec"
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
    monkeypatch.setattr(video_decoder, "cores", lambda: 8)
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


def test_a_recording_behind_a_url_loses_no_frame(tmp_path):
    data = videos.write(tmp_path / "a.mp4", NOISE, movflags="faststart").read_bytes()
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as server:
        opened = Video(Stream(f"http://{server}/a.mp4"))
        assert (opened.live, opened.length, len(list(opened.frames()))) == (False, 30, 30)


@pytest.mark.parametrize(
    ("encoding", "look"),
    [
        ({}, ("bt601", False)),
        ({"colorspace": "bt709"}, ("bt709", False)),
        ({"colorspace": "bt2020nc", "pix_fmt": "yuv444p"}, ("bt2020", False)),
        ({"pix_fmt": "yuvj422p"}, ("bt601", True)),
        ({"pix_fmt": "yuv420p10le"}, None),
        ({"colorspace": "smpte240m"}, None),
    ],
)
def test_frames_keep_the_stream_s_own_colours(tmp_path, encoding, look):
    path = videos.write(
        tmp_path / "a.mp4", [np.full((64, 96, 3), (200, 90, 40), np.uint8)], encoding=encoding
    )
    ((_, frame),) = Video(path).frames()
    assert ((frame.matrix, frame.full_range) if isinstance(frame, YuvFrame) else None) == look
    np.testing.assert_allclose(to_bgr(frame)[..., ::-1], videos.read(path)[0][1], atol=3)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_threads_lose_no_frame_behind_a_damaged_one_near_the_end(tmp_path, monkeypatch, codec):
    encoding = {"preset": "ultrafast", "bf": "0", "x265-params": "log-level=none"}
    path = videos.write(tmp_path / "a.mp4", NOISE, codec, encoding=encoding)
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux()][25]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\x7f" * 4)  # the length of its first unit
    monkeypatch.setattr(video_decoder, "cores", lambda: 12)
    frames = []
    with pytest.raises(TrtxError, match="damaged"):
        frames.extend(Video(path).frames())
    assert len(frames) >= (29 if codec == "libx264" else 25)
