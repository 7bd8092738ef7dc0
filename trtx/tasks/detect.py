"""Object detection: a box, a score and a class for each object. Segment, pose and obb extend it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Buffer, Manifest, Postprocess
from trtx.graph.yolo import YoloDecode
from trtx.tasks import nms
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metric, MisfitError, Task, TaskInfo
from trtx.tasks.drawing import Canvas
from trtx.tasks.filtering import class_numbers
from trtx.tasks.image.placement import Placement
from trtx.tasks.pairs import Pair, choices
from trtx.tasks.results import Labels, Ranked, import_supervision, labels_of, score_lines

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream

_BEST_RANKED = 10  # of ranked candidates, those that rounding cannot swap for others
_FAINT = 1e-5  # scores far below this count as equal, since an FP16 engine's own layers round them
_COMPARED = 300  # objects, in a check against the reference


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Ranked):
    """The objects in an image, best first. What the task does not give is None."""

    _rows: np.ndarray  # x1, y1, x2, y2, score, class, extras
    _info: TaskInfo
    outputs: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    tracks: np.ndarray | None = field(default=None, kw_only=True)  # each object's id; -1 if it has none yet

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
    def labels(self) -> Labels:
        return labels_of(self.classes, self._info.labels)

    @property
    def corners(self) -> np.ndarray:
        """[objects, 4, 2]: each box's corners in order, after any rotation."""
        return self._rows[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)

    @property
    def keypoints(self) -> np.ndarray | None:
        """[objects, points, 3]: x, y and score, which is 1 if the model gives none."""
        return None

    @property
    def angles(self) -> np.ndarray | None:
        """The radians by which each box is rotated about its centre, clockwise as an image is shown."""
        return None

    @property
    def masks(self) -> np.ndarray | None:
        """[objects, height, width] of bool, at the image's size."""
        return None

    def each_mask(self) -> Iterator[np.ndarray]:
        """Yields the masks one at a time, which takes far less memory."""
        return iter(())

    def to_supervision(self) -> Any:
        """Returns a copy as `supervision.Detections`. Labels, corners and keypoints are in its `data`."""
        found = self._boxes_to_supervision()
        found.mask = self.masks
        if (keypoints := self.keypoints) is not None:
            found.data["keypoints"] = keypoints
        return found

    def _boxes_to_supervision(self) -> Any:
        """Leaves out masks and keypoints. supervision takes a rotated box as its corners and their bounds."""
        corners, data = self.corners, {"class_name": np.array(self.labels, str)}
        return import_supervision().Detections(
            xyxy=self.boxes.copy() if self.angles is None else np.hstack([corners.min(1), corners.max(1)]),
            confidence=self.scores.copy(),
            class_id=self.classes,
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data=data if self.angles is None else data | {"xyxyxyxy": corners},
        )

    def _with_tracks(self, tracks: Sequence[int] | np.ndarray) -> Detections:
        return self._changed(tracks=np.asarray(tracks, np.int64).reshape(len(self)))

    def _track_ids(self) -> list[int]:
        return [-1] * len(self) if self.tracks is None else self.tracks.tolist()

    def _is_named(self, names: list[str]) -> np.ndarray:
        return np.isin(self.classes, class_numbers(names, self._info.labels, self._info.classes))

    def _fields_at(self, indices: np.ndarray) -> dict[str, Any]:
        return {"_rows": self._rows[indices], "tracks": None if self.tracks is None else self.tracks[indices]}

    def _json(self) -> dict[str, Any]:
        found = [
            {
                "box": [round(x, 2) for x in row[:4]],
                "score": round(row[4], 5),
                "class": int(row[5]),
                "label": label,
            }
            for row, label in zip(self._rows.tolist(), self.labels, strict=True)
        ]
        for entry, extras in zip(found, self._json_extras(), strict=False):
            entry |= extras
        if self.tracks is not None:
            for entry, track in zip(found, self._track_ids(), strict=True):
                entry["track"] = None if track < 0 else track
        return {"detections": found}

    def _json_extras(self) -> Iterator[dict[str, Any]]:
        """Yields what the task adds to each object's JSON."""
        return iter(())

    def _lines(self) -> list[str]:
        tracked = zip(self.labels, self._track_ids(), strict=True)
        labels = [label if track < 0 else f"#{track} {label}" for label, track in tracked]
        lines = zip(score_lines(labels, self.scores), self.boxes, strict=True)
        return [line + "".join(f"{side:8.1f}" for side in box) for line, box in lines]

    def _draw(self, canvas: Canvas) -> None:
        found = list(
            zip(self.corners.tolist(), self.classes, self.scores, self.labels, self._track_ids(), strict=True)
        )
        for corners, index, score, label, track in reversed(found):  # the best is drawn last, on top
            canvas.line(corners + corners[:2], index)
            x, y = min(corners, key=lambda corner: corner[::-1])
            canvas.caption(x, y - canvas.caption_height, label, score, index, track)


def sides(rows: np.ndarray) -> np.ndarray:
    """Returns the longer side of each box, as a column, but at least 8: the finest stride of most heads."""
    return np.abs(rows[:, 2:4] - rows[:, :2]).max(1, keepdims=True, initial=8)


def nearest(rows: np.ndarray, candidates: np.ndarray) -> list[int]:
    """Finds the candidate that is most like each row, by its box and its score."""
    columns = np.ascontiguousarray(candidates[:, :5].T)
    found = []
    for row, side in zip(rows, sides(rows)[:, 0], strict=True):
        errors = np.abs(columns - row[:5, None])
        found.append(int(np.fmin(errors[:4].sum(0) / side + errors[4], np.inf).argmin()))  # fmin drops NaN
    return found


def _is_ranked(rows: np.ndarray) -> bool:
    steps = np.diff(rows[:, 4])
    return bool((steps <= 0).all() and steps.any())


class Detect(Task):
    outputs = 1
    settings = ("conf", "iou", "max_objects")
    finds_objects = reads_candidates = half_input = True
    output_name = "boxes"
    result = Detections
    rotated = False

    def is_default_for(self, decoder: YoloDecode) -> bool:
        return not decoder.extras

    def check(self, head: Head) -> None:
        if len(head.shapes[0]) != 3 or head.shapes[0][2] != 6:
            raise MisfitError("a first output of [batch,candidates,6], as yolo_layer gives")

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Detections:
        candidates = self.from_records(outputs[0], manifest.tensorrtx) if manifest.tensorrtx else outputs[0]
        return self.select(candidates, manifest, placement, settings)

    def select(
        self, candidates: np.ndarray, info: TaskInfo, placement: Placement, settings: Postprocess
    ) -> Detections:
        """Runs NMS, and moves the objects that it keeps to the frame's pixels."""
        kept = nms.suppress(candidates, settings, self.rotated)
        return self.result(nms.to_frame(kept, placement, info.point_size, self.rotated), info)

    def from_records(self, values: np.ndarray, buffer: Buffer) -> np.ndarray:
        """Reads one image's tensorrtx buffer back as the candidates that YoloDecode describes."""
        flat = values.ravel()
        records = flat[1:].reshape(-1, buffer.width)[: int(flat[0])]
        rows = np.hstack([records[:, :6], records[:, self.record_columns(buffer)]])
        if buffer.family == "yolov5" or self.rotated:
            centre, half = records[:, :2], records[:, 2:4] / 2
            rows[:, :4] = np.hstack([centre - half, centre + half])
        return rows

    def output_pairs(
        self, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], manifest: Manifest
    ) -> Iterator[Pair]:
        """Compares every candidate, so that a wrong decoder shows even where the picture has no objects."""
        rows, right = actual[0], expected[0]
        if manifest.tensorrtx:  # which keeps only the best
            rows = self.from_records(rows, manifest.tensorrtx)
            right = right[nearest(rows, right)]
        elif _is_ranked(right):  # as a DETR's are, which rounding reorders
            yield Pair("ranked scores", rows[:, 4], right[:, 4], 4.0)
            rows = rows[:_BEST_RANKED]
            right = right[nearest(rows, right)]
        yield Pair("candidates' boxes", rows[:, :4], right[:, :4], sides(right))
        # The background's scores are all near 0, and only their logarithms tell them apart.
        logarithms = (np.log(np.maximum(x[:, 4], 0) + _FAINT) for x in (rows, right))
        yield Pair("candidates' scores", next(logarithms), next(logarithms), 8.0)
        yield choices("candidates' classes", rows[:, 5], right[:, 5])
        for pair in self.extra_pairs(rows, right, manifest):
            yield pair._replace(name=f"candidates' {pair.name}", unit=None)
        for tensor, found, wanted in zip(manifest.outputs[1:], actual[1:], expected[1:], strict=False):
            yield Pair(tensor.name, found, wanted)

    def result_pairs(
        self, result: Any, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        """Pairs each object with the nearest candidate, since rounding can tip a threshold or a tie."""
        candidates = nms.to_frame(expected[0], placement, manifest.point_size, self.rotated)
        if not manifest.tensorrtx:  # whose floor, which may hide the best, is not in the manifest
            conf, finite = manifest.postprocess.conf, np.isfinite(candidates[:, :5]).all(1)
            found, best = result.scores.max(initial=conf), candidates[finite, 4].max(initial=conf)
            yield Pair("best score", np.array([found]), np.array([best]), 4.0, "")
        rows = result._rows[:_COMPARED]
        right = candidates[nearest(rows, candidates)]
        # A box that the frame clips to a sliver keeps the rounding of the whole.
        floor = max(placement.frame) / 8
        yield Pair("boxes", rows[:, :4], right[:, :4], np.maximum(sides(right), floor), "px")
        yield Pair("scores", rows[:, 4], right[:, 4], 4.0, "")
        yield from self.object_pairs(result, right, expected, manifest, placement)

    def extra_pairs(self, rows: np.ndarray, right: np.ndarray, manifest: Manifest) -> Iterator[Pair]:
        """Lines up the columns after the box, score and class, of candidates or of objects."""
        return iter(())

    def object_pairs(
        self,
        result: Any,
        right: np.ndarray,
        expected: Sequence[np.ndarray],
        manifest: Manifest,
        placement: Placement,
    ) -> Iterator[Pair]:
        """Lines up what the task adds to the first objects. `right` holds the reference's row for each."""
        return self.extra_pairs(result._rows[: len(right)], right, manifest)

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        return NmsStage(self, driver, manifest, outputs[0])

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None) -> Metric:
        from trtx.tasks.metrics.average_precision import AveragePrecision

        if annotations is None:
            raise TrtxError(f"{manifest.model} is a detector", "give --annotations, a COCO JSON file")
        return AveragePrecision(manifest, images, annotations)


class NmsStage:
    """Does on the GPU what `Detect.select` does."""

    def __init__(self, task: Detect, driver: Driver, manifest: Manifest, candidates: DeviceOutput) -> None:
        self._result, self._manifest = task.result, manifest
        self._suppression = nms.Suppression(
            driver, *candidates, manifest.postprocess.max_objects, manifest.point_size, task.rotated
        )

    def enqueue(self, frames: int, stream: Stream) -> None:
        self._suppression.enqueue(frames, stream)

    def results(self, placements: Sequence[Placement]) -> Sequence[Detections] | None:
        return [
            self._result(self._suppression.rows(index), self._manifest) for index in range(len(placements))
        ]
