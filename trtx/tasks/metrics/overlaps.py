"""How mAP matches a found object with a true one: by box, mask, pose or rotated box."""

from typing import Annotated, Any

import numpy as np
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter

from trtx.tasks.detect import Detections
from trtx.tasks.formats import coco_records

Record = dict[str, Any]

_Number = Annotated[float, Field(ge=-1e6, le=1e6)]  # pycocotools allocates by a polygon's length
_NUMBERS = TypeAdapter(list[_Number])
_POLYGONS = TypeAdapter(list[list[_Number]])
_COCO_KEYPOINTS = 17


class _RunLengths(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


class Overlap:
    """The IoU of upright boxes. A subclass adds to each record what it compares instead."""

    name, iou_type = "box", "bbox"
    figures: tuple[str, ...] = ("map", "map50", "map75", "map_small", "map_medium", "map_large")
    field, wanted = "bbox", "a box"  # the annotation's field, and what that must hold

    def found(self, result: Detections) -> list[Record]:
        return [{}] * len(result)

    def truth(self, value: Any, size: tuple[int, ...]) -> Record:
        """Reads an annotation's field, for an image of this size, or raises a ValueError."""
        return {}

    def scorer(self, truths: COCO, found: COCO) -> Any:
        return COCOeval(truths, found, self.iou_type)  # type: ignore[arg-type]


class MaskOverlap(Overlap):
    name, iou_type = "mask", "segm"
    field, wanted = "segmentation", "polygons, or run lengths at the image's size"

    def found(self, result: Detections) -> list[Record]:
        return [{key: record[key] for key in ("segmentation", "area")} for record in coco_records(result)]

    def truth(self, value: Any, size: tuple[int, ...]) -> Record:
        if not isinstance(value, dict):
            return {"segmentation": [polygon.ravel().tolist() for polygon in _polygons(value)]}
        mask = _RunLengths.model_validate(value)
        if mask.size != size or (isinstance(mask.counts, list) and sum(mask.counts) != size[0] * size[1]):
            raise ValueError
        return {"segmentation": {"size": list(size), "counts": mask.counts}}


class PoseOverlap(Overlap):
    """Object keypoint similarity (OKS)."""

    name, iou_type = "pose", "keypoints"
    figures = ("map", "map50", "map75", "map_medium", "map_large")
    field = "keypoints"

    def __init__(self, count: int) -> None:
        self._count = count
        self.wanted = f"x, y and visibility for the engine's {count} keypoints"

    def found(self, result: Detections) -> list[Record]:
        assert result.keypoints is not None
        # As in COCO.loadRes, a pose's area is that of its keypoints' bounds.
        return [
            {"keypoints": points.ravel().tolist(), "area": float(np.ptp(points[:, :2], axis=0).prod())}
            for points in result.keypoints
        ]

    def truth(self, value: Any, size: tuple[int, ...]) -> Record:
        points = np.reshape(_NUMBERS.validate_python(value or [0] * 3 * self._count), (self._count, 3))
        return {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}

    def scorer(self, truths: COCO, found: COCO) -> Any:
        scorer = super().scorer(truths, found)
        # COCO's sigmas are for people; these are Ultralytics' for the rest.
        if self._count != _COCO_KEYPOINTS:
            scorer.params.kpt_oks_sigmas = np.full(self._count, 1 / self._count)
        return scorer


class RotatedOverlap(Overlap):
    name = "obb"
    field, wanted = "segmentation", "a polygon of the box's corners"

    def found(self, result: Detections) -> list[Record]:
        return [
            {"outline": outline, "area": outline.area} for outline in map(shapely.Polygon, result.corners)
        ]

    def truth(self, value: Any, size: tuple[int, ...]) -> Record:
        outline = shapely.oriented_envelope(shapely.MultiPoint(np.concatenate(_polygons(value))))
        return {"outline": outline}

    def scorer(self, truths: COCO, found: COCO) -> Any:
        return _RotatedEval(truths, found, "bbox")


class _RotatedEval(COCOeval):
    def computeIoU(self, imgId: int, catId: int) -> Any:
        """Returns [found, true], best score first. Against a crowd, only the found box's area counts."""
        scorer: Any = self
        truths = scorer._gts[imgId, catId]
        found = sorted(scorer._dts[imgId, catId], key=lambda x: -x["score"])[: self.params.maxDets[-1]]
        if not truths or not found:
            return []
        a, b = np.array([x["outline"] for x in found])[:, None], np.array([x["outline"] for x in truths])
        shared = shapely.area(shapely.intersection(a, b))
        rest = np.where([x["iscrowd"] for x in truths], 0, shapely.area(b) - shared)
        return shared / np.maximum(shapely.area(a) + rest, 1e-9)


def _polygons(value: Any) -> list[np.ndarray]:
    """Returns each polygon of three points or more as [points, 2]. pycocotools takes two points for a box."""
    polygons = [np.reshape(each, (-1, 2)) for each in _POLYGONS.validate_python(value) if len(each) > 4]
    if not polygons:
        raise ValueError
    return polygons


def overlap_for(result: Detections) -> Overlap | None:
    """Returns the overlap for what such results hold besides boxes, if they hold anything."""
    if result.keypoints is not None:
        return PoseOverlap(result.keypoints.shape[1])
    if result.angles is not None:
        return RotatedOverlap()
    return None if result[:0].masks is None else MaskOverlap()
