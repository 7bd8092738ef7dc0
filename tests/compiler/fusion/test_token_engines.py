"""Token kernels inside TensorRT engines."""

import numpy as np
import pytest

import trtx
from tests import models
from tests.compiler.fusion import token_graphs
from tests.zoo import detrs
from trtx import cli, reference
from trtx.compiler import config, model
from trtx.compiler.fusion import packing

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tensorrt")]

ALWAYS = "opt_level: 0\ntuning: {fuse: always}\n"
MIXER = """\
netdef: 1
use: [blocks/detr]
ignore: ["*/constant*"]
inputs:
  x: [50, 64]
layers:
  first: EncoderLayer(x, x, heads=2, wide=128)
  second: EncoderLayer(first, x, heads=2, wide=128)
outputs: [second]
"""


@pytest.mark.parametrize("name", ["rtdetr", "dfine", "detr"])
def test_a_detector_needs_none_of_tensorrts_layers_on_tokens_and_follows_its_batch(tmp_path, name):
    path = token_graphs.write(tmp_path, name, ALWAYS)
    engine = trtx.build(path, tmp_path / "net.engine", check=False)
    assert not {"matrix_multiply", "grid_sample", "topk"} & {layer.kind for layer in engine.manifest.layers}
    assert cli.main(["inspect", str(engine.path)]) == 0
    predictor, graph = trtx.load(engine.path), model.bound(config.load(path)).graph
    for batch in (1, 3):
        images = np.random.default_rng(batch).normal(0, 1, (batch, 3, 64, 96)).astype(np.float32)
        (rows,), (expected,) = (
            predictor.infer(images).values(),
            reference.run(graph, {"images": images}).values(),
        )
        boxes, scores = detrs.distances(rows, expected)
        assert np.quantile(boxes, 0.75) < 0.5 and np.quantile(scores, 0.75) < 0.01


@pytest.mark.parametrize(
    "line", ["layout: end2end", "precision: int8\ncalibration: {data}/images/calibration"]
)
def test_they_pass_the_builds_check_in_an_end2end_and_an_int8_engine(tmp_path, data, line):
    detector = "task: detect\nlabels: [a, b, c, d, e]\npreprocess: {resize: stretch}\npostprocess: {iou: 1}\n"
    engine = trtx.build(token_graphs.write(tmp_path, "rtdetr", ALWAYS + detector + line.format(data=data)))
    assert "grid_sample" not in {layer.kind for layer in engine.manifest.layers}


def test_a_network_with_no_convolution_is_timed_with_them_and_checked(tmp_path):
    path = models.write(tmp_path, "mixer", MIXER, "opt_level: 1\n")
    first, second = trtx.build(path), trtx.build(path)
    assert first.manifest.fusion.milliseconds <= first.manifest.fusion.unfused_milliseconds
    assert second.manifest.fusion == first.manifest.fusion


def test_the_probe_follows_their_rankings(tmp_path):
    assert trtx.compare(token_graphs.write(tmp_path, "rtdetr", ALWAYS), "noise:1").fault is None


def test_the_probe_blames_a_wrong_one(tmp_path, monkeypatch):
    fragments = packing.fragments
    monkeypatch.setattr(packing, "fragments", lambda weight, bias, n: fragments(-weight, bias, n))
    report = trtx.compare(models.write(tmp_path, "mixer", MIXER, ALWAYS), "noise:1")
    assert report.fault[1].node.block == "second"
    assert any("fused kernel of first, second" in note for note in report.notes)
