"""`trtx list`, and what a build says that it assumed."""

import json

import pytest

from tests import models
from trtx.formats import catalog


def test_every_shipped_config_is_listed_once_under_its_task(trtx):
    by_task = json.loads(trtx("list --json").out)
    listed = sorted(name for names in by_task.values() for name in names)
    assert listed == sorted(name for name in catalog.shipped("config") if "/" not in name)
    for task, name in {"detect": "yolov5s", "pose": "yolo11n-pose", "classify": "resnet18"}.items():
        assert name in by_task[task]
    assert sorted(trtx("list").out.split()) == sorted([*by_task, *listed])


def test_a_word_chooses_a_task_or_names(trtx):
    assert list(json.loads(trtx("list Segment --json").out)) == ["segment"]
    assert trtx("list resnet18").out == "classify\n  resnet18\n"
    assert "did you mean detect" in trtx("list detection", status=2).err


def test_a_mistyped_name_points_to_the_list(trtx):
    assert "`trtx list`" in trtx("build yolo5s", status=2).err


def test_a_partial_name_points_to_the_file(trtx, tmp_path):
    (tmp_path / "best.trtx").mkdir()
    for name in ("best.pt", "best.trtx/config.yaml", "lenet.pt"):
        (tmp_path / name).touch()
    assert "did you mean best.pt?" in trtx("build best", status=2).err
    assert "did you mean best.trtx/config.yaml?" in trtx("build best.trtx/", status=2).err
    assert json.loads(trtx("inspect lenet --json").out)["model"] == "lenet"  # a shipped name is whole


@pytest.mark.parametrize("start", ["", "https://huggingface.co/", "hf_hub:"])
def test_a_hub_name_without_its_prefix_is_given_one(trtx, start):
    assert "write hf:timm/resnet18.a1_in1k\n" in trtx(f"build {start}timm/resnet18.a1_in1k", status=2).err


@pytest.mark.parametrize("name", ["configs/yolo5s", "runs/best", "models/mine.yaml"])
def test_a_mistyped_path_is_not_taken_for_a_hub_name(trtx, tmp_path, name):
    (tmp_path / "runs").mkdir()
    said = trtx(f"build {name}", status=2).err
    assert "hf:" not in said
    assert "`trtx list`" in said


def test_an_engine_is_not_built_again(trtx, tmp_path):
    models.detector(tmp_path)
    trtx("build detector.yaml")
    assert "detector.engine: is an engine" in trtx("build detector.engine", status=2).err


def test_a_build_prints_what_it_fitted_to_bare_weights(trtx, tmp_path):
    models.detector(tmp_path, "preprocess: {order: bgr, mean: 0.5, std: 0.25}")
    said = trtx("build detector.yaml --batch 1:2:4").err
    assert "3, fitted to the weights' sizes; no labels" in said
    assert "64x96, batch 1 to 4" in said
    assert "letterbox, linear, BGR, divided by 255, mean 0.5, std 0.25" in said
