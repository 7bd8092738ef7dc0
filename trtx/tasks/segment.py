"""Instance segmentation: detection, with a mask for each object."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Buffer, Manifest, Postprocess
from trtx.graph import dims
from trtx.graph.dims import Shape
from trtx.graph.yolo import YoloDecode
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metadata, MisfitError
from trtx.tasks.detect import Detect, Detections, NmsStage
from trtx.tasks.drawing import Canvas
from trtx.tasks.image.placement import Placement
from trtx.tasks.masks import Masking, Masks, decode, run_length_json, word_counts
from trtx.tasks.pairs import Pair, choices

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream


@dataclass(frozen=True, eq=False, repr=False)
class Instances(Detections):
    _masks: Masks

    @property
    def masks(self) -> np.ndarray:
        return np.array(list(self.each_mask()), bool).reshape(len(self), *self._masks.frame)

    def each_mask(self) -> Iterator[np.ndarray]:
        return self._masks.unpacked(self.boxes)

    def _fields_at(self, indices: np.ndarray) -> dict[str, Any]:
        return super()._fields_at(indices) | {"_masks": self._masks.taken(self.boxes, indices)}

    def _json_extras(self) -> Iterator[dict[str, Any]]:
        return ({"mask": run_length_json(mask)} for mask in self.each_mask())

    def _draw(self, canvas: Canvas) -> None:
        if (size := (canvas.height, canvas.width)) != self._masks.frame:
            raise TrtxError(
                f"the masks are {list(self._masks.frame)}, and the image is {list(size)}",
                "give the image that was run",
            )
        for mask, index in zip(self.each_mask(), self.classes, strict=True):
            canvas.tint(mask, index)
        super()._draw(canvas)


class Segment(Detect):
    outputs = 2  # the candidates, and the masks' prototypes

    def is_default_for(self, decoder: YoloDecode) -> bool:
        return bool(decoder.masks)

    def exported_head(self, shapes: Sequence[Shape], metadata: Metadata) -> Head:
        if len(shapes) < 2 or len(shapes[1]) != 4:
            raise MisfitError("a second output of [batch,masks,height,width]")
        return Head(shapes, masks=dims.fixed(shapes[1][1], "the number of prototypes"))

    def check(self, head: Head) -> None:
        if not head.masks:
            raise MisfitError("a first output from a yolo_layer with masks")
        if len(head.shapes) < 2 or len(head.shapes[1]) != 4 or head.shapes[1][1] != head.masks:
            raise MisfitError(f"a second output of [batch,{head.masks},height,width], the masks' prototypes")

    def record_columns(self, buffer: Buffer) -> slice:
        return slice(6, 6 + buffer.MASKS)

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Instances:
        rows = super().postprocess(outputs, manifest, placement, settings)._rows
        return Instances(rows, manifest, decode(rows, outputs[1], placement))

    def extra_pairs(self, rows: np.ndarray, right: np.ndarray, manifest: Manifest) -> Iterator[Pair]:
        yield Pair("mask coefficients", rows[:, 6:], right[:, 6:])

    def object_pairs(
        self,
        result: Instances,
        right: np.ndarray,
        expected: Sequence[np.ndarray],
        manifest: Manifest,
        placement: Placement,
    ) -> Iterator[Pair]:
        """Compares the first ten masks, cutting the reference's to the engine's boxes."""
        if count := min(len(right), 10):
            rows = np.hstack([result._rows[:count, :6], right[:count, 6:]])
            wanted = np.array(list(decode(rows, expected[1], placement).unpacked(rows[:, :4])))
            found = np.array(list(itertools.islice(result.each_mask(), count)))
            either = found | wanted
            yield choices("masks", found[either], wanted[either])

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        return MaskStage(self, driver, manifest, outputs, network)


class MaskStage(NmsStage):
    """Runs NMS, and then computes the masks of the objects that it kept."""

    def __init__(
        self,
        task: Segment,
        driver: Driver,
        manifest: Manifest,
        outputs: Sequence[DeviceOutput],
        network: tuple[int, ...],
    ) -> None:
        super().__init__(task, driver, manifest, outputs[0])
        self._masking = Masking(driver, *outputs[1], self._suppression, network)

    def enqueue(self, frames: int, stream: Stream) -> None:
        super().enqueue(frames, stream)
        self._masking.enqueue(frames, stream)

    def results(self, placements: Sequence[Placement]) -> Sequence[Instances] | None:
        kept = list(map(self._suppression.rows, range(len(placements))))
        counts = [int(word_counts(rows).sum()) for rows in kept]
        if max(counts, default=0) > self._masking.capacity:
            self._masking.grow(max(counts))
            return None
        return [
            Instances(rows, self._manifest, Masks(placement.frame, words[:count].copy()))
            for rows, count, words, placement in zip(
                kept, counts, self._masking.words, placements, strict=False
            )
        ]
