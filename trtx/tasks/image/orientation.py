"""EXIF's eight orientations, which also describe a rotated video: 6 needs a quarter turn clockwise."""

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


def steps(orientation: int) -> tuple[bool, bool, bool]:
    """Returns whether to transpose the stored pixels, then to reverse their rows, then their columns."""
    if orientation not in _STEPS:
        raise TrtxError(f"{orientation!r} is not an orientation", "give EXIF's number, from 1 to 8")
    return _STEPS[orientation]


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Returns an upright view of pixels that are stored in this orientation."""
    transposed, rows, columns = steps(orientation)
    return (pixels.swapaxes(0, 1) if transposed else pixels)[:: -1 if rows else 1, :: -1 if columns else 1]
