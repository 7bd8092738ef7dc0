"""Engines of `layout: end2end` in TensorRT, against the default layout. Each build checks itself too."""

import cv2
import pytest

import trtx
from tests import models
from tests.compiler.end2end.cases import HEADS, OPTIONS, assert_same, frames, write
from tests.compiler.fusion.test_engines import ALWAYS, NETDEF
from trtx import weights
from trtx.analysis.bench import measure
from trtx.errors import TrtxError

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tensorrt")]

FEW = {"batch": "1:2:4", "postprocess.max_objects": 20}
CHOICE = {"conf": 0.5, "iou": 0.1, "classes": [0, 2], "agnostic": True}


def both(name, options, **more):
    whole = trtx.build(name, **(OPTIONS | options | more))
    return whole, trtx.build(name, check=False, **options)


def assert_layouts_agree(engines, pictures, *choices):
    with trtx.load(engines[0]) as whole, trtx.load(engines[1]) as plain:
        for options in ({}, *choices, {}):  # the later runs replay CUDA graphs
            results = zip(pictures, *(x.batch(pictures, **options) for x in (whole, plain)), strict=True)
            for picture, found, expected in results:
                assert len(expected) or options
                assert_same(found, expected, 0.02, f"{picture.shape} with {options}")


def plugins(engine):
    return {plugin.name for plugin in engine.manifest.plugins}


@pytest.mark.parametrize("task", [*HEADS, "classify"])
def test_each_task_equals_the_default_layout_at_three_sizes_and_in_a_batch(task, tmp_path):
    engines = both(write(tmp_path, task), FEW | {"precision": "fp32"})
    assert_layouts_agree(engines, frames(), *[CHOICE] * (task != "classify"))


def test_fused_kernels_read_the_folded_letterbox_and_the_range_is_kept(tmp_path):
    engines = both(models.write(tmp_path, "net", NETDEF, ALWAYS), FEW)
    assert plugins(engines[0]) == {"EndToEnd_TRT", "FusedBlock_TRT"}
    assert_layouts_agree(engines, frames(), CHOICE)
    with trtx.load(engines[0].save(tmp_path / "net.engine").path) as predictor:
        with pytest.raises(TrtxError, match=r"the frame is 321x40 .* takes from 16x16 to 320x320"):
            predictor(models.frame(321, 40))
        with predictor.queue() as queue:
            for found, frame in zip(queue._commit_all(frames()).result(), frames(), strict=True):
                assert_same(found, predictor(frame), 0.02, "in a queue")


@pytest.mark.parametrize("case", ["masks", "classes", "int8", "int8-folded", "int8-stem", "timed"])
def test_other_builds_pass_their_check_with_no_plugin_given_up(case, tmp_path, caplog):
    for seed in range(4):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), models.frame(seed=seed))
    int8, folded = (
        {"precision": "int8", "calibration": tmp_path},
        models.DETECTOR.replace("s=4, p=1", "s=2, p=2"),
    )
    path, options = {
        "masks": (write(tmp_path, "segment"), {"end2end.frames": "120x160"}),
        "classes": (write(tmp_path, "classify"), {"batch": 2}),
        "int8": (models.detector(tmp_path, "opt_level: 0"), int8),
        "int8-folded": (models.write(tmp_path, "folded", folded, "opt_level: 0"), int8),
        "int8-stem": (models.detector(tmp_path, "opt_level: 0"), int8 | {"keep_fp16": []}),
        "timed": (models.write(tmp_path, "timed", models.DETECTOR), {"opt_level": 1}),
    }[case]
    with caplog.at_level("INFO", "trtx"):
        assert "EndToEnd_TRT" in plugins(trtx.build(path, **(OPTIONS | options)))
    assert "the engine agrees with the reference" in caplog.text, caplog.text
    assert "building again" not in caplog.text, caplog.text


def test_a_real_detector(data, tmp_path):
    """Run with -s to see the time of a frame in each layout."""
    converted = weights.export(data / "models/yolov5n.pt", tmp_path / "yolov5n.wts")
    options = {"weights": converted, "opt_level": 0, "tuning.fuse": "always"}
    engines = both("yolov5n", options, **{"end2end.frames": "1:1080x1920:2160x3840"})
    bus = cv2.imread(str(data / "images/bus.jpg"))
    pictures = [bus, cv2.resize(bus, (640, 480)), cv2.resize(bus, (1920, 1080))]
    assert_layouts_agree(engines, pictures)
    for name, engine in zip(("end2end", "default"), engines, strict=True):
        for picture in pictures[1:]:
            timed = measure(engine, picture, 1, 200)
            stages = {stage: round(took.p50, 3) for stage, took in timed.stages.items()}
            print(f"{name}, {picture.shape}: {timed.total.p50:.3f} ms; {stages}")
