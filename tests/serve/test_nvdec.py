"""Frames from NVDEC against the CPU's. The GPU's cases need PyNvVideoCodec, and no TensorRT."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from tests import videos
from tests.serve import nvdec_stand_in
from trtx import TrtxError
from trtx.nvidia import cuda
from trtx.serve import nvdec, video_decoder
from trtx.serve.decoders import Decoding, videos_on_gpu
from trtx.serve.sources import Stream
from trtx.serve.video import Video
from trtx.tasks.image.frames import is_on_device, to_bgr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVDEC is used only on Linux")

QUICK = {"preset": "veryfast", "g": "12"}
HEVC = {"codec": "libx265", "encoding": {"preset": "ultrafast", "x265-params": "log-level=none:keyint=12"}}


@pytest.fixture(params=["stand-in", pytest.param("nvdec", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    if request.param == "nvdec":
        pytest.importorskip("PyNvVideoCodec")
        yield Decoding("gpu", cuda.open_driver())
    else:
        monkeypatch.setattr(nvdec, "library", lambda: nvdec_stand_in.LIBRARY)
        monkeypatch.setattr(nvdec.machine, "current_context", lambda: (0, 0))
        yield Decoding("gpu", nvdec_stand_in.HostDriver())
    assert nvdec.sessions.count == 0


def pictures(height=144, width=192, count=30):
    """A texture that drifts, so that the encoder uses B-frames."""
    texture = np.random.default_rng(0).integers(0, 256, (height // 4 + 9, width // 4 + 1, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    return [texture[index % 32 :][:height, :width] for index in range(count)]


def write(path, size=(144, 192), count=30, **options):
    return videos.write(path, pictures(*size, count), **{"encoding": QUICK} | options)


def on_host(gpu, frame):
    if not is_on_device(frame):
        return to_bgr(frame)
    with gpu.driver.current():
        return frame.download(gpu.driver, gpu.driver.stream()).to_bgr()


def assert_equals_cpu(gpu, path, on_device):
    """The frames are looked at only once the video is closed, so each must have outlived its decoder."""
    actual, expected = list(Video(path, gpu).frames()), list(Video(path).frames())
    assert [moment for moment, _ in actual] == [moment for moment, _ in expected]
    assert sum(is_on_device(frame) for _, frame in actual) == on_device
    for (moment, frame), (_, wanted) in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(on_host(gpu, frame), to_bgr(wanted), f"frame {moment.index}")


KINDS = {
    "plain.mp4": {},
    "plain.ts": {},
    "plain.h264": {},
    "uneven-times.mkv": {"times": [9000 + index**2 * 3 for index in range(30)], "sound": 1},
    "rotated.mov": {"shown": {"degrees": 90}},
    "odd-size.mp4": {"size": (150, 202)},
    "full-range.mp4": {"encoding": QUICK | {"pix_fmt": "yuvj420p"}},
    "bt709.mp4": {"encoding": QUICK | {"colorspace": "bt709"}},
    "hevc.mp4": HEVC,
    "hevc.ts": HEVC,
}


@pytest.mark.parametrize("name", KINDS)
def test_frames_equal_the_cpu_s(gpu, tmp_path, name):
    assert_equals_cpu(gpu, write(tmp_path / name, **KINDS[name]), on_device=30)


def test_a_trimmed_file(gpu, tmp_path):
    assert_equals_cpu(gpu, write(tmp_path / "a.mp4", times=range(-1000, 2000, 100)), on_device=20)


def test_a_file_that_starts_between_key_frames(gpu, tmp_path):
    path = write(tmp_path / "a.ts", count=60)
    path.write_bytes(path.read_bytes()[path.stat().st_size // 188 // 3 * 188 :])
    assert_equals_cpu(gpu, path, on_device=len(list(Video(path).frames())))


UNSUPPORTED = {
    "h264.avi": {},
    "mpeg4.mp4": {"codec": "mpeg4", "encoding": {}},
    "odd-size.webm": {"codec": "libvpx-vp9", "size": (65, 97), "encoding": {"deadline": "realtime"}},
    "10-bit.mp4": {"encoding": QUICK | {"pix_fmt": "yuv420p10le"}},
    "444.mp4": {"encoding": QUICK | {"pix_fmt": "yuv444p"}},
    "interlaced.ts": {"encoding": QUICK | {"flags": "+ildct"}},
    "one-frame.mp4": {"count": 1},
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_the_gpu_cannot_decode_goes_to_the_cpu(gpu, tmp_path, name, caplog):
    assert_equals_cpu(gpu, write(tmp_path / name, **UNSUPPORTED[name]), on_device=0)
    assert f"{name} is decoded on the CPU: " in caplog.text


def test_frames_too_small_for_nvdec(gpu, tmp_path):
    is_real = not isinstance(gpu.driver, nvdec_stand_in.HostDriver)
    assert_equals_cpu(gpu, write(tmp_path / "a.mp4", (16, 16)), on_device=0 if is_real else 30)


@pytest.mark.parametrize("size", [(96, 128), (288, 384)])
def test_the_cpu_takes_over_where_the_size_changes(gpu, tmp_path, size):
    parts = write(tmp_path / "a.h264"), write(tmp_path / "b.h264", size)
    (path := tmp_path / "both.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_equals_cpu(gpu, path, on_device=30)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_a_cut_file_is_named_and_nothing_is_printed(gpu, tmp_path, name, capfd):
    noise = np.random.default_rng(0).integers(0, 256, (30, 144, 192, 3), np.uint8)
    path = videos.write(
        tmp_path / name, noise, encoding=QUICK, **{"movflags": "faststart"} if "mp4" in name else {}
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 75 // 100])
    frames = []
    with pytest.raises(TrtxError, match="cut short"):
        frames.extend(frame for _, frame in Video(path, gpu).frames())
    assert 15 < len(frames) < 28
    assert all(map(is_on_device, frames))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == ""


def test_what_other_libraries_print_is_passed_on(capfd):
    libc = ctypes.CDLL(None)
    with nvdec.sessions.opened(None):
        libc.printf(b"a word\nDecode Error occurred for picture 3\n")
    libc.fflush(None)
    assert capfd.readouterr().out == "a word\n"


def test_many_threads(gpu, tmp_path):
    paths = [write(tmp_path / f"{index}.mp4", (144, 192 + 16 * index)) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: assert_equals_cpu(gpu, path, on_device=30), paths))


def test_a_surface_is_used_again_once_its_frame_is_dropped(gpu, tmp_path):
    frames = Video(write(tmp_path / "a.mp4", count=200), gpu).frames()
    assert len({frame.planes[0].pointer for _, frame in frames}) <= 64


def test_frames_that_are_kept_are_on_the_host(gpu, tmp_path, caplog):
    assert_equals_cpu(replace(gpu, keep_frames=True), write(tmp_path / "a.mp4"), on_device=0)
    assert "on the CPU" not in caplog.text


def test_a_live_source(gpu, tmp_path):
    path = write(tmp_path / "a.h264")
    moment, frame = list(Video(Stream(path.as_uri()), gpu).frames())[-1]
    assert (moment.index, is_on_device(frame)) == (29, True)
    np.testing.assert_array_equal(on_host(gpu, frame), to_bgr(list(Video(path).frames())[-1][1]))


def test_auto_shares_the_videos_out(gpu, tmp_path, monkeypatch):
    path = write(tmp_path / "a.mp4", count=100)
    monkeypatch.setattr(video_decoder, "cores", lambda: 16)

    def on_device(at_once, **options):
        decoding = replace(gpu, decoder="auto", at_once=at_once, **options)
        with ExitStack() as stack:
            opened = [stack.enter_context(closing(Video(path, decoding).frames())) for _ in range(at_once)]
            return sum(is_on_device(next(frames)[1]) for frames in opened)

    engines = nvdec.engines(gpu.driver)
    assert engines > 0
    assert (on_device(1), on_device(2, keep_frames=True)) == (0, 0)
    assert on_device(3) == videos_on_gpu(3, 16, engines) >= 2


@pytest.mark.parametrize(
    ("count", "cores", "engines", "expected"),
    [(1, 16, 7, 0), (1, 4, 7, 1), (2, 16, 7, 2), (8, 16, 7, 8), (8, 2, 7, 8), (8, 16, 1, 3), (8, 16, 0, 0)],
)
def test_how_many_videos_go_to_the_gpu(count, cores, engines, expected):
    assert videos_on_gpu(count, cores, engines) == expected


def test_without_the_library_auto_uses_the_cpu_and_gpu_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    monkeypatch.setattr(nvdec, "library", nvdec.library.__wrapped__)
    path, driver = write(tmp_path / "a.mp4", count=100), nvdec_stand_in.HostDriver()
    assert_equals_cpu(Decoding("auto", driver, at_once=64), path, on_device=0)
    with pytest.raises(TrtxError, match=r"trtx\[decode\]"):
        next(Video(path, Decoding("gpu", driver)).frames())
