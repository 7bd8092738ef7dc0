"""What a predictor returns for one image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from pycocotools import mask as run_lengths

from trtx.tasks.masks import Masks


def _named(classes: np.ndarray, names: Sequence[str] | None) -> list[str]:
    return [names[index] if names and 0 <= index < len(names) else str(index) for index in classes.tolist()]


class Meaning(Protocol):
    """What a row's class and its columns from 6 stand for: a manifest knows, and so does a model."""

    @property
    def task(self) -> str | None: ...
    @property
    def labels(self) -> Sequence[str] | None: ...
    @property
    def point_size(self) -> int: ...


@dataclass(frozen=True, eq=False, slots=True)
class Detections:
    """The objects in an image, best first."""

    _rows: np.ndarray  # x1, y1, x2, y2, score, class, extras
    _meaning: Meaning
    _masks: Masks | None = None
    outputs: dict[str, np.ndarray] = field(default_factory=dict)  # layers that were marked as outputs

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        found = (f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores, strict=True))
        return f"Detections({', '.join(found)})"

    @property
    def boxes(self) -> np.ndarray:
        """[objects, 4]: x1, y1, x2, y2 in the image's pixels."""
        return self._rows[:, :4]

    @property
    def scores(self) -> np.ndarray:
        return self._rows[:, 4]

    @property
    def classes(self) -> np.ndarray:
        return self._rows[:, 5].astype(np.int64)

    @property
    def labels(self) -> list[str]:
        return _named(self.classes, self._meaning.labels)

    @property
    def keypoints(self) -> np.ndarray | None:
        """[objects, points, 3]: x, y and score, which is 1 if the model gives none."""
        size = self._meaning.point_size
        if not size:
            return None
        points = self._rows[:, 6:].reshape(len(self), (self._rows.shape[1] - 6) // size, size)
        return np.pad(points, [(0, 0), (0, 0), (0, 3 - size)], constant_values=1)

    @property
    def angles(self) -> np.ndarray | None:
        """The radians by which each box is turned about its centre, clockwise as an image is shown."""
        return self._rows[:, 6] if self._meaning.task == "obb" else None

    @property
    def corners(self) -> np.ndarray:
        """[objects, 4, 2]: each box's corners in turn, after any turning."""
        corners, angles = self._rows[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), self.angles
        if angles is None:
            return corners
        centres, cos, sin = corners.mean(1, keepdims=True), np.cos(angles), np.sin(angles)
        return centres + (corners - centres) @ np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)

    @property
    def masks(self) -> np.ndarray | None:
        """[objects, height, width] of bool, at the image's size."""
        if self._masks is None:
            return None
        return np.array(list(self.each_mask()), bool).reshape(len(self), *self._masks.frame)

    def each_mask(self) -> Iterator[np.ndarray]:
        """The masks one at a time, which takes far less memory."""
        return self._masks.unpacked(self.boxes) if self._masks else iter(())

    def to_json(self) -> dict[str, Any]:
        found = [
            {
                "box": [round(x, 2) for x in row[:4]],
                "score": round(row[4], 5),
                "class": int(row[5]),
                "label": label,
            }
            for row, label in zip(self._rows.tolist(), self.labels, strict=True)
        ]
        for entry, mask in zip(found, self.each_mask(), strict=False):
            encoded = run_lengths.encode(np.asfortranarray(mask, np.uint8))
            entry["mask"] = {"size": list(mask.shape), "counts": str(encoded["counts"], "ascii")}
        for key, values, digits in (("keypoints", self.keypoints, 3), ("angle", self.angles, 5)):
            for entry, value in zip(found, () if values is None else values, strict=False):
                entry[key] = value.astype(float).round(digits).tolist()
        return {"detections": found} | _listed(self.outputs)


@dataclass(frozen=True, eq=False)
class Classes:
    """An image's likeliest classes, best first. Scores are probabilities."""

    classes: np.ndarray
    scores: np.ndarray
    _names: Sequence[str] | None = field(repr=False)
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def labels(self) -> list[str]:
        return _named(self.classes, self._names)

    def to_json(self) -> dict[str, Any]:
        rows = zip(self.classes.tolist(), self.scores.tolist(), self.labels, strict=True)
        found = [{"class": index, "score": round(score, 5), "label": label} for index, score, label in rows]
        return {"classes": found} | _listed(self.outputs)


@dataclass(frozen=True, eq=False)
class Outputs:
    """The raw outputs of a network with no task, each with its batch axis."""

    outputs: dict[str, np.ndarray]

    def to_json(self) -> dict[str, Any]:
        return _listed(self.outputs)


def _listed(outputs: dict[str, np.ndarray]) -> dict[str, Any]:
    # JSON has no NaN or infinity.
    finite = {name: np.where(np.isfinite(x), x.astype(object), np.array(None)) for name, x in outputs.items()}
    return {"outputs": {name: array.tolist() for name, array in finite.items()}} if outputs else {}


Result: TypeAlias = Detections | Classes | Outputs
