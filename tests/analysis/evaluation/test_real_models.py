"""Real checkpoints on 50 COCO images, against upstream's own mAP."""

import json

import pytest

import trtx
from tests.engines import real_engine
from trtx import weights
from trtx.analysis.evaluation import evaluate
from trtx.formats.manifest import read_engine
from trtx.nvidia import nvinfer

pytestmark = pytest.mark.parametrize("name", ["yolov5n", "yolov8n"])


def check(engine, name, data, tolerance):
    folder = data / "images/coco50"
    score = evaluate(engine, folder / "val2017", folder / "annotations/instances_val2017.json")
    upstream = json.loads((data / f"expected/{name}.json").read_text())["coco50"]["box_map"]
    print(f"{name} {engine.manifest.precision}: {score.metrics}; upstream's box_map is {upstream}")
    assert (score.images, score.skipped) == (50, 0)
    assert score.metrics["box_map"] == pytest.approx(upstream, abs=tolerance)


def test_on_the_cpu(name, data, tmp_path):
    converted = weights.export(data / f"models/{name}.pt", tmp_path / "real.wts")
    check(trtx.build(name, weights=converted, backend="cpu", precision="fp32"), name, data, 0.002)


@pytest.mark.gpu
@pytest.mark.usefixtures("tensorrt")
def test_with_fused_kernels(name, data, tmp_path):
    engine = read_engine(real_engine(data, tmp_path, name, "--set", "tuning.fuse=always"))
    assert engine.manifest.fusion.kernels
    check(engine, name, data, 0.003)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.002), ("fp16", 0.004), ("int8", 0.015)])
def test_on_tensorrt(name, precision, tolerance, data, tmp_path):
    if not nvinfer.installed():
        pytest.skip("TensorRT is not installed")
    flags = () if precision == "fp16" else ("--precision", precision)
    engine = read_engine(real_engine(data, tmp_path, name, *flags))
    assert engine.manifest.tensorrt
    assert engine.manifest.precision == precision
    check(engine, name, data, tolerance)
