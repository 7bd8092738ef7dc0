"""Text recognition: the string in an image of one line, by greedy CTC decoding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx.formats.manifest import Manifest, Postprocess
from trtx.graph import dims
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metric, MisfitError, Task
from trtx.tasks.drawing import Canvas
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.pairs import Pair, warn_of_probabilities
from trtx.tasks.results import Result, finite
from trtx.tasks.rows import RowStage

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver

SPACE = "<space>"  # the label of a space, which a file of labels cannot hold by itself
_STRIP, _LETTER = 16, 8  # the least height of a caption, and the width of its letters, in pixels


@dataclass(frozen=True, eq=False)
class Reading(Result):
    """`score` is the mean probability of the characters, or 0 if there are none."""

    text: str
    score: float
    _steps: np.ndarray = field(repr=False)  # [steps, 2]: the best class and its probability
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def _json(self) -> dict[str, Any]:
        return {"text": self.text, "score": finite(np.array(round(self.score, 5)))}

    def _lines(self) -> list[str]:
        return [f"{self.text}  {self.score:.3f}"] if self.text else []

    def _backdrop(self, frame: np.ndarray | YuvFrame) -> np.ndarray:
        """Adds a white strip above the line, so that the caption neither hides it nor is cut short."""
        height, width = frame.shape[:2]
        # There is room for any text and its score, so that a video's frames are all of one size.
        wider = max(0, _LETTER * (len(self._steps) + 5) - width)
        strip = max(_STRIP, (height + width + wider) // 40)  # captions grow with the picture
        return np.pad(to_bgr(frame), [(strip, 0), (0, wider), (0, 0)], constant_values=255)

    def _draw(self, canvas: Canvas) -> None:
        canvas.caption(0, 0, self.text, self.score, 0)


def _reading(steps: np.ndarray, manifest: Manifest, blank: int) -> Reading:
    """Merges each run of one class, and then drops the blanks. With no labels, the text lists numbers."""
    best = steps[:, 0].astype(np.intp)
    kept = (best != blank) & (np.diff(best, prepend=-1) != 0)
    numbers = (best - (best > blank))[kept].tolist()
    if labels := manifest.labels:
        text = "".join(" " if labels[number] == SPACE else labels[number] for number in numbers)
    else:
        text = " ".join(map(str, numbers))
    return Reading(text, float(steps[kept, 1].mean()) if numbers else 0.0, steps)


def _blank(classes: int, settings: Postprocess) -> int:
    return 0 if settings.blank == "first" else classes - 1


def _probabilities(scores: np.ndarray, settings: Postprocess) -> np.ndarray:
    if settings.probabilities:
        return scores
    exponentials = np.exp(scores.astype(np.float32) - scores.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


class Text(Task):
    outputs = 1
    resizes = ("stretch", "letterbox", "letterbox-corner", "crop")
    labels_remedy = f"give one for each character, in order, and none for CTC's blank; a space is {SPACE}"
    output_name = "logits"

    def check(self, head: Head) -> None:
        shape = head.shapes[0]
        if len(shape) != 3 or self.classes(head) < 1:
            raise MisfitError("a first output of [batch,steps,classes]")
        if shape[0] != head.input[0]:
            raise MisfitError("a first output of [batch,steps,classes], with the batch first")

    def classes(self, head: Head) -> int:
        """The blank is not counted."""
        return dims.fixed(head.shapes[0][2], "the class count") - 1

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Reading:
        (scores,) = outputs
        steps = np.column_stack([scores.argmax(1), _probabilities(scores, settings).max(1)])
        return _reading(steps.astype(np.float32), manifest, _blank(scores.shape[1], settings))

    def result_pairs(
        self, result: Reading, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        """Compares each step's best probability, which a near tie does not change as it does the text."""
        warn_of_probabilities(expected[0], manifest)
        right = _probabilities(expected[0], manifest.postprocess).max(1)
        yield Pair("scores", result._steps[:, 1], right, 2.0, "")

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        classes, settings = outputs[0].shape[2], manifest.postprocess
        result = partial(_reading, manifest=manifest, blank=_blank(classes, settings))
        return RowStage(
            driver, "best_classes", outputs[0], result, width=classes, kept=2, option=settings.probabilities
        )

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None, **options: Any) -> Metric:
        from trtx.tasks.metrics.text_accuracy import TextAccuracy

        return TextAccuracy(manifest, images, annotations)
