"""Tiles and crops of one upload equal the same regions, cut out on the host and run in the same batches."""

import cv2
import numpy as np
import pytest

import trtx
from tests import models
from tests.primitives import HEADS, written
from tests.runtime.gpu.test_backend import assert_equal
from tests.runtime.gpu.test_frame_types import cuda_array
from tests.tasks.image.test_yuv import planes
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.runtime.tiling import Tiling
from trtx.serve import streaming
from trtx.tasks.image.yuv import YuvFrame

pytestmark = pytest.mark.gpu

SIZE = (151, 203)
KINDS = ["host", "strided", "pinned", "device", "host YUV", "device YUV"]


def picture(kind, predictor, driver):
    """Returns an image of this kind, and its BGR pixels on the host."""
    pixels = models.frame(*SIZE)
    if kind.endswith("YUV"):
        stored = planes(SIZE[::-1], "nv12")
        given = [cuda_array(driver, plane) for plane in stored] if kind == "device YUV" else stored
        return YuvFrame.of(*given, orientation=6), YuvFrame.of(*stored, orientation=6).to_bgr()
    if kind == "pinned":
        pinned = predictor.empty_frame(*SIZE)
        pinned[:] = pixels
        return pinned, pixels
    if kind == "strided":
        return pixels[::-1, :, ::-1], pixels[::-1, :, ::-1].copy()
    return cuda_array(driver, pixels) if kind == "device" else pixels, pixels


def cut_out(pixels, boxes):
    return [pixels[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in boxes]


def tiled_on_the_host(predictor, pixels, settings):
    tiles = Tiling(predictor.manifest).tiles(pixels.shape[:2])
    return Tiling(predictor.manifest).merged(predictor.batch(cut_out(pixels, tiles)), tiles, settings)


@pytest.mark.parametrize("kind", KINDS)
def test_crops(detector, driver, kind):
    predictor = trtx.load(detector, driver=driver.name, conf=0.001, max_objects=20)
    image, pixels = picture(kind, predictor, driver)
    boxes = [[3, 5, 99, 69], [0, 0, 203, 151], [202, 150, 203, 151], [50, 11, 61, 140], [101, 77, 900, 900]]
    empty, *found = predictor.crops(image, [[9, 9, 9, 30], *boxes])
    assert empty is None
    assert_equal(found, predictor.batch(cut_out(pixels, boxes)))


@pytest.mark.parametrize("kind", KINDS)
def test_tiles(detector, driver, kind):
    predictor = trtx.load(detector, driver=driver.name, conf=0.001, max_objects=20)
    image, pixels = picture(kind, predictor, driver)
    expected = tiled_on_the_host(predictor, pixels, predictor.manifest.postprocess)
    assert_equal([predictor.tiled(image)], [expected])


def test_the_pixels_go_up_once(detector, driver, monkeypatch):
    predictor, pixels = trtx.load(detector, driver=driver.name, max_objects=5), models.frame(*SIZE)
    predictor.tiled(pixels)
    own, sizes = predictor._backend.driver, []
    upload = own.upload
    monkeypatch.setattr(own, "upload", lambda *call: (sizes.append(call[1].nbytes), upload(*call)))
    predictor.tiled(pixels)
    assert [size for size in sizes if size > 4096] == [pixels.nbytes], sizes


@pytest.mark.parametrize("name", ["grid-masks", "keypoints", "angle"])
def test_tiles_of_each_task_alone_and_through_the_queue(name, tensorrt, tmp_path):
    lines = ("a: Conv(c=14, k=8, s=8, p=0)", "maps: abs(a) * 2 - 0.5", "z: slice(a, stop=6)")
    head = f"y: yolo_layer({HEADS[name].replace('x,', 'maps,')})"
    built = written([3, 64, 96], *lines, head, outputs="y, z", batch=2)
    predictor = trtx.load(make_engine(built, optimise(built, tensorrt), tensorrt), max_objects=10)
    frames = [models.frame(*SIZE, seed) for seed in range(6)]
    paths = [tmp_path / f"{index}.png" for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        cv2.imwrite(str(path), frame)
    expected = [tiled_on_the_host(predictor, frame, predictor.manifest.postprocess) for frame in frames]
    queued = streaming.predict(predictor, paths, tiling=Tiling(predictor.manifest))
    for found in ([predictor.tiled(frame) for frame in frames], [each.results[0] for each in queued]):
        assert_equal(found, expected)
        for actual, wanted in zip(found, expected, strict=True):
            for part in ("masks", "keypoints", "angles"):
                np.testing.assert_array_equal(getattr(actual, part), getattr(wanted, part), part)
