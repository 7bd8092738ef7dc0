"""Every command takes a checkpoint, and the files made from it are neither stale nor overwritten."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.cli import trained
from trtx import build, compare, load, weights
from trtx.cli.demo import PHOTOGRAPH


@pytest.fixture
def train(upstream, trtx, tmp_path):
    return lambda name="small", seed=0: upstream(trained.save, tmp_path / "best.pt", name, seed)


def agrees(engine, expected):
    images, boxes, scores = expected
    rows = load(engine).infer(images)["boxes"]
    return np.allclose(rows[..., :4], boxes, atol=0.01) and np.allclose(rows[..., 4], scores, atol=1e-4)


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stock", "pruned", "grey", "relu"])
def test_one_command_gives_an_engine_equal_to_pytorch(trtx, train, name):
    expected = train(name)
    ran = trtx("build best.pt")
    assert ran.out == "best.engine\n"
    assert agrees("best.engine", expected)
    for fact in ("building best in", "3, from the checkpoint; helmet, head, vest", "64x64, batch 1"):
        assert fact in ran.err
    assert f"letterbox, linear, {'grey' if name == 'grey' else 'RGB'}, divided by 255" in ran.err


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["stock", "pruned", "grey", "relu"])
def test_one_call_gives_a_tensorrt_engine_equal_to_pytorch(tensorrt, upstream, tmp_path, name):
    images, boxes, scores = upstream(trained.save, tmp_path / "best.pt", name)
    engine = build(tmp_path / "best.pt", backend="tensorrt", precision="fp32", opt_level=0)
    rows = load(engine).infer(images)["boxes"]
    np.testing.assert_allclose(rows[..., :4], boxes, atol=0.05)
    np.testing.assert_allclose(rows[..., 4], scores, atol=1e-3)


def test_python_takes_a_checkpoint_and_the_build_flags(train):
    train()
    manifest = build("best.pt", backend="cpu", size="64x96", batch=2, precision="fp16").manifest
    assert (manifest.model, manifest.precision, manifest.image.max) == ("best", "fp16", (2, 3, 64, 96))
    assert compare("best.pt", "noise:1", backend="cpu").first_divergence is None
    assert not Path("best.engine").exists()


def test_the_other_commands_take_a_checkpoint(trtx, train):
    train()
    assert json.loads(trtx("inspect best.pt --json").out)["model"] == "best"
    assert "model.4" in trtx("probe best.pt", PHOTOGRAPH).out
    Path("images").mkdir()
    shutil.copy(PHOTOGRAPH, "images")
    trtx("calibrate best.pt images --sample 0")
    assert "in INT8" in trtx("build best.pt --precision int8").err
    train(seed=1)
    assert "calibrat" in trtx("build best.pt --precision int8", status=2).err  # the old scales are stale


def test_weights_may_be_a_checkpoint(trtx, train):
    train()
    trtx("import best.pt -o mine")
    expected = train(seed=1)
    assert trtx("build mine/config.yaml --weights best.pt").out == "best.engine\n"
    assert agrees("best.engine", expected)
    Path("mine/own.yaml").write_text("config: 1\nnetdef: netdef.yaml\nweights: ../best.pt\n")
    expected = train(seed=2)
    assert agrees(build("mine/own.yaml", backend="cpu"), expected)


def test_retraining_renews_the_weights_and_keeps_edited_yaml(trtx, train):
    train()
    trtx("build best.pt")
    append("best.trtx/config.yaml", "postprocess: {conf: 0.6}\n")
    expected = train(seed=1)
    assert "best.pt has changed since" in trtx("inspect best.trtx/config.yaml").err
    assert "config.yaml keeps your edits" in trtx("build best.pt").err
    assert agrees("best.engine", expected)
    assert json.loads(Path("best.engine.json").read_text())["postprocess"]["conf"] == 0.6
    assert "has changed" not in trtx("inspect best.trtx/config.yaml").err

    append("best.trtx/netdef.yaml", "# mine\n")
    train("relu")
    assert "netdef.yaml: was edited" in trtx("build best.pt", status=2).err
    assert Path("best.trtx/netdef.yaml").read_text().endswith("# mine\n")


def test_an_edited_wts_is_kept_until_the_checkpoint_changes(trtx, train):
    expected = train()
    trtx("inspect best.pt")
    found = weights.read(wts := Path("best.trtx/weights.wts"))
    weights.write(wts, found.arrays | {"model.0.bn.bias": found.arrays["model.0.bn.bias"] + 1})
    edited = wts.read_bytes()
    assert "weights.wts keeps your edits" in trtx("build best.pt").err
    assert not agrees("best.engine", expected)
    expected = train(seed=1)
    assert "weights.wts: was edited" in trtx("build best.pt", status=2).err
    assert wts.read_bytes() == edited
    wts.unlink()
    trtx("build best.pt")
    assert agrees("best.engine", expected)


def test_another_programs_engine_is_not_replaced(trtx, train):
    train()
    Path("best.engine").write_bytes(b"from yolo export")
    assert "trtx did not build it" in trtx("build best.pt", status=2).err
    assert Path("best.engine").read_bytes() == b"from yolo export"


def test_a_read_only_folder_sends_the_files_to_the_working_one(trtx, train, monkeypatch):
    train()
    Path("mount").mkdir()
    Path("best.pt").rename("mount/best.pt")
    access = os.access  # since root can write anywhere
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "mount" and access(path, mode))
    assert trtx("build mount/best.pt").out == "best.engine\n"
    assert [path.name for path in Path("mount").iterdir()] == ["best.pt"]


def test_a_missing_checkpoint_leaves_nothing(trtx):
    assert "no such checkpoint" in trtx("build runs/best.pt", status=2).err
    assert not list(Path().iterdir())


def test_weights_alone_name_the_command_that_builds_them(trtx):
    torch.save(torch.nn.Linear(2, 2).state_dict(), "mine.pth")
    assert "`trtx build resnet18 --weights FILE`" in trtx("build mine.pth", status=2).err
