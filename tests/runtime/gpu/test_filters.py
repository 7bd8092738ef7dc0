"""The class filter and agnostic NMS on the GPU, against NumPy. Only the last test needs TensorRT."""

import numpy as np
import pytest

import trtx
from tests.runtime.gpu.test_kernels import PLACEMENT, crowd, picture, suppressed
from trtx.formats.manifest import Postprocess
from trtx.tasks.nms import suppress, to_frame

pytestmark = pytest.mark.gpu


def assert_equal_to_numpy(driver, candidates, settings, rotated=False):
    first, again = suppressed(driver, candidates, settings, runs=2, rotated=rotated)
    for actual, repeated, rows, one in zip(first, again, candidates, settings, strict=True):
        expected = to_frame(suppress(rows, one, rotated), PLACEMENT, 0, rotated)
        np.testing.assert_array_equal(actual, expected, repr(one))
        np.testing.assert_array_equal(repeated, expected, f"second run of {one!r}")
    return first


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(("iou", "max_objects"), [(0.45, 300), (0.45, 5), (1.0, 20)])
def test_each_frame_has_its_own_filter(driver, rotated, iou, max_objects):
    filters = [(None, False), ((0,), False), ((1, 4), False), (None, True), ((2, 3), True), ((4000,), False)]
    settings = [Postprocess(iou=iou, max_objects=max_objects, classes=c, agnostic=a) for c, a in filters]
    candidates = np.stack([crowd(700, 6, 0, int(rotated))] * len(filters))
    results = assert_equal_to_numpy(driver, candidates, settings, rotated)
    assert set(results[1][:, 5]) == {0}
    assert len(results[1]) >= min(max_objects, 20)
    assert len(results[5]) == 0


def test_classes_outside_the_table_do_not_pass(driver):
    candidates = crowd(700, 1300, 1)[None]
    candidates[0, :7, 4], candidates[0, :7, 5] = 0.999, [-1, np.nan, np.inf, 3e9, 1203, 1202, 0]
    (rows,) = assert_equal_to_numpy(driver, candidates, [Postprocess(classes=(0, 1202))])
    assert set(rows[:, 5]) == {0, 1202}


def test_a_batch_with_more_filters_than_are_cached(driver):
    candidates = np.stack([crowd(700, 70, 2)] * 70)
    assert_equal_to_numpy(driver, candidates, [Postprocess(classes=(index,)) for index in range(70)])


def test_an_engine_changes_its_filter_from_frame_to_frame(detector):
    on_gpu, on_cpu = (trtx.load(detector, conf=0.001, max_objects=50, nms=nms) for nms in ("gpu", "cpu"))
    frame = picture((64, 96))
    choices = [{}, *({"classes": [index]} for index in range(3)), {"classes": "0,2", "agnostic": True}, {}]
    expected = [on_cpu(frame, **choice) for choice in choices]
    assert len(expected[0]) > 0
    for choice, right in zip(choices, expected, strict=True):
        np.testing.assert_allclose(on_gpu(frame, **choice)._rows, right._rows, atol=1e-3, err_msg=str(choice))
    with on_gpu.queue() as queue:  # whose batches may round differently
        futures = [queue.commit(frame, classes=index) for index in range(3)]
    for index, future in enumerate(futures):
        assert set(future.result().classes) <= {index}, f"class {index} in the queue"
    assert any(len(future.result()) for future in futures)
