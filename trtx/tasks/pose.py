"""Pose estimation: detection, with keypoints for each object."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Buffer, Manifest
from trtx.graph.dims import Shape
from trtx.graph.yolo import YoloDecode
from trtx.tasks.base import Head, Metadata, MisfitError
from trtx.tasks.detect import Detect, Detections, sides
from trtx.tasks.drawing import Canvas
from trtx.tasks.pairs import Pair

# Paths through COCO's 17 keypoints: the face, the arms, the trunk and the legs.
_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (11, 13, 15), (12, 14, 16))


class Poses(Detections):
    @property
    def keypoints(self) -> np.ndarray:
        size = self._info.point_size
        points = self._rows[:, 6:].reshape(len(self), (self._rows.shape[1] - 6) // size, size)
        return np.pad(points, [(0, 0), (0, 0), (0, 3 - size)], constant_values=1)

    def _json_extras(self) -> Iterator[dict[str, Any]]:
        return ({"keypoints": points} for points in self.keypoints.astype(float).round(3).tolist())

    def _draw(self, canvas: Canvas) -> None:
        super()._draw(canvas)
        for points in self.keypoints.tolist():
            _draw_skeleton(canvas, points)


def _draw_skeleton(canvas: Canvas, points: list[list[float]]) -> None:
    seen = {index: (x, y) for index, (x, y, score) in enumerate(points) if score > 0.5}
    for path in _LIMBS if len(points) == 17 else ():
        for a, b in itertools.pairwise(path):
            if a in seen and b in seen:
                canvas.line([seen[a], seen[b]], path[0])
    for index, (x, y) in seen.items():
        canvas.dot(x, y, index)


class Pose(Detect):
    result = Poses

    def is_default_for(self, decoder: YoloDecode) -> bool:
        return bool(decoder.keypoints)

    def exported_head(self, shapes: Sequence[Shape], metadata: Metadata) -> Head:
        match metadata("kpt_shape"):
            case [int(count), 2 | 3 as size] if count > 0:
                return Head(shapes, keypoints=(count, size))
        raise TrtxError(
            "task pose needs the keypoints' shape, and the model's metadata has no kpt_shape",
            "add an entry such as kpt_shape = [17, 3]",
        )

    def check(self, head: Head) -> None:
        if not head.keypoints:
            raise MisfitError("a first output from a yolo_layer with keypoints")

    def extra_pairs(self, rows: np.ndarray, right: np.ndarray, manifest: Manifest) -> Iterator[Pair]:
        if not len(rows):
            return
        found = rows[:, 6:].reshape(len(rows), -1, manifest.point_size)
        wanted = right[:, 6:].reshape(*found.shape[:2], -1)
        # tensorrtx's records hide a keypoint that is faint or outside its box.
        shown = found[..., 2] != 0 if manifest.tensorrtx else np.ones(found.shape[:2], bool)
        found, wanted, scale = found[shown], wanted[shown], sides(right)[shown.nonzero()[0]]
        yield Pair("keypoints", found[:, :2], wanted[:, :2], scale, "px")
        if wanted.shape[1] == 3:
            yield Pair("keypoint scores", found[:, 2], wanted[:, 2], 4.0, "")

    def record_columns(self, buffer: Buffer) -> slice:
        return slice(6 + buffer.MASKS, 6 + buffer.MASKS + 3 * buffer.points)

    def from_records(self, values: np.ndarray, buffer: Buffer) -> np.ndarray:
        rows = super().from_records(values, buffer)
        rows[:, 8::3] = np.maximum(rows[:, 8::3], 0)  # a keypoint that the engine hid scores 0
        return rows
