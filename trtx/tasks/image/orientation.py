"""EXIF's eight orientations, which also describe a rotated video: 6 needs a quarter turn clockwise."""

from collections.abc import Callable

import cv2
import numpy as np

from trtx.errors import TrtxError

_STEPS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
_UPRIGHT: dict[object, Callable[[np.ndarray], np.ndarray]] = {
    2: lambda frame: cv2.flip(frame, 1),
    3: lambda frame: cv2.flip(frame, -1),
    4: lambda frame: cv2.flip(frame, 0),
    5: cv2.transpose,
    6: lambda frame: cv2.rotate(frame, cv2.ROTATE_90_CLOCKWISE),
    7: lambda frame: cv2.flip(cv2.transpose(frame), -1),
    8: lambda frame: cv2.rotate(frame, cv2.ROTATE_90_COUNTERCLOCKWISE),
}


def steps(orientation: int) -> tuple[bool, bool, bool]:
    """Returns whether to transpose the stored pixels, then to reverse their rows, then their columns."""
    if orientation not in _STEPS:
        raise TrtxError(f"{orientation!r} is not an orientation", "give EXIF's number, from 1 to 8")
    return _STEPS[orientation]


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Returns an upright view of pixels that are stored in this orientation."""
    transposed, rows, columns = steps(orientation)
    return (pixels.swapaxes(0, 1) if transposed else pixels)[:: -1 if rows else 1, :: -1 if columns else 1]


def made_upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Rotates or flips with OpenCV, which is many times as fast as copying `upright`'s view.

    Pixels that are upright already, or whose orientation is none of the eight, are returned as they are.
    """
    return _UPRIGHT[orientation](pixels) if orientation in _UPRIGHT else pixels
