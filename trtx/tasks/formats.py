"""An image's detections as other tools store them: COCO's records, and YOLO's lines of text."""

from typing import Any

import cv2
import numpy as np
from pycocotools import mask as run_lengths

from trtx.tasks.detect import Detections

_SEEN = 0.5  # a keypoint that scores more is visible


def coco_records(found: Detections) -> list[dict[str, Any]]:
    """Each object's record, but for its ids. A rotated box is a polygon, and `bbox` is its upright bounds."""
    records = []
    for entry, corners in zip(found.to_json()["detections"], found.corners.astype(float), strict=True):
        box = np.concatenate([corners.min(0), np.ptp(corners, axis=0)])
        x1, y1, x2, y2 = entry["box"]
        record = {"bbox": box.round(2).tolist(), "area": round((x2 - x1) * (y2 - y1), 2)}
        if mask := entry.get("mask"):
            record |= {"segmentation": mask, "area": int(run_lengths.area(mask))}
        if "angle" in entry:
            record |= {"segmentation": [corners.ravel().round(2).tolist()], "angle": entry["angle"]}
        if points := entry.get("keypoints"):
            record["keypoints"] = [value for x, y, score in points for value in (x, y, 1 + (score > _SEEN))]
            record["num_keypoints"] = len(points)
        records.append(record | {"score": entry["score"]})
    return records


def yolo_lines(found: Detections, height: int, width: int, point_size: int) -> list[str]:
    """A class and then coordinates, as shares of the image, on a line for each object."""

    def shares(points: np.ndarray) -> np.ndarray:
        return np.clip(points / (width, height), 0, 1)

    lines, masks, keypoints = [], found.each_mask(), found.keypoints
    for row, (index, corners) in enumerate(zip(found.classes, found.corners, strict=True)):
        if (mask := next(masks, None)) is not None:
            values = shares(corners if (outline := _outline(mask)) is None else outline)
        elif found.angles is not None:
            values = shares(corners)
        else:
            first, last = shares(corners[::2])
            values = np.concatenate([(first + last) / 2, last - first])
        if keypoints is not None:
            points = np.column_stack([shares(keypoints[row, :, :2]), 2 * (keypoints[row, :, 2] > _SEEN)])
            values = np.append(values, points[:, :point_size])
        lines.append(" ".join([str(index), *(f"{value:g}" for value in values.ravel().round(6))]))
    return lines


def _outline(mask: np.ndarray) -> np.ndarray | None:
    """One polygon round all of a mask's parts, which bridges of no width join. Holes are filled."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    parts = sorted((contour[:, 0] for contour in contours if len(contour) > 2), key=len, reverse=True)
    if not parts:
        return None
    outline = parts[0]
    for part in parts[1:]:
        leave = np.abs(outline - part.mean(0)).sum(1).argmin()
        enter = np.abs(part - outline[leave]).sum(1).argmin()
        outline = np.concatenate([outline[: leave + 1], part[enter:], part[: enter + 1], outline[leave:]])
    return outline + 0.5  # the centres of the edge's pixels
