"""Oriented bounding boxes: detection, with an angle for each box."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtx.formats.manifest import Buffer, Manifest
from trtx.graph.dims import Shape
from trtx.graph.yolo import YoloDecode
from trtx.tasks.base import Head, Metadata, MisfitError
from trtx.tasks.detect import Detect, Detections
from trtx.tasks.pairs import Pair


class RotatedBoxes(Detections):
    @property
    def angles(self) -> np.ndarray:
        return self._rows[:, 6]

    @property
    def corners(self) -> np.ndarray:
        corners = super().corners
        centres, cos, sin = corners.mean(1, keepdims=True), np.cos(self.angles), np.sin(self.angles)
        return centres + (corners - centres) @ np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)

    def _json_extras(self) -> Iterator[dict[str, Any]]:
        return ({"angle": angle} for angle in self.angles.astype(float).round(5).tolist())

    def _lines(self) -> list[str]:
        return [f"{line}{angle:8.3f} rad" for line, angle in zip(super()._lines(), self.angles, strict=True)]


class Obb(Detect):
    result = RotatedBoxes
    rotated = True

    def is_default_for(self, decoder: YoloDecode) -> bool:
        return decoder.angle

    def exported_head(self, shapes: Sequence[Shape], metadata: Metadata) -> Head:
        return Head(shapes, angle=True)

    def check(self, head: Head) -> None:
        if not head.angle:
            raise MisfitError("a first output from a yolo_layer with an angle")

    def extra_pairs(self, rows: np.ndarray, right: np.ndarray, manifest: Manifest) -> Iterator[Pair]:
        yield Pair("angles", rows[:, 6], right[:, 6], np.pi, "rad")

    def record_columns(self, buffer: Buffer) -> slice:
        start = 6 + buffer.MASKS + 3 * buffer.points
        return slice(start, start + 1)
