"""Defines the primitive that rounds to INT8, and how scales and weights are rounded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtx.graph.ops.base import Op, Parameter, Values


@dataclass(frozen=True)
class Quantize(Op):
    """Rounds to a multiple of `scale`, from -128 to 127: a Q layer and its DQ. Only an INT8 node rounds."""

    scale: float


def usable_scales(scales: np.ndarray) -> np.ndarray:
    """Rounded up to FP16, which a strongly typed network holds them in, and never zero."""
    limits = np.finfo(np.float16)
    wanted = np.clip(scales, float(limits.smallest_subnormal), float(limits.max))
    nearest = wanted.astype(np.float16)
    return np.where(nearest < wanted, np.nextafter(nearest, limits.max), nearest).astype(np.float32)


def quantized_weight(weight: Parameter, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """A convolution's weight, rounded to whole steps of each output channel's scale, and those scales."""
    rows = values[weight.name].reshape(weight.shape[0], -1)
    scales = usable_scales(np.abs(rows).max(1, keepdims=True) / 127)
    return (np.rint(rows / scales) * scales).reshape(weight.shape), scales.ravel()
