"""A .wts from one of tensorrtx's older samples is named for what it is, with a command that works."""

import re
import shlex

import numpy as np
import pytest
import torch

import trtx
from tests import upstream as theirs
from tests.zoo.rows import decoding_errors
from trtx import weights
from trtx.cli import main
from trtx.compiler import config, model


def refusal(name, arrays, folder, capsys):
    weights.write(folder / "my old.wts", {key: np.float32(values) for key, values in arrays.items()})
    assert main(["build", name, "--weights", str(folder / "my old.wts"), "--backend", "cpu"]) == 2
    return capsys.readouterr().err


def follow(message, output, *flags):
    [command] = re.findall(r"`trtx (build .*?)`", message)
    assert main([*shlex.split(command), "--backend", "cpu", "-o", str(output), *flags]) == 0
    return trtx.load(output)


def yolov5_v5():
    """Builds v5.0's backbone from upstream's classes, and returns its weights, an input and its output."""
    from yolov5.models import yolo

    layout = theirs._yolov5_layout("yolov5n")
    backbone = layout["backbone"]
    backbone[0], backbone[4] = [-1, 1, "Focus", [64, 3]], [-1, 9, "C3", [256]]
    backbone[8:] = [[-1, 1, "SPP", [1024, [5, 9, 13]]], [-1, 3, "C3", [1024, False]]]
    torch.manual_seed(0)
    images = torch.rand(1, 3, 64, 96)
    module = theirs.randomise(yolo.DetectionModel(layout, nc=3), images)
    arrays = {key: values.float().numpy() for key, values in module.state_dict().items()}
    with torch.no_grad():
        return arrays, images.numpy(), module(images)[0].numpy()


def test_a_yolov5_with_a_focus_stem_builds_as_offered(upstream, tmp_path, capsys):
    arrays, images, expected = upstream(yolov5_v5)
    message = refusal("yolov5s", arrays, tmp_path, capsys)
    assert "YOLOv5 of v4.0 or v5.0" in message
    found = follow(message, tmp_path / "a.engine", "--size", "64x96").infer(images)["boxes"]
    head = model.unbound(config.load("yolov5n", {"classes": 3, "size": "64x96"})).graph["boxes"].op
    assert max(decoding_errors(found, expected, head).values()) < 1e-4


def test_tensorrtxs_mlp_builds_as_offered(tmp_path, capsys):
    message = refusal("mlp", {"linear.weight": [2], "linear.bias": [1]}, tmp_path, capsys)
    assert follow(message, tmp_path / "a.engine").infer(np.float32([[12]]))["out"].tolist() == [[25]]


@pytest.mark.parametrize(
    ("name", "keys", "kind"),
    [
        ("yolov3-tiny", ["module_list.0.Conv2d.weight"], "a Darknet model.*`trtx build MODEL.cfg --weights"),
        ("yolov5s", ["model.0.conv.conv.weight"], "Focus stem.*`trtx build best.pt`"),
        ("yolov5s", ["model.0.conv.conv.weight", "model.2.cv4.conv.weight"], "v1.0 to v3.1.*best.pt"),
    ],
)
def test_the_others_are_named(name, keys, kind, tmp_path, capsys):
    assert re.search(kind, refusal(name, dict.fromkeys(keys, np.ones(432)), tmp_path, capsys), re.DOTALL)
