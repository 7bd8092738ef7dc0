"""Semantic segmentation: a class for each pixel of the image."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from trtx.formats.manifest import Manifest, Postprocess
from trtx.graph import dims
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metric, MisfitError, Task
from trtx.tasks.drawing import TINT, Canvas, colour
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.maps import WHOLE_IMAGE, MapStage, check_size, resampled, taps
from trtx.tasks.masks import run_length_json
from trtx.tasks.pairs import Pair, choices, warn_of_probabilities
from trtx.tasks.results import Labels, Result, labels_of, png, score_lines

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver

MAX_CLASSES = 1 << 16
_LEGEND = 10  # classes that a drawing names


@dataclass(frozen=True, eq=False)
class ClassMap(Result):
    """`classes` is [height, width], in uint8, or in uint16 for a model of over 256 classes."""

    classes: np.ndarray
    _names: Sequence[str] | None = field(repr=False)
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def _present(self) -> tuple[np.ndarray, np.ndarray, Labels]:
        """Returns the classes that have pixels, largest first, with their counts and their labels."""
        counts = np.bincount(self.classes.ravel())
        present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return present, counts[present], labels_of(present, self._names)

    def _json(self) -> dict[str, Any]:
        present, counts, labels = self._present()
        by_column = np.asfortranarray(self.classes)
        segments = [
            {"class": index, "label": label, "pixels": count, "mask": run_length_json(by_column == index)}
            for index, count, label in zip(present.tolist(), counts.tolist(), labels, strict=True)
        ]
        return {"segments": segments}

    def _lines(self) -> list[str]:
        _, counts, labels = self._present()
        return [f"{line} of the pixels" for line in score_lines(labels, counts / self.classes.size)]

    def _backdrop(self, frame: np.ndarray | YuvFrame) -> np.ndarray:
        picture = np.ascontiguousarray(to_bgr(frame))
        check_size(self.classes, picture)
        colours = _palette(int(self.classes.max()) + 1)[:, ::-1].take(self.classes, 0)
        return cv2.addWeighted(picture, 1 - TINT / 255, colours, TINT / 255, 0)

    def _draw(self, canvas: Canvas) -> None:
        present, counts, labels = self._present()
        for row, (index, count, label) in enumerate(zip(present[:_LEGEND], counts, labels, strict=False)):
            canvas.caption(0, row * canvas.caption_height, label, count / self.classes.size, index)

    def _data(self) -> tuple[str, bytes]:
        picture = Image.fromarray(self.classes)
        if self.classes.dtype == np.uint8:
            picture.putpalette(_palette(256).tobytes())
        return ".png", png(picture)


def _palette(count: int) -> np.ndarray:
    return np.array([colour(index) for index in range(count)], np.uint8)


def _dtype(planes: int) -> np.dtype:
    return np.dtype(np.uint8 if planes <= 256 else np.uint16)


def _threshold(settings: Postprocess) -> float:
    return 0.5 if settings.probabilities else 0.0


class Semantic(Task):
    outputs = 1
    resizes = WHOLE_IMAGE
    metric_options = ("reduce_labels",)
    output_name = "logits"
    default_size = 512

    def check(self, head: Head) -> None:
        if len(head.shapes[0]) != 4 or not 0 < self.classes(head) <= MAX_CLASSES:
            raise MisfitError(
                f"a first output of [batch,classes,height,width], of up to {MAX_CLASSES:,} classes"
            )

    def classes(self, head: Head) -> int:
        """One plane tells the foreground, class 1, from the background."""
        planes = dims.fixed(head.shapes[0][1], "the class count")
        return 2 if planes == 1 else planes

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> ClassMap:
        (logits,) = outputs
        down, across = (taps(placement, axis, logits.shape[1 + axis]) for axis in (0, 1))
        best = resampled(logits[0], down, across)
        classes = np.zeros(placement.frame, _dtype(len(logits)))
        if len(logits) == 1:
            classes[best > _threshold(settings)] = 1
        for index in range(1, len(logits)):  # one at a time, since they may take gigabytes together
            plane = resampled(logits[index], down, across)
            better = plane > best
            classes[better] = index
            np.copyto(best, plane, where=better)
        return ClassMap(classes, manifest.labels)

    def result_pairs(
        self, result: ClassMap, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        if len(expected[0]) == 1:
            warn_of_probabilities(expected[0], manifest)
        right = self.postprocess(expected, manifest, placement, manifest.postprocess)
        yield choices("classes", result.classes, right.classes)

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        cell = _dtype(outputs[0].shape[1])
        settings = struct.pack("<if", cell.itemsize > 1, _threshold(manifest.postprocess))
        return MapStage(
            driver, "semantic", outputs[0], network, lambda x: ClassMap(x, manifest.labels), cell, settings
        )

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None, **options: Any) -> Metric:
        from trtx.tasks.metrics.mean_iou import MeanIou

        return MeanIou(manifest, images, annotations, **options)
