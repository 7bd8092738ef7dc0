"""A weight file: its entries, and the shipped configs that it fits."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtx import weights
from trtx.compiler.mismatches import fitting_configs


@dataclass(frozen=True)
class Entry:
    name: str
    count: int
    shape: tuple[int, ...] | None  # known only from a sidecar
    min: float | None  # None for an empty entry
    max: float | None
    mean: float | None


@dataclass(frozen=True)
class Fit:
    config: str
    params: dict[str, object]  # those that the weights decide, such as the number of classes


@dataclass(frozen=True)
class WeightsReport:
    path: str
    values: int
    task: str | None
    labels: tuple[str, ...] | None
    fits: list[Fit]
    entries: list[Entry]


def of_weights(path: Path) -> WeightsReport:
    found = weights.read(path)
    entries = [
        Entry(name, array.size, found.facts.shapes.get(name), *_summary(array))
        for name, array in found.arrays.items()
    ]
    values = sum(entry.count for entry in entries)
    fits = [Fit(name, dict(request.params)) for name, request in fitting_configs(found)]
    return WeightsReport(str(path), values, found.facts.task, found.facts.labels, fits, entries)


def _summary(array: np.ndarray) -> tuple[float | None, float | None, float | None]:
    if not array.size:
        return None, None, None
    return float(array.min()), float(array.max()), float(array.mean(dtype=np.float64))
