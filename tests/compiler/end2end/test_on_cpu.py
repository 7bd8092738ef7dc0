"""`layout: end2end` on the CPU backend: its interface, its results and what it refuses."""

import json

import cv2
import numpy as np
import pytest
import torch

import trtx
from tests import models
from tests.compiler.end2end.cases import HEADS, OPTIONS, assert_same, frames, write
from trtx import cli
from trtx.analysis.check.comparing import compare
from trtx.compiler import config, model
from trtx.errors import TrtxError
from trtx.formats.manifest import read_engine
from trtx.tasks import end2end


def build(path, **options):
    return trtx.build(path, backend="cpu", **(OPTIONS | options))


@pytest.fixture
def one_thread():
    """With several, PyTorch's results can differ in their last bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("task", [*HEADS, "classify"])
def test_results_equal_the_default_layouts(task, tmp_path, one_thread):
    path, few = write(tmp_path, task), {"batch": "1:2:4", "postprocess.max_objects": 40}
    stored = read_engine(build(path, **few).save(tmp_path / "whole.engine").path)
    whole, plain = trtx.load(stored), trtx.load(trtx.build(path, backend="cpu", **few))
    choices = [{"conf": 0.5, "iou": 0.1, "classes": [0, 2], "agnostic": True}] * (task != "classify")
    for options in ({}, *choices):
        for found, expected in zip(*(x.batch(frames(), **options) for x in (whole, plain)), strict=True):
            assert len(expected)
            assert_same(found, expected)
    assert not compare(stored, model.bound(config.load(path, few))).wrong


def test_the_manifest_describes_the_tensors(tmp_path):
    manifest = build(write(tmp_path, "segment"), batch="1:2:4", outputs="cells").manifest
    assert [(x.name, x.dtype, x.shape) for x in (*manifest.inputs, *manifest.outputs)] == [
        ("frames", "uint8", (-1, -1, -1, 3)),
        ("conf", "float32", (-1, 1)),
        ("iou", "float32", (-1, 1)),
        ("agnostic", "int32", (-1, 1)),
        ("class_filter", "int32", (-1, 3)),
        ("count", "int32", (-1, 1)),
        ("boxes", "float32", (-1, 300, 4)),
        ("scores", "float32", (-1, 300)),
        ("classes", "int32", (-1, 300)),
        ("masks", "int32", (-1, -1)),
        ("mask_starts", "int32", (-1, 300)),
        ("cells", "float32", (-1, 8, 16, 24)),
    ]
    assert str(manifest.profiles[0]["frames"]) == "from [1, 16, 16, 3] to [4, 320, 320, 3]"
    assert (manifest.image.max, manifest.end2end.outputs) == ((4, 3, 64, 96), 6)
    assert [x.name for x in manifest.marked] == ["cells"]


def test_each_frame_of_a_batch_has_its_own_settings(tmp_path):
    predictor = trtx.load(build(models.hot_cell(tmp_path), batch=3))
    frame = np.zeros((128, 192, 3), np.uint8)
    frame[32:48, 64:80, 2] = 255
    inputs = end2end.inputs_for(predictor.manifest, np.stack([frame] * 3))
    inputs["conf"][1], inputs["class_filter"][2] = 1, (1, 0)
    outputs = predictor.infer(inputs)
    assert outputs["count"].tolist() == [[1], [0], [0]]
    np.testing.assert_allclose(outputs["boxes"][0, 0], [56, 32, 88, 48])
    assert not outputs["boxes"][0, 1:].any()
    with pytest.raises(TrtxError, match="frames must be uint8, and is float64"):
        predictor.infer(inputs | {"frames": inputs["frames"] / 255})


def test_a_frame_outside_the_range_fails_alone(tmp_path):
    predictor = trtx.load(build(write(tmp_path, "detect"), batch="1:2:4"))
    message = r"the frame is 321x40 \(height x width\), and yolov8 takes from 16x16 to 320x320"
    with pytest.raises(TrtxError, match=message):
        predictor(models.frame(321, 40))
    with predictor.queue() as queue:
        first, second = queue._commit_all([models.frame(8, 40), models.frame()]).result()
    assert "from 16x16 to 320x320" in str(first)
    assert_same(second, predictor(models.frame()))


def test_max_objects_can_fall_but_not_rise(tmp_path):
    engine = build(write(tmp_path, "segment"), **{"postprocess.max_objects": 9})
    assert_same(trtx.load(engine, max_objects=4)(models.frame()), trtx.load(engine)(models.frame())[:4])
    with pytest.raises(TrtxError, match=r"(?s)hold 9.*--set postprocess\.max_objects=10"):
        trtx.load(engine, max_objects=10)


def test_masks_that_do_not_fit_are_reported(tmp_path, caplog):
    path, frame, options = write(tmp_path, "segment"), models.frame(16, 24), {"conf": 0, "iou": 1}
    expected = trtx.load(trtx.build(path, backend="cpu"))(frame, **options)
    found = trtx.load(build(path))(frame, **options)
    lost, words = caplog.records[-1].args[0::2]
    assert_same(found[:-lost], expected[:-lost])
    assert expected.masks[-lost:].any() and not found.masks[-lost:].any()
    assert_same(trtx.load(build(path, **{"end2end.mask_words": int(words)}))(frame, **options), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "32:64:128"}, "a network of one height and width"),
        ({"preprocess.resize": "pad"}, "has no `resize: pad`"),
        ({"cut": "stem"}, "this model has no task"),
        ({"end2end.frames": "16384", "batch": 4}, "lower --frames or --batch"),
        ({"layout": "trtx"}, "add --layout end2end"),
    ],
)
def test_what_cannot_be_built_is_refused(options, message, tmp_path):
    with pytest.raises(TrtxError, match=message):
        build(models.detector(tmp_path), **options)


def test_the_commands_take_such_an_engine(tmp_path, capsys):
    def command(*words):
        assert cli.main(list(map(str, words))) == 0
        return capsys.readouterr().out

    engine, frame = tmp_path / "hot.engine", np.zeros((128, 192, 3), np.uint8)
    frame[32:48, 64:80, 2] = 255
    cv2.imwrite(str(tmp_path / "a.png"), frame)
    flags = ["--backend", "cpu", "--layout", "end2end", "--frames", "128x192"]
    command("build", models.hot_cell(tmp_path), "-o", engine, *flags)
    (found,) = json.loads(command("run", engine, tmp_path / "a.png", "--json"))["detections"]
    assert found["box"] == [56, 32, 88, 48]
    assert json.loads(command("bench", engine, "--runs", 1, "--json"))["frame"] == [128, 192]
    assert "uint8" in command("inspect", engine)
    truth = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [56, 32, 32, 16], "area": 512, "iscrowd": 0}
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "height": 128, "width": 192}],
        "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}],
        "annotations": [truth],
    }
    (tmp_path / "truth.json").write_text(json.dumps(coco))
    scored = command("eval", engine, "--images", tmp_path, "--annotations", tmp_path / "truth.json", "--json")
    assert json.loads(scored)["box_map"] == pytest.approx(1)
