import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from trtx.formats.manifest import Postprocess
from trtx.tasks.nms import suppress


@pytest.mark.parametrize("iou", [0, 0.45, 0.7, 1])
@pytest.mark.parametrize("max_objects", [7, 3000])
def test_nms_equals_torchvision_s(iou, max_objects):
    random, count = np.random.default_rng(0), 2000
    corners, sides = random.integers(0, 200, (count, 2)), random.integers(1, 90, (count, 2))
    scores, classes = (1 + random.permutation(count)) / count, random.integers(0, 4, count)
    rows = np.column_stack([corners, corners + sides, scores, classes]).astype(np.float32)
    passed = torch.from_numpy(rows[rows[:, 4] > 0.25])
    expected = passed[batched_nms(passed[:, :4], passed[:, 4], passed[:, 5], iou)][:max_objects]
    np.testing.assert_array_equal(suppress(rows, Postprocess(iou=iou, max_objects=max_objects)), expected)


def test_of_equal_scores_the_earlier_wins():
    rows = np.float32([[n / 100, 0, 10, 10, 0.5, n % 2] for n in range(100)])
    for _ in range(100):
        np.testing.assert_array_equal(suppress(rows, Postprocess()), rows[:2])


def test_boxes_that_are_empty_or_not_finite_suppress_nothing():
    rows = np.float32(
        [
            [0, 0, np.inf, 9, 1, 0],
            [0, 0, 9, 9, np.nan, 0],
            [1, 1, 1, 1, 0.9, 0],
            [1, 1, 1, 1, 0.8, 0],
            [0, 0, 9, 9, 0.5, 0],
        ]
    )
    np.testing.assert_array_equal(suppress(rows, Postprocess()), rows[2:])
