"""INT8 scales: measuring them on images, and keeping them in a file."""

from trtx.compiler.calibration.calibrating import (
    calibrate,
    default_path,
    images_of,
    is_stored,
    one_at_a_time,
    scales,
    source,
    tensors,
)
from trtx.compiler.calibration.stored import Calibration

__all__ = [
    "Calibration",
    "calibrate",
    "default_path",
    "images_of",
    "is_stored",
    "one_at_a_time",
    "scales",
    "source",
    "tensors",
]
