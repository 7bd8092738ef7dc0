"""The check's judgement. The engines run on the CPU, which simulates FP16 and INT8."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from tests import models
from tests.tasks.toy import Brightness
from trtx import tasks, weights
from trtx.analysis.check.comparing import TOLERANCES, compare
from trtx.analysis.check.verdicts import Distance
from trtx.analysis.photograph import PHOTOGRAPH
from trtx.compiler import config, model
from trtx.reference import stored

TINY = {"size": "64x96", "classes": 3, "width": 0.125}


def verdict(name, plant=None, **settings):
    """`plant` changes the engine's weights, and not the reference's."""
    engine = trtx.build(name, backend="cpu", **settings)
    bound = model.bound(config.load(name, settings))
    if plant:
        values = {key: plant(key, np.array(x)) for key, x in bound.graph.values.items()}
        engine = replace(engine, plan=stored.dumps(replace(bound.graph, values=values)))
    return compare(engine, bound)


def scaled(part, factor):
    return lambda key, x: x * np.float32(factor) if part in key else x


@pytest.fixture
def random_yolo(tmp_path):
    def settings(name):
        arrays = models.random_weights(name, **TINY)
        if "model.22.dfl.conv.weight" in arrays:
            arrays["model.22.dfl.conv.weight"] = np.arange(16) / 4
        weights.write(tmp_path / "random.wts", arrays)
        return TINY | {"weights": tmp_path / "random.wts"}

    return settings


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("write", [models.detector, models.classifier])
def test_a_good_engine_passes(write, precision, tmp_path):
    more = {"calibration": tmp_path / "images"} if precision == "int8" else {}
    (tmp_path / "images").mkdir()
    (tmp_path / "images/cat.jpg").write_bytes(PHOTOGRAPH.read_bytes())
    found = verdict(write(tmp_path), precision=precision, **more)
    assert not found.wrong
    assert "scores" in [each.name for each in found.distances]
    assert any(each.relative > 1e-6 for each in found.distances) == (precision != "fp32")


@pytest.mark.parametrize(
    "settings",
    [{"batch": 3}, {"batch": "1:2:4", "size": "32:64x96:128"}, {"layout": "tensorrtx"}, {"outputs": "stem"}],
    ids=str,
)
def test_every_shape_of_engine_passes(settings, tmp_path):
    found = verdict(models.detector(tmp_path), precision="fp16", **settings)
    assert found.distances
    assert not found.wrong


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault", "shown"),
    [
        ("yolov8n-seg", "proto.cv3.bn.weight", "masks"),
        ("yolov8n-pose", "cv4.0.2.weight", "keypoints"),
        ("yolov8n-obb", "cv4.0.2.weight", "angles"),
    ],
)
def test_a_task_passes_with_random_weights_and_its_own_fault_is_caught(name, fault, shown, random_yolo):
    settings = random_yolo(name) | {"precision": "fp16"}
    assert not verdict(name, **settings).wrong
    assert any(shown in each.name for each in verdict(name, scaled(fault, -1), **settings).wrong)


def test_a_wrong_decoder_is_caught_where_nothing_is_found(tmp_path):
    settings = {"precision": "fp16", "postprocess.conf": 1}
    found = verdict(models.detector(tmp_path), scaled("anchors", 1.25), **settings)
    assert found.subject == "a photograph with no objects"
    assert [each.name for each in found.wrong] == ["candidates' boxes"]


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (2, False)])
def test_scores_near_zero_may_be_rounded(factor, passes):
    """A real model's background scores go down to 1e-9, which `--decode layers` does not keep in FP16."""
    right = np.zeros((1000, 6), np.float32)
    right[:, 4] = np.random.default_rng(0).permutation(np.logspace(-9, -2, 1000))
    rows = right.copy()
    rows[:, 4] = np.round(right[:, 4] * factor / 2.0**-22) * 2.0**-22
    pairs = tasks.named("detect").output_pairs([rows], [right], SimpleNamespace(tensorrtx=None, outputs=()))
    worst = max(Distance.of(pair).relative for pair in pairs)
    assert worst < TOLERANCES["fp32"] if passes else worst > TOLERANCES["fp16"]


def test_a_new_task_is_checked_with_no_code_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "brightness", Brightness())
    netdef = "netdef: 1\ninputs: {images: [3, 16, 16]}\nlayers:\n  map: Conv(images, c=1)\noutputs: [map]\n"
    path = models.write(tmp_path, "toy", netdef, "task: brightness")
    assert not verdict(path, precision="fp16").wrong
    assert [each.name for each in verdict(path, scaled("weight", 1.1), precision="fp16").wrong] == ["map"]


def test_a_model_that_takes_no_image_is_fed_noise(tmp_path):
    netdef = "netdef: 1\ninputs: {a: [5], b: [5]}\nlayers:\n  y: Linear(a + b, c=4)\noutputs: [y]\n"
    path = models.write(tmp_path, "sum", netdef)
    found = verdict(path, precision="fp16")
    assert (found.subject, found.source, list(found.wrong)) == ("noise", "noise:0", [])
    assert verdict(path, scaled("weight", 2), precision="fp16").wrong
