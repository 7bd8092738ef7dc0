"""COCO's mean average precision, which pycocotools computes."""

import io
import logging
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from trtx.errors import TrtxError
from trtx.formats.categories import match
from trtx.formats.coco import read_annotations
from trtx.formats.manifest import Manifest
from trtx.tasks.detect import Detections

log = logging.getLogger(__name__)

# For each kind of IoU: pycocotools' name for it, and what the first of its statistics are.
_KINDS = {"box": ("bbox", ("map", "map50", "map75", "map_small", "map_medium", "map_large"))}


class AveragePrecision:
    def __init__(self, manifest: Manifest, folder: Path, annotations: Path) -> None:
        self._place = annotations
        self._file = read_annotations(annotations)
        # pycocotools breaks ties between scores by the order of the images' ids, which we replace with ranks.
        images = sorted(self._file.images, key=lambda image: (len(image.id), image.id))
        self.paths = [folder / image.file_name.replace("\\", "/") for image in images]
        self._images = dict(zip(self.paths, images, strict=True))
        self._ranks: dict[str, int] = {}  # of the images that have run
        self._found: list[tuple[int, Detections]] = []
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
        self._found.append((self._ranks.setdefault(image.id, len(self._ranks)), result))

    def summary(self) -> dict[str, float | None]:
        truths = [
            _record(self._ranks[o.image_id], o.category_id, o.bbox, o.area, iscrowd=int(o.iscrowd))
            for o in self._file.annotations
            if o.image_id in self._ranks
        ]
        detections = [
            _record(rank, self._categories[index], (x1, y1, x2 - x1, y2 - y1), None, score=score)
            for rank, found in self._found
            for (x1, y1, x2, y2), score, index in zip(
                found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True
            )
            if index in self._categories
        ]
        metrics: dict[str, float | None] = {}
        with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
            for kind, (iou_type, names) in _KINDS.items():
                scorer = COCOeval(self._indexed(truths), self._indexed(detections), iou_type)
                scorer.evaluate()
                scorer.accumulate()
                scorer.summarize()
                for name, value in zip(names, scorer.stats, strict=False):
                    metrics[f"{kind}_{name}"] = float(value) if value >= 0 else None
        if metrics["box_map"] is None:
            raise TrtxError(
                "has no objects of the engine's classes in these images",
                "check that these are the right annotations",
                place=self._place,
            )
        return metrics

    def _indexed(self, records: list[dict[str, Any]]) -> COCO:
        """Made directly, since `loadRes` fails on an empty list. Ids start at 1: 0 stands for no match."""
        indexed: Any = COCO()
        indexed.dataset = {
            "images": [{"id": rank} for rank in self._ranks.values()],
            "categories": [{"id": category} for category in self._categories.values()],
            "annotations": [record | {"id": number} for number, record in enumerate(records, 1)],
        }
        indexed.createIndex()
        return indexed


def _record(
    image: int, category: int, box: tuple[float, ...], area: float | None, **more: Any
) -> dict[str, Any]:
    area = box[2] * box[3] if area is None else area
    return {"image_id": image, "category_id": category, "bbox": list(box), "area": area, **more}
