"""Marking outputs, cutting the network and replacing its blocks, from a config or from Python."""

import json

import numpy as np
import pytest

import trtx
from tests import models
from tests.primitives import assert_close
from trtx import TrtxError
from trtx.cli import main

X = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)


def outputs(path, **settings):
    return trtx.load(trtx.build(path, backend="cpu", **settings)).infer(X)


def test_marked_layers_come_with_the_detections(tmp_path):
    path = models.detector(tmp_path)
    plain, marked = (
        trtx.load(trtx.build(path, backend="cpu", **more))(models.frame(), conf=0.05)
        for more in ({}, {"outputs": ["stem.bn", "head.m.*"]})
    )
    np.testing.assert_array_equal(marked.boxes, plain.boxes)
    assert {name: x.shape for name, x in marked.outputs.items()} == {
        "stem.bn": (1, 8, 16, 24),
        "head.m.0": (1, 16, 8, 12),
        "head.m.1": (1, 16, 4, 6),
    }
    assert (list(plain.to_json()), list(marked.to_json())) == (["detections"], ["detections", "outputs"])


def test_a_cut_network_ends_at_that_layer(tmp_path):
    path = models.detector(tmp_path)
    path.write_text(path.read_text() + "cut: fine")
    engine = trtx.build(path, backend="cpu")
    assert engine.manifest.task is None
    assert {layer.block for layer in engine.manifest.layers} == {"images", "stem", "fine"}
    np.testing.assert_array_equal(outputs(path)["fine"], outputs(path, cut=[], outputs="fine")["fine"])


def test_a_classifier_cut_before_its_head_gives_features(tmp_path, capsys):
    engine = tmp_path / "cut.engine"
    assert (
        main(["build", str(models.classifier(tmp_path)), "--backend=cpu", "--cut=stem", f"-o{engine}"]) == 0
    )
    np.save(tmp_path / "x.npy", X[..., :32, :32])
    capsys.readouterr()
    assert main(["run", str(engine), str(tmp_path / "x.npy"), "--json"]) == 0
    assert np.shape(json.loads(capsys.readouterr().out)["outputs"]["stem"]) == (1, 8, 16, 16)


def test_a_replaced_layer_may_leave_its_weights_unused(tmp_path):
    path = models.detector(tmp_path, "outputs: [stem, fine]")
    found = outputs(path, replace={"fine": "maxpool(k=2)"})
    np.testing.assert_array_equal(found["fine"], found["stem"].reshape(1, 8, 8, 2, 12, 2).max((3, 5)))


def test_a_replaced_block_changes_every_use(tmp_path):
    block = "replace:\n  CBR(x, *, c, k, s, p=none, act, eps):\n    conv: Conv(c=c, k=k, s=s, p=p)\n"
    path = models.detector(tmp_path)
    expected = outputs(path, act="tanh")
    path.write_text(path.read_text() + block + "    bn: BN(eps=eps)\n    act: tanh()\n")
    np.testing.assert_array_equal(outputs(path)["head"], expected["head"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cut: fin", "yaml:4: no layer matches fin\n  did you mean fine"),
        ("outputs: images", "yaml:4: images is an input"),
        ("replace:\n  fin: relu()", "yaml:5: .* has no top-level layer fin\n  did you mean fine"),
        ("replace:\n  fine: Rlu()", "yaml:5: .*Rlu"),
        ("replace:\n  fine: CBR(c=16, k=3, s=2)", "fine.conv.weight needs 1,152 values"),
    ],
)
def test_bad_edits_name_their_line(text, message, tmp_path):
    path = models.detector(tmp_path)
    path.write_text(path.read_text() + text)
    with pytest.raises(TrtxError, match=message):
        trtx.build(path, backend="cpu")


@pytest.mark.gpu
def test_marked_layers_on_the_gpu(tensorrt, tmp_path):
    path = models.detector(tmp_path, "outputs: [stem, head.m.1]\nopt_level: 0\nbatch: 2")
    frames = [models.frame(seed=seed) for seed in range(2)]
    on_gpu, on_cpu = (trtx.load(trtx.build(path, backend=name)).batch(frames) for name in ("tensorrt", "cpu"))
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert list(found.outputs) == ["stem", "head.m.1"]
        for name, array in expected.outputs.items():
            assert_close(found.outputs[name], array, 1e-2)
