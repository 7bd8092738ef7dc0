"""The regions of a frame that boxes name, as views of one upload."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtx.errors import TrtxError
from trtx.tasks.detect import Detections
from trtx.tasks.image.frames import Frame, region
from trtx.tasks.image.placement import Size

_EXPECTED = "give a detector's result, or [boxes, 4] as x1, y1, x2, y2 in the image's pixels"


def pixel_boxes(boxes: Any, frame: Size) -> np.ndarray:
    """Returns x1, y1, x2, y2 round the frame's pixels that each box touches, or zeros if it touches none."""
    if isinstance(boxes, Detections):
        corners = boxes.corners  # a rotated box gives its upright bounds
        given = np.hstack([corners.min(1), corners.max(1)])
    else:
        given = _checked(boxes)
    clipped = np.clip(given, 0, frame[::-1] * 2)
    rounded = np.hstack([np.floor(clipped[:, :2]), np.ceil(clipped[:, 2:])]).astype(np.int64)
    return rounded * (clipped[:, 2:] > clipped[:, :2]).all(1, keepdims=True)


def views(frame: Frame, boxes: np.ndarray, upload: Callable[[Frame], Any]) -> list[Frame]:
    """Returns a frame for each box, which must hold whole pixels of `frame`."""
    if not len(boxes):
        return []
    if boxes.tolist() == [[0, 0, frame.shape[1], frame.shape[0]]]:
        return [frame]
    whole = upload(frame)
    return [region(whole, y1, x1, y2 - y1, x2 - x1) for x1, y1, x2, y2 in boxes.tolist()]


def _checked(boxes: Any) -> np.ndarray:
    try:
        # `tolist` also reads a tensor that is on the GPU.
        given = np.array(boxes.tolist() if hasattr(boxes, "tolist") else list(boxes), np.float64)
    except (TypeError, ValueError):
        raise TrtxError(f"this {type(boxes).__name__} does not hold boxes", _EXPECTED) from None
    if given.shape == (0,):
        return given.reshape(0, 4)
    if given.shape == (4,):
        raise TrtxError("one box was given where several are expected", "put it in a list")
    if given.shape[1:] != (4,):
        raise TrtxError(f"an array of {list(given.shape)} does not hold boxes", _EXPECTED)
    for fault, found in (
        ("is not finite", ~np.isfinite(given)),
        ("ends before it starts", given[:, 2:] < given[:, :2]),
    ):
        if found.any():
            index = found.any(1).argmax()
            raise TrtxError(f"box {index}, {given[index].tolist()}, {fault}", _EXPECTED)
    if (given % 1).any() and given.min() >= 0 and given.max() <= 1:
        raise TrtxError("the boxes lie between 0 and 1, like shares of the image's sides", _EXPECTED)
    return given
