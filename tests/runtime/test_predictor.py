import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trtx
from tests import models
from trtx import TrtxError
from trtx.tasks.image.yuv import YuvFrame

FRAMES = [
    models.frame(64, 96),
    models.frame(200, 90, 1),
    np.zeros((9, 9, 3), np.uint8),
    models.frame(33, 500, 2),
]


def predictor(path, **settings):
    return trtx.load(trtx.build(path, backend="cpu", **settings))


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a.classes, b.classes)
        np.testing.assert_allclose(a.scores, b.scores, atol=1e-5)
        np.testing.assert_allclose(a.boxes, b.boxes, atol=0.01)


def hot(red=255, scale=1):
    """A frame whose cell in row 2, column 9 is red."""
    frame = np.zeros((64, 96, 3), np.uint8)
    frame[16:24, 72:80, 2] = red
    return frame.repeat(scale, 0).repeat(scale, 1)


@pytest.mark.parametrize("decode", ["plugin", "layers"])
@pytest.mark.parametrize("scale", [1, 3])
def test_one_hot_cell_keeps_height_and_width_apart(tmp_path, decode, scale):
    found = predictor(models.hot_cell(tmp_path), decode=decode)(hot(scale=scale))
    np.testing.assert_allclose(found.boxes, scale * np.array([[68, 16, 84, 24]]), atol=1e-3)
    assert found.labels == ["1"]


def test_boxes_of_a_yuv_frame_are_upright(tmp_path):
    yuv = np.where(hot()[..., 2:], np.uint8([63, 102, 240]), np.uint8([16, 128, 128]))
    stored = np.rot90(yuv)
    frame = YuvFrame.of(stored[..., 0], stored[::2, ::2, 1:], matrix="bt709", orientation=6)
    np.testing.assert_allclose(
        predictor(models.hot_cell(tmp_path))(frame).boxes, [[68, 16, 84, 24]], atol=1e-3
    )


def test_no_floor_lies_under_the_threshold(tmp_path):
    run = predictor(models.hot_cell(tmp_path))
    assert run(hot(90), conf=0.001).scores == pytest.approx([0.05], abs=0.001)
    assert len(run(hot(90))) == 0
    assert len(run(hot(0), conf=0)) == 96


def test_a_blank_frame_after_a_busy_one(tmp_path):
    run = predictor(models.hot_cell(tmp_path), batch=2)
    assert [len(found) for found in run.batch([np.full((64, 96, 3), 255, np.uint8)] * 2)] == [96, 96]
    assert len(run(hot(0))) == 0


def test_the_best_are_kept_when_there_are_too_many(tmp_path):
    engine = trtx.build(models.detector(tmp_path), backend="cpu")
    everything, few = (trtx.load(engine, conf=0, max_objects=n)(FRAMES[0]) for n in (1000, 5))
    assert len(everything) > 5
    np.testing.assert_array_equal(few.boxes, everything.boxes[:5])


def test_the_manifest_decides_and_not_the_config(tmp_path):
    path = models.detector(tmp_path, "labels: [a, b, c]")
    engine = trtx.build(path, tmp_path / "a.engine", backend="cpu")
    expected = trtx.load(engine)(FRAMES[0]).to_json()
    models.detector(tmp_path, "labels: [x, y, z]\nsize: 32\npostprocess: {conf: 0.99}", seed=1)
    assert expected["detections"]
    assert trtx.load(engine.path)(FRAMES[0]).to_json() == expected


@pytest.mark.parametrize("batch", [3, 4, "1:2:3", "2:2:8"])
def test_batches_equal_single_frames(tmp_path, batch):
    path, frames = models.detector(tmp_path), [models.frame(60 + 9 * n, 90, n) for n in range(4)]
    run = predictor(path, batch=batch)
    assert_same(run.batch(frames), list(map(predictor(path), frames)))
    assert run.batch([]) == []


def test_eight_threads_and_two_models(tmp_path):
    runs = [predictor(models.detector(tmp_path, seed=seed)) for seed in (0, 1)]
    jobs = [(run, frame, conf) for run in runs for frame in FRAMES for conf in (0.1, 0.3)] * 3
    expected = [run(frame, conf=conf) for run, frame, conf in jobs]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(lambda job: job[0](job[1], conf=job[2]), jobs)), expected)
    assert expected[0].to_json() != expected[8].to_json()


def test_bad_calls_leave_the_predictor_working(tmp_path):
    run = predictor(models.hot_cell(tmp_path), batch=2)
    with pytest.raises(TrtxError, match="is not an image"):
        run.batch([hot(), hot() / 255])
    with pytest.raises(TrtxError, match="conf cannot be 25"):
        run(hot(), conf=25)
    with pytest.raises(TrtxError, match=r"it takes images \[2, 3, 64, 96\]"):
        run.infer(np.zeros((2, 3, 96, 64)))
    assert len(run(hot())) == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_a_classifier_gives_probabilities_best_first(tmp_path, channels):
    path = models.classifier(tmp_path, f"params: {{channels: {channels}}}\npostprocess: {{top: 99}}")
    found = predictor(path)(FRAMES[1])
    assert sorted(found.classes) == list(range(10))
    assert found.scores.sum() == pytest.approx(1)
    assert list(found.scores) == sorted(found.scores, reverse=True)


def test_running_an_engine_imports_neither_torch_nor_netdefs():
    code = "import sys, trtx.runtime.gpu.backend, trtx.runtime.predictor, trtx.cli.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    assert {"torch", "trtx.netdef", "trtx.runtime.predictor"} & set(modules.split()) == {
        "trtx.runtime.predictor"
    }
