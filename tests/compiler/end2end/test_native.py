"""`layout: end2end` where there are no plugins: its layers' results, and TensorRT-RTX's build of them."""

import numpy as np
import pytest

import trtx
from tests import models
from tests.compiler.end2end.cases import assert_same, write
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.building import build_model
from trtx.compiler.end2end.wrapping import Interface
from trtx.errors import TrtxError

SIZE = (128, 150)  # the letterbox halves it, which leaves little to round
OPTIONS = {"layout": "end2end", "end2end.frames": SIZE, "postprocess.iou": 1, "postprocess.max_objects": 5}


def bound(folder, task, **options):
    return model.bound(config.load(write(folder, task), OPTIONS | {"batch": "1:2:2"} | options))


@pytest.mark.parametrize("task", ["detect", "pose", "obb", "classify"])
def test_native_layers_give_the_plugins_results(task, backend, tmp_path, monkeypatch):
    network = bound(tmp_path, task, precision="fp32", opt_level=0)
    expected = trtx.load(build_model(network, Backend()))
    monkeypatch.setattr("trtx.compiler.building.Interface", lambda model, _: Interface(model, "This"))
    native = trtx.load(build_model(network, backend))
    assert not {"LetterboxCall", "NmsCall"} & {layer.kind for layer in native.manifest.layers}
    frames = [models.frame(*SIZE, seed) // 4 * 4 for seed in range(2)]
    choices = [{"classes": [0, 2]}, {"conf": 1}] * (task != "classify")
    for options in ({}, *choices):
        for found, right in zip(*(x.batch(frames, **options) for x in (native, expected)), strict=True):
            assert_same(found, right, pixels=0.05)
    if choices:
        assert len(native(frames[0])) == 5
        with pytest.raises(TrtxError, match="was built with no NMS"):
            native(np.zeros((*SIZE, 3), np.uint8), iou=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pose", "classify"])
def test_tensorrt_rtx_builds_them(task, rtx, tmp_path):
    manifest = build_model(bound(tmp_path, task), rtx).manifest
    assert (manifest.inputs[0].dtype, manifest.inputs[0].shape) == ("uint8", (-1, *SIZE, 3))
    assert (manifest.precision, manifest.plugins) == ("fp16", ())


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("detect", {"postprocess.iou": 0.45}, "the NMS of layout end2end is one"),
        ("segment", {}, "masks in layout end2end need one"),
        ("classify", {"end2end.frames": "32:64:128"}, "frames of several sizes"),
    ],
)
def test_the_rest_is_refused_with_its_cause(task, options, cause, rtx, tmp_path):
    with pytest.raises(TrtxError, match=f"TensorRT-RTX .* has no plugins, and .*{cause}"):
        build_model(bound(tmp_path, task, **options), rtx)
