"""The GPU's JPEG decoder against the CPU's, with no TensorRT; and the order of work, with no GPU."""

import threading
from itertools import chain
from pathlib import Path

import numpy as np
import psutil
import pytest

import trtx
from tests import models
from tests.runtime.gpu.simulated import HostDriver
from tests.serve import jpegs, scans
from trtx.errors import TrtxError
from trtx.nvidia.cuda import nvjpeg as binding
from trtx.serve import nvjpeg, streaming
from trtx.serve.decoders import Decoding
from trtx.serve.jpeg_files import Header
from trtx.serve.jpeg_scans import ScanChecker
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import decode_image, read_image

DRIVER = object()


@pytest.fixture(params=[binding.HARDWARE, binding.GPU_HYBRID], ids=["engines", "cuda"])
def nvjpeg_backend(request, driver, monkeypatch):
    """The GPU's JPEG engines, and the CUDA kernels that a GPU without them gets."""
    try:
        library = binding.Library(driver, [request.param])
    except TrtxError as error:
        pytest.skip(error.cause)
    monkeypatch.setattr(nvjpeg, "_library", lambda _: library)


def decode(paths, decoding):
    with nvjpeg.decoded(paths, decoding) as batches:
        return list(chain.from_iterable(batches))


def assert_close(pixels, path):
    """The GPU's JPEG engines repeat each sample of chroma, where libjpeg blends them."""
    expected = read_image(path)
    assert pixels.shape == expected.shape, path.name
    errors = np.abs(pixels.astype(int) - expected)
    assert errors.mean() < 4, f"{path.name}: mean {errors.mean():.2f}, largest {errors.max()}"


@pytest.mark.gpu
@pytest.mark.usefixtures("nvjpeg_backend")
@pytest.mark.parametrize("keep_frames", [False, True])
def test_the_gpu_gives_the_cpus_pixels(driver, tmp_path, keep_frames):
    paths = jpegs.write(tmp_path, jpegs.sound()) * 30
    with driver.current():
        stream = driver.stream()
    for path, frame in zip(paths, decode(paths, Decoding("gpu", driver, keep_frames)), strict=True):
        assert isinstance(frame, np.ndarray if keep_frames else DeviceFrame), path.name
        assert_close(frame if keep_frames else frame.download(driver, stream), path)


@pytest.mark.gpu
@pytest.mark.usefixtures("nvjpeg_backend")
def test_unusual_files_are_right_or_left_to_the_cpu_and_fail_no_others(driver, tmp_path, caplog):
    sizes = [(1, 1), (7, 9), (17, 4001), (4001, 17), (3000, 4000), (40, 20000), (64, 64)]
    files = {f"{height}x{width}": jpegs.flat(height, width) for height, width in sizes}
    files |= {name: jpegs.sampled(name) for name in ("411", "440")}
    files["restarts"] = jpegs.encoded(restart_marker_rows=1)
    paths = jpegs.write(tmp_path, files) * 3
    frames = decode(paths, Decoding("gpu", driver, keep_frames=True))
    decoded = {path: frame for path, frame in zip(paths, frames, strict=True) if frame is not None}
    assert {"3000x4000", "64x64", "restarts"} <= {path.stem for path in decoded}
    for path, frame in decoded.items():
        assert_close(frame, path)
    assert not caplog.text


@pytest.mark.gpu
@pytest.mark.usefixtures("nvjpeg_backend")
def test_two_decoders_keep_the_order(driver, tmp_path):
    paths = jpegs.write(tmp_path, {str(n): jpegs.encoded(size=(200 + n, 300)) for n in range(7)}) * 2000
    with driver.current():
        stream = driver.stream()
    with nvjpeg.decoded(paths, Decoding("gpu", driver)) as batches:
        for index, (path, frame) in enumerate(zip(paths, chain.from_iterable(batches), strict=True)):
            assert frame and frame.shape == (200 + int(path.stem), 300), index
            if index % 101 == 0:
                assert_close(frame.download(driver, stream), path)


@pytest.mark.gpu
@pytest.mark.usefixtures("nvjpeg_backend")
def test_the_gpu_leaves_other_kinds_and_broken_files_to_the_cpu(driver, tmp_path):
    others = jpegs.for_the_cpu() | jpegs.broken()
    paths = jpegs.write(tmp_path, {"first": jpegs.encoded(), **others, "last": jpegs.encoded(size=(97, 64))})
    first, *middle, last = decode(paths, Decoding("gpu", driver, keep_frames=True))
    assert middle == [None] * len(others)
    assert_close(first, paths[0])
    assert_close(last, paths[-1])


@pytest.mark.parametrize(
    ("decoding", "name", "count", "chosen"),
    [
        (Decoding("auto", DRIVER), "a.JPG", 500, True),
        (Decoding("auto", DRIVER), "a.jpg", 499, False),
        (Decoding("auto", DRIVER), "a.png", 500, False),
        (Decoding("auto", DRIVER, keep_frames=True), "a.jpg", 500, False),
        (Decoding("auto", None), "a.jpg", 500, False),
        (Decoding("cpu", DRIVER), "a.jpg", 500, False),
        (Decoding("gpu", DRIVER, keep_frames=True), "a.jpeg", 1, True),
    ],
)
def test_the_choice_of_decoder(monkeypatch, decoding, name, count, chosen):
    monkeypatch.setattr(nvjpeg, "is_installed", lambda: True)
    assert nvjpeg.is_chosen([Path(name)] * count, decoding) == chosen


def test_a_decoder_that_cannot_start_is_an_error_only_if_it_was_asked_for(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(binding, "find", lambda: None)
    paths = jpegs.write(tmp_path, {"a": jpegs.encoded()})
    driver = HostDriver()
    assert decode(paths, Decoding("auto", driver)) == [None]
    assert "the CPU decodes instead" in caplog.text
    with pytest.raises(TrtxError, match=r"pip install 'trtx\[decode\]'"):
        decode(paths, Decoding("gpu", driver))


def test_a_run_takes_the_decoder_that_was_started_for_it(monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(nvjpeg, "is_installed", lambda: True)
    monkeypatch.setattr(nvjpeg, "_open", lambda _: started.append(threading.current_thread()))
    paths, decoding = jpegs.write(tmp_path, {"a": jpegs.encoded()}), Decoding("gpu", HostDriver())
    with nvjpeg.starting([tmp_path / "a.png"], decoding):
        assert not nvjpeg._early
    with nvjpeg.starting(paths, decoding):
        assert decode(paths, decoding) == [None]
    with nvjpeg.starting(paths, decoding):  # a run that fails first leaves nothing for the next
        pass
    assert (len(started), nvjpeg._early) == (2, {})
    assert threading.current_thread() not in started


@pytest.mark.parametrize(("driver", "found"), [(13, "libnvjpeg.so.13"), (12, "libnvjpeg.so.12"), (11, None)])
def test_the_library_suits_the_driver(driver, found, monkeypatch, tmp_path):
    for name in ("cu13/lib/libnvjpeg.so.13", "nvjpeg/lib/libnvjpeg.so.12"):
        (path := tmp_path / "nvidia" / name).parent.mkdir(parents=True)
        path.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(binding.machine, "driver_major", lambda: driver)
    assert getattr(binding.find.__wrapped__(), "name", None) == found


def test_a_batch_of_large_pictures_is_split():
    large = Header(0, 0, 5000, 6000, 1)
    assert [len(part) for part in nvjpeg._split([large, None, large, large, large, large])] == [3, 2, 1]


class OnTheHost:
    """Takes the GPU's place behind the real readers, so that the work around it runs anywhere."""

    def twin(self):
        return self

    def decode(self, shared, headers):
        return [header and decode_image(shared[header.start : header.end].tobytes()) for header in headers]


def test_a_run_keeps_its_order_names_broken_files_and_leaves_nothing_behind(monkeypatch, tmp_path):
    predictor = trtx.load(trtx.build(models.hot_cell(tmp_path), backend="cpu", batch="1:4:4"))
    paths = jpegs.write(tmp_path, jpegs.sound() | jpegs.broken() | jpegs.for_the_cpu()) * 2

    def run():
        return [
            (o.source, o.size, str(o.error), [result.to_json() for result in o.results])
            for o in streaming.predict(predictor, paths)
        ]

    expected, threads, children = run(), set(threading.enumerate()), psutil.Process().children()
    monkeypatch.setattr(nvjpeg, "is_chosen", lambda *_: True)
    monkeypatch.setattr(nvjpeg, "_open", lambda _: OnTheHost())
    monkeypatch.setattr(nvjpeg, "_checker", lambda _: ScanChecker(scans.Emulated(tmp_path), 64))
    monkeypatch.setattr(nvjpeg, "_MAX_READERS", 2)
    monkeypatch.setattr(nvjpeg, "_MAX_FILES", 4)
    monkeypatch.setattr(nvjpeg, "_BATCH_PIXELS", 150_000)
    monkeypatch.setattr(nvjpeg, "_WORTH_A_SECOND", 1)
    assert run() == expected
    outcomes = streaming.predict(predictor, paths * 50)
    next(outcomes)
    outcomes.close()
    assert (set(threading.enumerate()), psutil.Process().children()) == (threads, children)


def test_large_files_are_asked_for_a_few_at_a_time(tmp_path):
    with (tmp_path / "large.jpg").open("wb") as file:
        file.truncate(5 << 20)
    assert [len(request) for request in nvjpeg._requests([file.name] * 12, 1)] == [5, 5, 2]
    assert [len(request) for request in nvjpeg._requests([None, "missing.jpg"] * 75, 2)] == [
        64,
        43,
        21,
        16,
        6,
    ]
