"""Drawing on a video's planes, against drawing on an RGB picture."""

import numpy as np
import pytest

from tests.tasks.image.test_yuv import LAYOUTS, planes
from tests.tasks.test_drawing import info
from trtx.tasks import masks
from trtx.tasks.classify import Classes
from trtx.tasks.detect import Detections
from trtx.tasks.drawing import annotate
from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.placement import unmoved
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.obb import RotatedBoxes
from trtx.tasks.pose import Poses
from trtx.tasks.segment import Instances
from trtx.tasks.yuv_drawing import YuvCanvas

FONTS, SIZE = Fonts(), (1079, 1919)
BOX = [401, 303, 1200, 800, 0.9, 1]
MASKED = np.float32([[*BOX, 1]])
RESULTS = {
    "boxes": lambda: Detections(np.float32([BOX, [1800, 0, 1919, 1079, 0.5, 0]]), info(["person", "car"])),
    "rotated": lambda: RotatedBoxes(np.float32([[*BOX, 0.4]]), info(task="obb")),
    "pose": lambda: Poses(np.float32([[*BOX, 700, 500, 0.9]]), info(task="pose", point_size=3)),
    "mask": lambda: Instances(
        MASKED, info(task="segment"), masks.decode(MASKED, np.float32([[[1], [-1]]]), unmoved(SIZE))
    ),
    "classes": lambda: Classes(np.arange(2), np.float32([0.7, 0.3]), ["tabby cat", "lynx"]),
}


def drawn(frame, result=None):
    canvas = YuvCanvas(frame, FONTS, "bt709", False)
    if result is not None:
        result._draw(canvas)
    return YuvFrame.of(*canvas._planes, matrix="bt709").to_bgr()[: frame.shape[0], : frame.shape[1]]


@pytest.mark.parametrize("name", RESULTS)
def test_it_looks_as_on_a_picture(name):
    frame, result = np.full((*SIZE, 3), 60, np.uint8), RESULTS[name]()
    actual, expected = drawn(frame, result), np.asarray(annotate(frame, result))[..., ::-1]
    marked = [np.abs(picture - np.int16(60)).max(2) > 25 for picture in (actual, expected)]
    assert (marked[0] & marked[1]).sum() / (marked[0] | marked[1]).sum() > 0.75
    assert np.median(np.abs(actual - expected.astype(np.int16)).max(2)[marked[1]]) <= 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_copy_is_upright(layout, orientation):
    luma, *chroma = planes((6, 10), layout)
    chroma = [np.zeros_like(plane) + np.uint8(90 + 50 * index) for index, plane in enumerate(chroma)]
    frame = YuvFrame.of(luma, *chroma, matrix="bt709", orientation=orientation)
    np.testing.assert_array_equal(drawn(frame), frame.to_bgr())


@pytest.mark.parametrize("label", ["two\nlines", "\u732b", "", "x" * 500], ids=range(4))
def test_any_label_and_box_fit_on_any_frame(label):
    rows = np.float32([[0, 0, 3, 3, 1, 0], [-np.inf, 50, 1e30, 60, 1, 0], [np.nan] * 4 + [1, 0]])
    with np.errstate(invalid="ignore"):
        assert drawn(np.zeros((3, 3, 3), np.uint8), Detections(rows, info([label]))).any()
