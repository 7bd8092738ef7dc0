"""What a predictor returns for one image. Each task's module has its own kind of result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from trtx.tasks.drawing import Canvas


class Result:
    """The methods with an underscore are for trtx alone, since a result's other names are public API."""

    outputs: dict[str, np.ndarray]  # those that the task does not read, each with its batch axis

    def to_json(self) -> dict[str, Any]:
        # JSON has no NaN or infinity.
        listed = {
            name: np.where(np.isfinite(x), x.astype(object), np.array(None)).tolist()
            for name, x in self.outputs.items()
        }
        return self._json() | ({"outputs": listed} if listed else {})

    def _json(self) -> dict[str, Any]:
        """Returns the task's own entries of the JSON."""
        return {}

    def _lines(self) -> list[str]:
        """Returns what `trtx run` prints."""
        raise NotImplementedError

    def _draw(self, canvas: Canvas) -> None:
        """Draws itself on its frame."""


@dataclass(frozen=True, eq=False)
class Outputs(Result):
    """The raw outputs of a network with no task, each with its batch axis."""

    outputs: dict[str, np.ndarray]

    def _lines(self) -> list[str]:
        return [
            f"{name} {list(x.shape)}: {np.array2string(x.ravel(), threshold=12)}"
            for name, x in self.outputs.items()
        ]


def describe(source: object, result: Result) -> str:
    """Returns the result as text, under the name of its source."""
    return "\n  ".join([f"{source}:", *(result._lines() or ["nothing found"])])


def labels_of(classes: np.ndarray, names: Sequence[str] | None) -> list[str]:
    """Returns each class's name, or its number if it has none."""
    return [names[index] if names and 0 <= index < len(names) else str(index) for index in classes.tolist()]


def score_lines(labels: Sequence[str], scores: np.ndarray) -> list[str]:
    """Returns a line for each label and its score, in columns."""
    width = max(map(len, labels), default=0)
    return [f"{label:{width}}  {score:.3f}" for label, score in zip(labels, scores, strict=True)]


def __getattr__(name: str) -> Any:
    if name != "Detections":
        raise AttributeError(name)
    from trtx.tasks.detect import Detections

    return Detections
