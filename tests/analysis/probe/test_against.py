"""Comparing with the user's own checkpoint, and telling rounding from a divergence."""

import contextlib
import importlib
import io
import json
import sys
from functools import partial

import numpy as np
import pytest
import torch

import trtx
from tests import models
from tests.cli import trained
from trtx import cli, weights
from trtx.analysis.photograph import PHOTOGRAPH


def probe(*words, backend="cpu"):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        code = cli.main(["probe", *map(str, words), "--backend", backend, "--json"])
    return code, json.loads(printed.getvalue() or "{}")


def probe_with_upstream(*words):
    """YOLOv5's checkpoints name its modules as they are found from inside its repository."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("models", "models.common", "models.yolo"):
            patch.setitem(sys.modules, name, importlib.import_module(f"yolov5.{name}"))
        return probe(*words)


def test_a_checkpoint_is_not_run_without_trust(twin, capsys):
    assert probe(twin.config(), "noise", "--against", "best.pt") == (2, {})
    assert "add --trust" in capsys.readouterr().err


def test_a_checkpoint_of_weights_alone_is_refused(twin, tmp_path):
    torch.save(twin.module.state_dict(), tmp_path / "best.pt")
    with pytest.raises(trtx.TrtxError, match="holds weights alone"):
        trtx.compare(twin.config(), "noise", tmp_path / "best.pt", trust=True, backend="cpu")


@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [("yolov5n", "yolov5n"), ("yolo11n-pose", "yolo11n-pose"), ("yolo26n-nms-free", "yolo26n")],
)
def test_decoded_boxes_are_compared_with_a_checkpoint(name, checkpoint, data, tmp_path, upstream):
    path = data / f"models/{checkpoint}.pt"
    converted = weights.export(path, tmp_path / "real.wts")
    flags = ("--weights", converted, "--size", 64, "--against", path, "--trust")
    code, report = upstream(probe_with_upstream, name, data / "images/bus.jpg", *flags)
    assert (code, report["first_divergence"]) == (0, None)
    assert any(note.startswith("decoded boxes are within") for note in report["notes"])


@pytest.mark.gpu
@pytest.mark.usefixtures("tensorrt")
def test_a_tensorrt_engine_is_compared_with_its_checkpoint(upstream, tmp_path):
    path = tmp_path / "best.pt"
    upstream(trained.save, path, "small")
    words = (path, PHOTOGRAPH, "--against", path, "--trust", "--precision", "fp32")
    code, report = upstream(partial(probe, backend="tensorrt"), *words)
    assert (code, report["first_divergence"]) == (0, None)
    assert any(note.startswith("decoded boxes are within") for note in report["notes"])


def test_a_module_that_takes_other_inputs_is_named_with_its_error(twin):
    with pytest.raises(trtx.TrtxError, match=r"(?s)your Bilinear fails on .*TypeError.*wrap one"):
        trtx.compare(twin.config(), "noise", torch.nn.Bilinear(2, 2, 2), backend="cpu")


def test_a_module_that_runs_out_of_memory_is_not_blamed_for_its_inputs(twin):
    class Greedy(torch.nn.Module):
        def forward(self, images):
            return torch.empty(1 << 60, dtype=torch.uint8)

    with pytest.raises(RuntimeError, match="allocate memory"):
        trtx.compare(twin.config(), "noise", Greedy(), backend="cpu")


class Decoding(torch.nn.Module):
    """Returns hot_cell's candidates as YOLOv5 does: centre, size, objectness and each class's score."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, images):
        red = torch.nn.functional.avg_pool2d(images, 8)[0, 0]
        cells = [(8 * x + 4, 8 * y + 4, red[y, x]) for y in range(8) for x in range(12)]
        rows = [[x, y, self.width, 8, torch.sigmoid(20 * level - 10), 0, 1] for x, y, level in cells]
        return torch.tensor([rows]), [red]


@pytest.mark.parametrize(("width", "divergence"), [(16, None), (18, "head")])
def test_a_head_that_decodes_otherwise_is_the_divergence(width, divergence, tmp_path):
    report = trtx.compare(models.hot_cell(tmp_path), models.frame(), Decoding(width), backend="cpu")
    assert report.first_divergence == divergence


def test_magnified_rounding_is_no_divergence_and_an_error_of_its_size_elsewhere_is(tmp_path):
    netdef = "netdef: 1\ninputs: {x: [64]}\nlayers:\n  a: Linear(x, c=64)\n  b: a - 100\noutputs: [b]\n"
    path = models.write(tmp_path, "cancelling", netdef)
    arrays = {"a.weight": np.eye(64, dtype=np.float32), "a.bias": np.full(64, 100, np.float32)}
    weights.write(tmp_path / "cancelling.wts", arrays)
    right = trtx.compare(path, "noise", backend="cpu").tensors

    def divergence(layer, **options):
        theirs = {layer: right[layer] * np.float32(1.0003)}
        return trtx.compare(path, "noise", theirs, backend="cpu", **options).first_divergence

    assert divergence("b") is None
    assert divergence("b", tolerance=1e-4) == "b"
    assert divergence("a") == "a"
