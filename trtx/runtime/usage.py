"""How well a queue has used its device: the sizes of its batches, and the time that they kept it busy."""

from collections import Counter
from typing import Any, NamedTuple


class Span(NamedTuple):
    """One batch's stay on the device, from its upload until the host saw it end, by `time.perf_counter`."""

    frames: int
    places: int  # the batch size that ran, with its blanks
    started: float
    ended: float


class Usage:
    def __init__(self) -> None:
        self.sizes: Counter[int] = Counter()  # batches, by their number of frames
        self.frames = self.blanks = 0
        self.busy = 0.0  # seconds during which some batch was on the device
        self._first, self._last = float("inf"), float("-inf")

    def add(self, span: Span) -> None:
        """Counts a batch that has just ended. Time that it shared with another counts once."""
        self.sizes[span.frames] += 1
        self.frames += span.frames
        self.blanks += span.places - span.frames
        self.busy += max(0.0, span.ended - max(span.started, self._last))
        self._first, self._last = min(self._first, span.started), max(self._last, span.ended)

    @property
    def seconds(self) -> float:
        """The time from the first batch's start to the last one's end."""
        return max(0.0, self._last - self._first)

    def to_json(self) -> dict[str, Any]:
        return {
            "batches_by_size": dict(sorted(self.sizes.items())),
            "blanks": self.blanks,
            "busy_share": round(self.busy / (self.seconds or 1), 3),
        }

    def __str__(self) -> str:
        sizes = ", ".join(f"{count:,} of {size}" for size, count in sorted(self.sizes.items(), reverse=True))
        return (
            f"{self.frames:,} frames and {self.blanks:,} blanks, busy for {self.busy:.3f} of "
            f"{self.seconds:.3f} s; batches: {sizes or 'none'}"
        )
