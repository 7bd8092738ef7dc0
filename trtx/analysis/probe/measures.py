"""Summarises a tensor, and compares the kinds of result that a plain difference would misjudge."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from trtx.analysis.difference import Difference, Norm, difference, incomparable, peak
from trtx.graph.yolo import YoloDecode

# Limits on `Difference.relative`. docs/probing.md has the errors of healthy models that they leave room for.
TOLERANCES = {"fp32": 1e-4, "fp16": 0.1, "int8": 0.5}


@dataclass(frozen=True)
class Statistics:
    """Summarises a tensor. The range and the mean are those of the finite values."""

    shape: tuple[int, ...]
    min: float
    max: float
    mean: float
    nan: int
    inf: int

    @staticmethod
    def of(x: np.ndarray) -> Statistics:
        mask = np.isfinite(x)
        finite = x if mask.all() else x[mask]
        nan = int(np.isnan(x).sum())
        figures = (
            (finite.min(), finite.max(), finite.mean(dtype=np.float64)) if finite.size else (math.nan,) * 3
        )
        low, high, mean = map(float, figures)
        return Statistics(x.shape, low, high, mean, nan, x.size - finite.size - nan)


def choice_difference(
    actual: np.ndarray, expected: np.ndarray, scores: np.ndarray, axis: int, norm: Norm = "max"
) -> Difference:
    """Compares indices, which flip on near ties, by the scores that they choose."""
    if (whole := difference(actual, expected)).problem:
        return whole
    if actual.min() < 0 or actual.max() >= scores.shape[axis]:
        return incomparable(f"it holds indices outside 0 to {scores.shape[axis] - 1}")
    chosen, best = (np.take_along_axis(scores, x.astype(np.intp), axis) for x in (actual, expected))
    apart = difference(chosen, best)
    error = math.sqrt(np.square(chosen - best, dtype=np.float64).mean()) if norm == "rms" else apart.max_abs
    return Difference(apart.max_abs, error / (peak(scores) or 1.0), apart.cosine, apart.problem)


def mask_difference(actual: np.ndarray, expected: np.ndarray) -> Difference:
    """Compares booleans by the share of them that differ, since one near tie can flip one."""
    whole = difference(actual, expected)
    return whole if whole.problem else replace(whole, relative=float(np.mean(actual != expected)))


def decoded_difference(
    actual: np.ndarray, expected: np.ndarray, head: YoloDecode, maps: list[np.ndarray], norm: Norm = "max"
) -> Difference:
    """Compares corners, scores and classes on their own scales, for the worst. `max_abs` is in pixels."""
    if (whole := difference(actual, expected)).problem:
        return whole
    corners = difference(actual[..., :4], expected[..., :4], norm)
    scores = difference(actual[..., 4], expected[..., 4])
    sections = [head.sections(level)[1] for level in range(len(head.strides))]
    grouped = [x.reshape(len(x), head.anchors, -1, x.shape[2] * x.shape[3]) for x in maps]
    levels = [grouped[index][:, :, start : start + size] for index, start, size in sections]
    logits = np.concatenate([x.swapaxes(2, 3).reshape(len(x), -1, head.classes) for x in levels], 1)
    classes = choice_difference(actual[..., 5:6], expected[..., 5:6], logits, 2, norm)
    extras = difference(actual[..., 6:], expected[..., 6:], norm).relative if head.extras else 0
    worst = max(corners.relative, scores.max_abs, classes.relative, extras)
    return Difference(corners.max_abs, worst, corners.cosine, classes.problem)
