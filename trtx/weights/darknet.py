"""Reads Darknet's binary .weights: a version, the count of images seen, and then unnamed float32 values."""

import math
import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.weights.reader import is_darknet_header, is_finite, refuse_not_finite

Shapes = Mapping[str, tuple[int, ...]]


def names_a_model(path: Path) -> bool:
    """Say whether a path that was given as a model means a Darknet one. A config may be called .cfg too."""
    if path.suffix.lower() == ".cfg" and files.is_file(path):
        with files.reading(path) as file:
            return not re.search(rb"(?m)^(\xef\xbb\xbf)?(config|netdef) *:", file.read(1 << 20))
    return path.suffix.lower() in (".cfg", ".weights") or is_binary(path)


def is_binary(path: Path) -> bool:
    if not files.is_file(path):
        return False
    with files.reading(path) as file:
        return is_darknet_header(file.read(12))


def value_count(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def read(path: Path, shapes: Shapes, cfg: str, per_class: tuple[int, int]) -> dict[str, np.ndarray]:
    """Cut the file into flat arrays of these shapes, which must use it up exactly.

    `per_class` holds the cfg's class count and the values that a class takes, to explain a mismatch.
    """
    with files.reading(path) as file:
        major, minor = struct.unpack("<2i", file.read(8))
        header = 20 if major * 10 + minor >= 2 else 16  # the count of images grew to 64 bits in version 0.2
        size, needed = os.fstat(file.fileno()).st_size, header + 4 * value_count(shapes)
        if size != needed:
            raise TrtxError(
                f"has {size:,} bytes, and the layers of {cfg} need {needed:,}",
                *_reason(size - needed, shapes, cfg, *per_class),
                place=path,
            )
        file.seek(header)
        arrays = {name: np.fromfile(file, "<f4", math.prod(shape)) for name, shape in shapes.items()}
    refuse_not_finite([name for name, array in arrays.items() if not is_finite(array)], path)
    return arrays


def _reason(excess: int, shapes: Shapes, cfg: str, classes: int, per_class: int) -> tuple[str, str]:
    remedy = "give the .cfg that it was trained with"
    if per_class and excess % (4 * per_class) == 0 and (fits := classes + excess // (4 * per_class)) > 0:
        return f"that size fits classes={fits}; {cfg} says {classes}", remedy
    if excess > 0:
        return "it seems to be a larger model's", remedy
    for name in reversed(list(shapes)):
        excess += 4 * math.prod(shapes[name])
        if excess >= 0:
            break
    return (
        f"it ends at {name}: it is truncated, another model's, or a backbone to start training from",
        f"copy it again, or {remedy}",
    )
