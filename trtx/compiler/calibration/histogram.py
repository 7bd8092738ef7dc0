"""Counts the magnitudes that one tensor takes, and chooses where INT8 clips them."""

import math

import numpy as np

BINS = 4096
LEVELS = 128  # of INT8's magnitudes
PERCENTILE = 99.999


class Histogram:
    """Counts in equal bins from 0 to a power of two. It grows by merging bins, so order does not matter."""

    def __init__(self) -> None:
        self.counts = np.zeros(BINS, np.int64)
        self.span = 2.0**-24
        self.peak = 0.0
        self._sums, self._batches = np.zeros(1), 0

    @property
    def means(self) -> np.ndarray:
        """Gives each channel's mean."""
        return self._sums / self._batches

    def add(self, values: np.ndarray) -> None:
        """Counts finite values of shape [batch, channels, height, width]."""
        self._sums, self._batches = self._sums + values.mean((0, 2, 3)), self._batches + 1
        magnitudes = np.abs(values, dtype=np.float32).ravel()
        self.peak = max(self.peak, float(magnitudes.max()))
        while self.span <= self.peak:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), (0, BINS // 2))
            self.span *= 2
        magnitudes *= np.float32(BINS / self.span)
        self.counts += np.bincount(magnitudes.astype(np.intp), minlength=BINS)

    def percentile(self, percent: float = PERCENTILE) -> float:
        below = np.cumsum(self.counts)
        return self._edge(int(np.searchsorted(below, below[-1] * percent / 100)) + 1)

    def entropy(self) -> float:
        """Returns the limit that minimises the KL divergence of the clipped and quantised distributions."""
        counts = np.trim_zeros(self.counts, "b").astype(np.float64)
        # Zeros are exact at any scale, and ReLU's heap of them would outweigh all else.
        counts[0] = counts[1] if len(counts) > 1 else 0
        # Clipping over a thousandth never pays, though a spike such as the padding's can make it seem to.
        fewest = max(LEVELS, int(np.searchsorted(np.cumsum(counts), counts.sum() * 0.999)) + 1)
        candidates = range(len(counts), fewest - 1, -16)
        return self._edge(min(candidates, key=lambda bins: _divergence(counts, bins), default=len(counts)))

    def _edge(self, bins: int) -> float:
        return min(self.peak, bins * self.span / BINS)


def _divergence(counts: np.ndarray, bins: int) -> float:
    clipped = counts[:bins].copy()
    clipped[-1] += counts[bins:].sum()
    used = clipped > 0
    level = (np.arange(bins) * LEVELS // bins)[used]
    # Each level's count, spread evenly over those of its bins that hold anything.
    quantised = np.bincount(level, counts[:bins][used])[level] / np.bincount(level)[level]
    if not quantised.all():
        return math.inf
    p, q = clipped[used] / clipped.sum(), quantised / quantised.sum()
    return float(p @ np.log(p / q))
