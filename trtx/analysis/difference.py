"""Measures how far one tensor is from another."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtx.graph import dims

Norm = Literal["max", "rms", "elementwise"]

# The relative error of a long sum of products in FP32, which depends on the order of its terms.
FP32_NOISE = 1e-6


@dataclass(frozen=True)
class Difference:
    max_abs: float
    relative: float  # in the norm that was asked for
    cosine: float
    problem: str = ""  # why the two cannot be compared


def incomparable(problem: str) -> Difference:
    """Returns a difference that exceeds every tolerance."""
    return Difference(math.inf, math.inf, math.nan, problem)


def difference(
    actual: np.ndarray, expected: np.ndarray, norm: Norm = "max", *, equal_nan: bool = False
) -> Difference:
    """Compares two tensors of floats, integers or booleans. Infinities must match, as in an attention mask.

    `norm` chooses the relative error:
    - "max" is the largest error over the largest expected magnitude.
    - "rms" is the error's root mean square over that of `expected`. It suits INT8, which clips on purpose.
    - "elementwise" is the largest ratio of an error to its own expected magnitude, or to 1 if that is more.
    """
    if actual.shape != expected.shape:
        return incomparable(f"it is {dims.show(actual.shape)} and should be {dims.show(expected.shape)}")
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        finite = np.isfinite(actual) & np.isfinite(expected)
        wrong = ~finite & (actual != expected)
        if equal_nan:
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
        if count := int(wrong.sum()):
            return incomparable(f"{count:,} of {actual.size:,} values are NaN or infinite")
        actual, expected = actual[finite], expected[finite]
    if np.array_equal(actual, expected):
        return Difference(0.0, 0.0, 1.0)
    a, b = (x.astype(np.float64, order="C").ravel() for x in (actual, expected))
    lengths = math.sqrt(a @ a) * math.sqrt(b @ b)
    cosine = float(a @ b / lengths) if lengths else 0.0
    errors = np.subtract(a, b, out=a)
    max_abs = peak(errors)
    match norm:
        case "max":
            relative = max_abs / (peak(b) or 1.0)
        case "rms":
            relative = math.sqrt(errors @ errors / (b @ b or b.size))
        case "elementwise":
            relative = peak(errors / np.maximum(np.abs(b), 1))
    return Difference(max_abs, relative, cosine)


def peak(x: np.ndarray) -> float:
    """Returns the largest magnitude."""
    return max(float(x.max()), -float(x.min()))
