"""What a task asks to have compared, when an engine is checked against the reference."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from trtx.formats.manifest import Manifest

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """The engine's values and the reference's, lined up so that rounding can move them only a little.

    They are judged by the root mean square of their difference over `scale`. Choose a scale on which FP16's
    rounding is below 0.005, and a fault above 0.03.
    """

    name: str
    actual: np.ndarray
    expected: np.ndarray
    scale: float | np.ndarray | None = None  # by default, the root mean square of `expected`
    unit: str | None = None  # with one, even "", the largest difference is shown in place of the relative one


def by_name(actual: Mapping[str, object], expected: Mapping[str, object]) -> Iterator[Pair]:
    """Pairs the arrays of the same name. Those of integers or booleans are choices."""
    for name, right in expected.items():
        found = actual.get(name)
        if isinstance(found, np.ndarray) and isinstance(right, np.ndarray):
            exact = right.dtype.kind in "iub" and found.shape == right.shape
            yield choices(name, found, right) if exact else Pair(name, found, right)


def warn_of_probabilities(scores: np.ndarray, manifest: Manifest) -> None:
    """Warns if the reference's scores belie `postprocess.probabilities`, which no comparison would show."""
    if (bounded := scores.min() >= 0 and scores.max() <= 1) != manifest.postprocess.probabilities:
        log.warning(
            "the network seems to give %s; if so, rebuild with --set postprocess.probabilities=%s",
            *(("probabilities", "true") if bounded else ("logits", "false")),
        )


def choices(name: str, actual: np.ndarray, expected: np.ndarray) -> Pair:
    """Pairs classes, indices or booleans by the share that differ. A near tie flips one, so some may."""
    share = np.mean(actual != expected) if actual.size else 0
    return Pair(name, np.array([100 * share]), np.zeros(1), 1000.0, "% changed")
