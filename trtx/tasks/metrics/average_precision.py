"""COCO's mean average precision, which pycocotools computes."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO

from trtx.errors import TrtxError
from trtx.formats.categories import match
from trtx.formats.coco import read_annotations
from trtx.formats.manifest import Manifest
from trtx.tasks.detect import Detections
from trtx.tasks.metrics.overlaps import Overlap, Record, overlap_for

log = logging.getLogger(__name__)


class AveragePrecision:
    def __init__(self, manifest: Manifest, folder: Path, annotations: Path) -> None:
        self._place = annotations
        self._file = read_annotations(annotations)
        # pycocotools breaks ties between scores by the order of the images' ids, which we replace with ranks.
        images = sorted(self._file.images, key=lambda image: (len(image.id), image.id))
        self.paths = [folder / image.file_name.replace("\\", "/") for image in images]
        self._images = dict(zip(self.paths, images, strict=True))
        self._ranks: dict[str, int] = {}  # of the images that have run
        self._found: list[tuple[Record, Record]] = []  # each object's box, and its mask, keypoints or corners
        self._sizes: dict[str, tuple[int, ...]] = {}
        self._shapes: Overlap | None = None
        self._named = manifest.labels is not None
        categories = sorted(self._file.categories, key=lambda category: category.id)
        count = len(manifest.labels) if manifest.labels else None
        positions = match(manifest.labels, count, [category.name for category in categories], annotations)
        self._categories = {index: categories[position].id for index, position in positions.items()}
        if len(positions) < len(categories):
            log.warning(
                "the engine knows %d of the %d categories, which alone are scored",
                len(positions),
                len(categories),
            )

    def add(self, path: Path, size: tuple[int, ...] | None, result: Detections) -> None:
        image = self._images[path]
        if image.height and image.width and size and size != (image.height, image.width):
            raise TrtxError(
                f"is {size[1]}x{size[0]}, but was annotated at {image.width}x{image.height}",
                "use the images that were annotated; a photograph is rotated as its EXIF says",
                place=path,
            )
        if not self._named and len(result) and result.classes.max() >= len(self._categories):
            raise TrtxError(
                f"has {len(self._categories)} categories, but the engine found class {result.classes.max()}",
                "rebuild with `labels`, so that classes can be matched by name",
                place=self._place,
            )
        if not self._ranks:
            self._shapes = self._shapes_of(result)
        rank = self._ranks.setdefault(image.id, len(self._ranks))
        self._sizes[image.id] = size or (image.height or 0, image.width or 0)
        corners = result.corners.astype(float)
        boxes = np.hstack([corners.min(1), np.ptp(corners, axis=1)]).tolist()
        shapes = self._shapes.found(result) if self._shapes else [{}] * len(result)
        for box, score, index, shape in zip(
            boxes, result.scores.tolist(), result.classes, shapes, strict=True
        ):
            if index in self._categories:
                self._found.append((_record(rank, self._categories[index], box, None, score=score), shape))

    def _shapes_of(self, result: Detections) -> Overlap | None:
        """Returns the overlap for what a result has besides boxes, if the annotations have that too."""
        overlap = overlap_for(result)
        if overlap and not any(getattr(o, overlap.field) for o in self._file.annotations):
            log.warning("%s has no `%s`, so only boxes are scored", self._place, overlap.field)
            return None
        return overlap

    def summary(self) -> dict[str, float | None]:
        known = set(self._categories.values())
        objects = {
            number: o
            for number, o in enumerate(self._file.annotations)
            if o.image_id in self._ranks and o.category_id in known
        }
        truths = {
            number: _record(self._ranks[o.image_id], o.category_id, o.bbox, o.area, iscrowd=int(o.iscrowd))
            for number, o in objects.items()
        }
        metrics = self._scores(Overlap(), list(truths.values()), [record for record, _ in self._found])
        if metrics["box_map"] is None:
            raise TrtxError(
                "has no objects of the engine's classes in these images",
                "check that these are the right annotations",
                place=self._place,
            )
        if not (overlap := self._shapes):
            return metrics
        for number, o in objects.items():
            try:
                truths[number] |= overlap.truth(getattr(o, overlap.field), self._sizes[o.image_id])
            except ValueError:  # pydantic's errors are among these
                log.warning(
                    "%s: the `%s` of annotation %d is not %s, so only boxes are scored",
                    *(self._place, overlap.field, number, overlap.wanted),
                )
                return metrics
        return metrics | self._scores(overlap, list(truths.values()), [a | b for a, b in self._found])

    def _scores(self, overlap: Overlap, truths: list[Record], found: list[Record]) -> dict[str, float | None]:
        with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
            scorer = overlap.scorer(self._indexed(truths), self._indexed(found))
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        figures = zip(overlap.figures, scorer.stats, strict=False)
        return {f"{overlap.name}_{name}": float(value) if value >= 0 else None for name, value in figures}

    def _indexed(self, records: list[Record]) -> COCO:
        """Made directly, since `loadRes` fails on an empty list. Ids start at 1: 0 stands for no match."""
        indexed: Any = COCO()
        indexed.dataset = {
            "images": [
                {"id": rank, "height": self._sizes[image][0], "width": self._sizes[image][1]}
                for image, rank in self._ranks.items()
            ],
            "categories": [{"id": category} for category in self._categories.values()],
            "annotations": [record | {"id": number} for number, record in enumerate(records, 1)],
        }
        indexed.createIndex()
        return indexed


def _record(image: int, category: int, box: Sequence[float], area: float | None, **more: Any) -> Record:
    area = box[2] * box[3] if area is None else area
    return {"image_id": image, "category_id": category, "bbox": list(box), "area": area, **more}
