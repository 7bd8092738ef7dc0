"""COCO's mean average precision, which pycocotools computes."""

import io
import logging
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pydantic import BaseModel, ConfigDict, ValidationError

from trtx import files
from trtx.errors import TrtxError
from trtx.evaluation.matching import match
from trtx.manifest import Manifest
from trtx.streaming import Outcome
from trtx.vision.results import Detections

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 30
# For each kind of overlap: pycocotools' name for it, and what the first of its statistics are.
_KINDS = {"box": ("bbox", ("map", "map50", "map75", "map_small", "map_medium", "map_large"))}


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


class _Image(_Entry):
    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(_Entry):
    id: int
    name: str


class _Object(_Entry):
    image_id: str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width, height
    area: float | None = None
    iscrowd: bool = False


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []  # a test set has none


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

    def add(self, outcome: Outcome) -> None:
        image, (found,) = self._images[outcome.source], outcome.results
        assert isinstance(found, Detections)
        if image.height and image.width and outcome.size and outcome.size != (image.height, image.width):
            raise TrtxError(
                f"is {outcome.size[1]}x{outcome.size[0]}, but was annotated at {image.width}x{image.height}",
                "use the images that were annotated; a photograph is turned as its EXIF says",
                place=outcome.source,
            )
        if not self._named and len(found) and found.classes.max() >= len(self._categories):
            raise TrtxError(
                f"has {len(self._categories)} categories, but the engine found class {found.classes.max()}",
                "rebuild with `labels`, so that classes can be matched by name",
                place=self._place,
            )
        self._found.append((self._ranks.setdefault(image.id, len(self._ranks)), found))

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
            for kind, (overlap, names) in _KINDS.items():
                scorer = COCOeval(self._indexed(truths), self._indexed(detections), overlap)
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


def read_annotations(path: Path) -> _File:
    try:
        file = _File.model_validate_json(files.read_text(path, MAX_BYTES))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))
        raise TrtxError(
            "is not a COCO annotation file",
            f"{where}: {first['msg']}" if where else first["msg"],
            "give a JSON file with `images`, `annotations` and `categories`",
            place=path,
        ) from None
    unique: dict[str, list[Any]] = {
        "image id": [image.id for image in file.images],
        "file name": [Path(image.file_name.replace("\\", "/")) for image in file.images],
        "category id": [category.id for category in file.categories],
    }
    for what, values in unique.items():
        for value, times in Counter(values).most_common(1):
            if times > 1:
                raise TrtxError(f"lists the {what} {value} {times} times", "keep one of them", place=path)
    images, categories = set(unique["image id"]), set(unique["category id"])
    for index, entry in enumerate(file.annotations):
        if entry.image_id not in images or entry.category_id not in categories:
            what = f"category {entry.category_id}" if entry.image_id in images else f"image {entry.image_id}"
            raise TrtxError(
                f"annotation {index} is of {what}, which is not listed",
                "list it, or remove its annotations",
                place=path,
            )
    return file
