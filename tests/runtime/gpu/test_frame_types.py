"""The letterbox on bands, YUV and frames on the device, against its CPU twin. They need no TensorRT."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from tests.runtime.gpu.test_kernels import FRAMES, NETWORK, letterboxed, picture, staged
from tests.tasks.image.test_yuv import LAYOUTS, planes
from trtx.formats.manifest import Postprocess, Preprocess, TensorInfo
from trtx.runtime.gpu.kernels import Letterbox
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import as_frame
from trtx.tasks.image.orientation import upright
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.image.yuv import YuvFrame

pytestmark = pytest.mark.gpu

PLAIN = TensorInfo(name="x", shape=())
BYTES = Preprocess(divide=1)  # so that a difference reads in grey levels
SIZES = [(128, 192), (301, 203), (210, 501), (7, 5), (1, 1)]


def bands(size, channels):
    return np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)


def cuda_array(driver, pixels):
    """Uploads the pixels with their rows padded, as NVIDIA's decoders leave them."""
    padded = np.pad(np.atleast_3d(pixels), [(0, 0), (0, 13), (0, 0)], constant_values=201)
    with driver.current():
        stream, memory = driver.stream(), driver.allocate(padded.nbytes)
        driver.upload(memory.pointer, padded, stream)
        driver.synchronize(stream)
    interface = {"shape": pixels.shape, "strides": padded.strides[: pixels.ndim], "typestr": "|u1"}
    return SimpleNamespace(
        __cuda_array_interface__=interface | {"data": (memory.pointer, True)}, memory=memory
    )


def assert_equals_cpu(driver, frames, preprocess=BYTES, tensor=PLAIN, within=0, **options):
    for index, (actual, expected) in enumerate(letterboxed(driver, frames, preprocess, tensor, **options)):
        frame = frames[index]
        about = [getattr(frame, name, None) for name in ("shape", "orientation", "matrix", "full_range")]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=within, err_msg=f"frame {index}: {about}")


@pytest.mark.parametrize("channels", [2, 4, 5, 10, 128])
@pytest.mark.parametrize("capacity", [1, 2])
def test_bands(driver, channels, capacity):
    frames = [bands(size, channels) for size in (SIZES if channels > 10 else FRAMES)]
    assert_equals_cpu(driver, frames, channels=channels, capacity=capacity)


@pytest.mark.parametrize(("fold", "channels_last"), [(1, True), (2, False), (2, True)])
def test_each_band_has_its_own_mean_in_each_layout(driver, fold, channels_last):
    tensor = TensorInfo(name="x", shape=(), dtype="float16", fold=fold, channels_last=channels_last)
    preprocess = Preprocess(mean=(0.1, 0.2, 0.3, 0.4, 0.5), std=(0.5, 0.6, 0.7, 0.8, 0.9))
    assert_equals_cpu(driver, [bands((301, 203), 5)], preprocess, tensor, channels=5)


def test_bands_on_the_device(driver):
    twins = [bands(size, 4) for size in SIZES]
    frames = [as_frame(cuda_array(driver, twin), 4) for twin in twins]
    assert_equals_cpu(driver, frames, channels=4, twins=twins)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("resize", "skip_rows"), [("letterbox", True), ("letterbox", False), ("crop", True)])
def test_yuv_on_the_host(driver, layout, resize, skip_rows):
    frames = [YuvFrame.of(*planes(size, layout)) for size in FRAMES]
    assert_equals_cpu(driver, frames, Preprocess(divide=1, resize=resize, skip_rows=skip_rows))


@pytest.mark.parametrize("channels", [1, 3])
def test_each_matrix_and_range(driver, channels):
    frames = [
        YuvFrame.of(*planes((90, 150), "nv12"), matrix=matrix, full_range=full_range)
        for matrix, full_range in product(["bt601", "bt709", "bt2020"], [False, True])
    ]
    assert_equals_cpu(driver, frames, channels=channels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_yuv_in_each_orientation_on_the_host_and_the_device(driver, layout):
    twins, frames = [], []
    for size in SIZES:
        stored = planes(size, layout)
        uploaded = [cuda_array(driver, plane) for plane in stored]
        twins += [YuvFrame.of(*stored, orientation=n) for n in range(1, 9)]
        frames += [YuvFrame.of(*uploaded, orientation=n) for n in range(1, 9)]
    assert_equals_cpu(driver, twins)
    assert_equals_cpu(driver, frames, twins=twins)


def test_rgb_on_the_device_in_each_orientation(driver):
    twins, frames = [], []
    for rgb in map(picture, SIZES):
        frame = DeviceFrame.of(cuda_array(driver, rgb)).rgb_to_bgr()
        twins += [upright(rgb[..., ::-1], n) for n in range(1, 9)]
        frames += [frame.upright(n) for n in range(1, 9)]
    assert_equals_cpu(driver, frames, twins=twins)


@pytest.mark.parametrize("interpolation", ["pil-bilinear", "pil-bicubic"])
def test_pillows_filters_to_a_rounding(driver, interpolation):
    preprocess = Preprocess(divide=1, resize="crop", crop=0.875, interpolation=interpolation)
    frames = [YuvFrame.of(*planes(size, "nv12"), orientation=6) for size in SIZES]
    assert_equals_cpu(driver, frames, preprocess, within=2)
    assert_equals_cpu(driver, [bands(size, 4) for size in SIZES], preprocess, within=2, channels=4)


def test_frames_come_back_from_the_device(driver):
    stream, _ = staged(driver, 1, BYTES)
    rgb, stored = picture((9, 14)), planes((9, 14), "nv12")
    frame = DeviceFrame.of(cuda_array(driver, rgb)).rgb_to_bgr().upright(7)
    np.testing.assert_array_equal(frame.download(driver, stream), upright(rgb[..., ::-1], 7))
    yuv = YuvFrame.of(*(cuda_array(driver, plane) for plane in stored), orientation=6)
    expected = YuvFrame.of(*stored, orientation=6).to_bgr()
    np.testing.assert_array_equal(yuv.download(driver, stream).to_bgr(), expected)


def test_one_batch_holds_every_kind_of_frame(driver):
    stored = planes((301, 203), "nv12")
    yuv = YuvFrame.of(*stored)
    twins = [YuvFrame.of(*planes((700, 900), "420")), picture((48, 64)), yuv, replace(yuv, orientation=8)]
    frames = [*twins[:2], YuvFrame.of(*(cuda_array(driver, plane) for plane in stored)), twins[3]]
    expected = np.full((5, 3, *NETWORK), BYTES.pad, np.float32)  # the last place is left blank
    actual = np.empty_like(expected)
    stream, staging = staged(driver, 5, BYTES)
    for index, (frame, twin) in enumerate(zip(frames, twins, strict=True)):
        placement = place(frame.shape[:2], NETWORK, BYTES)
        expected[index] = to_tensor(twin, placement, BYTES)
        staging.reserve(frame, placement, Postprocess())()
    with driver.current():
        memory = driver.allocate(actual.nbytes)
        staging.upload(5)
        Letterbox(driver, PLAIN, actual.shape, memory.pointer, BYTES).enqueue(staging.frames, stream)
        driver.download(actual, memory.pointer, stream)
        driver.synchronize(stream)
    for index in range(5):
        np.testing.assert_array_equal(actual[index], expected[index], f"frame {index}")
