from types import SimpleNamespace

import numpy as np
import pytest

from trtx.tasks import masks
from trtx.tasks.classify import Classes
from trtx.tasks.detect import Detections
from trtx.tasks.drawing import annotate, colour
from trtx.tasks.image.placement import unmoved
from trtx.tasks.obb import RotatedBoxes
from trtx.tasks.pose import Poses
from trtx.tasks.segment import Instances


def info(labels=None, task="detect", point_size=0):
    return SimpleNamespace(task=task, labels=labels, point_size=point_size)


def test_a_box_is_drawn_where_it_is_on_a_copy():
    frame = np.full((100, 200, 3), [1, 2, 3], np.uint8)
    picture = annotate(frame, Detections(np.float32([[120, 40, 180, 90, 0.9, 2]]), info()))
    assert picture.getpixel((120, 60)) == picture.getpixel((150, 90)) == colour(2)
    assert picture.getpixel((150, 60)) == (3, 2, 1)
    assert (frame == [1, 2, 3]).all()


@pytest.mark.parametrize("label", ["two\nlines", "\u732b", "", "x" * 500], ids=range(4))
def test_any_label_fits_on_any_frame(label):
    frame = np.zeros((3, 3, 3), np.uint8)
    results = (
        Detections(np.float32([[3, 3, 0, 0, 1, 0]]), info([label])),
        Classes(np.array([0]), np.ones(1), [label]),
    )
    assert all(annotate(frame, result).getpixel((0, 0)) == colour(0) for result in results)


BLACK = np.zeros((200, 200, 3), np.uint8)


def test_a_turned_box_is_drawn_clockwise():
    rows = np.float32([[40, 90, 160, 110, 0.9, 1, np.pi / 4]])
    picture = np.asarray(annotate(BLACK, RotatedBoxes(rows, info(task="obb"))))
    assert picture[140:145, 140:145].any()
    assert not picture[140:145, 55:60].any()


def test_only_the_mask_is_tinted():
    rows, upper_half = np.float32([[40, 40, 160, 160, 0.9, 1, 1]]), np.float32([[[1], [-1]]])
    found = Instances(rows, info(task="segment"), masks.decode(rows, upper_half, unmoved((200, 200))))
    picture = np.asarray(annotate(BLACK, found))
    assert [picture[y, x].any() for x, y in ((100, 80), (100, 120), (20, 80))] == [True, False, False]


def test_unsure_keypoints_are_left_out():
    rows = np.float32([[40, 40, 160, 160, 0.9, 1, 70, 100, 0.9, 130, 100, 0.1]])
    picture = annotate(BLACK, Poses(rows, info(task="pose", point_size=3)))
    assert (picture.getpixel((70, 100)), picture.getpixel((130, 100))) == (colour(0), (0, 0, 0))
