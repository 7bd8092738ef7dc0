"""Measures INT8 scales on images, and keeps them in a file."""

from trtx.compiler.calibration.calibrating import (
    calibrate,
    default_path,
    images_of,
    is_stored,
    scales,
    source,
    tensors,
    with_batch_of_one,
)
from trtx.compiler.calibration.stored import Calibration

__all__ = [
    "Calibration",
    "calibrate",
    "default_path",
    "images_of",
    "is_stored",
    "scales",
    "source",
    "tensors",
    "with_batch_of_one",
]
