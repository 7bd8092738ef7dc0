"""Real checkpoints on TensorRT, against upstream's own detections."""

import importlib.util
import json

import numpy as np
import pytest

import trtx
from tests.engines import real_engine
from trtx.nvidia import cuda, nvinfer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("flags", [(), ("--decode", "layers")], ids=["default", "layers"])
@pytest.mark.parametrize("name", ["yolov5n", "yolov8n"])
def test_fp16_matches_upstream(name, flags, data, tmp_path):
    if not nvinfer.installed():
        pytest.skip("TensorRT is not installed")
    engine = real_engine(data, tmp_path, name, *flags)
    expected = json.loads((data / f"expected/{name}.json").read_text())
    for driver in cuda.DRIVERS if importlib.util.find_spec("pycuda") else cuda.DRIVERS[:1]:
        predictor = trtx.load(engine, conf=expected["conf"], iou=expected["iou"], driver=driver)
        assert predictor.manifest.precision == "fp16"
        assert bool(predictor.manifest.plugins) == (nvinfer.version().plugins and not flags)
        for image, objects in expected["images"].items():
            found = predictor(data / "images" / image)
            assert len(found) == len(objects)
            for wanted in objects:  # scores that are nearly equal may change places
                errors = np.abs(found.boxes - wanted["box"]).max(axis=1)
                nearest = errors.argmin()
                print(driver, image, errors[nearest], found.scores[nearest] - wanted["score"])
                assert errors[nearest] <= 2
                assert found.classes[nearest] == wanted["class"]
                assert found.scores[nearest] == pytest.approx(wanted["score"], abs=0.02)
