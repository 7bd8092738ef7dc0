"""Classification: an image's likeliest classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trtx.formats.manifest import Manifest, Postprocess
from trtx.graph import dims
from trtx.tasks.base import Head, Metric, MisfitError, Task
from trtx.tasks.drawing import Canvas
from trtx.tasks.filtering import class_numbers
from trtx.tasks.image.placement import Placement
from trtx.tasks.pairs import Pair
from trtx.tasks.results import Labels, Ranked, import_supervision, labels_of, score_lines


@dataclass(frozen=True, eq=False)
class Classes(Ranked):
    """An image's likeliest classes, best first. Scores are probabilities."""

    classes: np.ndarray
    scores: np.ndarray
    _names: Sequence[str] | None = field(repr=False)
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def labels(self) -> Labels:
        return labels_of(self.classes, self._names)

    def to_supervision(self) -> Any:
        """Returns a copy as `supervision.Classifications`."""
        return import_supervision().Classifications(self.classes.copy(), self.scores.copy())

    def _is_named(self, names: list[str]) -> np.ndarray:
        return np.isin(self.classes, class_numbers(names, self._names, None))

    def _fields_at(self, indices: np.ndarray) -> dict[str, Any]:
        return {"classes": self.classes[indices], "scores": self.scores[indices]}

    def _json(self) -> dict[str, Any]:
        rows = zip(self.classes.tolist(), self.scores.tolist(), self.labels, strict=True)
        found = [{"class": index, "score": round(score, 5), "label": label} for index, score, label in rows]
        return {"classes": found}

    def _lines(self) -> list[str]:
        return score_lines(self.labels, self.scores)

    def _draw(self, canvas: Canvas) -> None:
        for row, (index, score, label) in enumerate(zip(self.classes, self.scores, self.labels, strict=True)):
            canvas.caption(0, row * canvas.caption_height, label, score, index)


def _softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits.ravel().astype(np.float64) - logits.max())
    return exponentials / exponentials.sum()


class Classify(Task):
    outputs = 1
    settings = ("top",)
    reads_logits = True
    output_name = "logits"
    default_size = 224

    def check(self, head: Head) -> None:
        if len(head.shapes[0]) < 2 or dims.volume(head.shapes[0][2:]) != 1:
            raise MisfitError("a first output of [batch,classes]")

    def classes(self, head: Head) -> int:
        return dims.fixed(head.shapes[0][1], "the class count")

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Classes:
        (logits,) = outputs
        probabilities = _softmax(logits)
        best = np.argsort(-probabilities, kind="stable")[: settings.top]
        return Classes(best, probabilities[best].astype(np.float32), manifest.labels)

    def result_pairs(
        self, result: Classes, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        """Looks up the classes that the engine chose, since those with close scores may change places."""
        yield Pair("scores", result.scores, _softmax(expected[0])[result.classes], 2.0, "")

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None) -> Metric:
        from trtx.tasks.metrics.accuracy import Accuracy

        return Accuracy(manifest, images, annotations)
