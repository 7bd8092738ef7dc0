"""A YOLO of each task in FP16, against the FP32 reference. The CPU runs the same with simulated FP16."""

import numpy as np
import pytest

import trtx
from tests.engines import real_engine
from tests.models import frame, random_weights
from trtx import weights
from trtx.formats.manifest import read_engine


@pytest.fixture(params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "tensorrt":
        request.getfixturevalue("tensorrt")
    return request.param


def places(found):
    """[objects, coordinates]: the corners, after any turning, and the keypoints."""
    points = (
        found.corners if found.keypoints is None else np.hstack([found.corners, found.keypoints[..., :2]])
    )
    return points.reshape(len(found), -1)


def assert_alike(engine, exact, image, conf, spare=0):
    """Rounding may turn a near tie in NMS, so each object is paired with any FP32 candidate."""
    assert engine.manifest.precision == "fp16"
    found, expected = (trtx.load(each, conf=conf)(image) for each in (engine, exact))
    candidates = trtx.load(exact, conf=conf - 0.05, iou=1)(image)
    assert len(expected) > 1
    assert abs(len(found) - len(expected)) <= spare

    errors = np.abs(places(found)[:, None] - places(candidates)).max(2)
    errors[found.classes[:, None] != candidates.classes] = np.inf
    errors[np.abs(found.scores[:, None] - candidates.scores) > 0.02] = np.inf
    print(len(found), "objects of", len(candidates), "candidates; pixels off:", errors.min(1).max())
    assert errors.min(1).max() <= 2
    if (masks := found.masks) is not None:
        theirs = candidates.masks[errors.argmin(1)]
        overlaps = (masks & theirs).sum((1, 2)) / (masks | theirs).sum((1, 2))
        print("mask IoU:", overlaps.min())
        assert overlaps.min() >= 0.95


@pytest.mark.parametrize("name", ["yolo26n", "yolo26n-seg", "yolo11n-pose"])
def test_real_weights(name, backend, data, tmp_path):
    converted = weights.export(data / f"models/{name}.pt", tmp_path / "real.wts")
    exact = trtx.build(name, weights=converted, backend="cpu", precision="fp32")
    if backend == "cpu":
        engine = trtx.build(name, weights=converted, backend="cpu", precision="fp16")
    else:
        engine = read_engine(real_engine(data, tmp_path, name))
    for image in ("bus.jpg", "zidane.jpg") if backend == "tensorrt" else ("bus.jpg",):
        assert_alike(engine, exact, data / "images" / image, conf=0.35)


def test_oriented_boxes_with_random_weights(backend, tmp_path):
    settings = {"size": "64x96", "classes": 3, "width": 0.125, "opt_level": 0}
    arrays = random_weights("yolov8n-obb", **settings)
    arrays = {key: values * 0.9 if values.ndim == 4 else values for key, values in arrays.items()}
    arrays["model.22.dfl.conv.weight"] = np.arange(16) / 4
    settings["weights"] = tmp_path / "random.wts"
    weights.write(settings["weights"], arrays)
    exact = trtx.build("yolov8n-obb", backend="cpu", precision="fp32", **settings)
    engine = trtx.build("yolov8n-obb", backend=backend, precision="fp16", **settings)
    assert_alike(engine, exact, frame(), conf=0.35, spare=2)
