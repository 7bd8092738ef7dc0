"""A network's outputs to one image's result, on the CPU. runtime/nms.cu makes the same decisions."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from trtx.formats.manifest import Manifest, Postprocess
from trtx.tasks import masks, records
from trtx.tasks.image.placement import Placement
from trtx.tasks.results import Classes, Detections, Meaning, Outputs, Result


def interpret(
    outputs: Mapping[str, np.ndarray],
    index: int,
    manifest: Manifest,
    placement: Placement,
    settings: Postprocess,
) -> Result:
    """The result for image `index` of a batch."""
    raw = marked(outputs, index, manifest)
    if manifest.task is None:
        return Outputs(raw)
    first = outputs[manifest.outputs[0].name][index]
    if manifest.task == "classify":
        exponentials = np.exp(first.ravel().astype(np.float64) - first.max())
        best = np.argsort(-exponentials, kind="stable")[: settings.top]
        scores = (exponentials[best] / exponentials.sum()).astype(np.float32)
        return Classes(best, scores, manifest.labels, raw)
    if manifest.tensorrtx:
        first = records.candidates(first, manifest.tensorrtx, manifest.task)
    prototypes = outputs[manifest.outputs[1].name][index] if manifest.task == "segment" else None
    return replace(detect(first, manifest, placement, settings, prototypes), outputs=raw)


def marked(outputs: Mapping[str, np.ndarray], index: int, manifest: Manifest) -> dict[str, np.ndarray]:
    return {tensor.name: outputs[tensor.name][index : index + 1].copy() for tensor in manifest.marked}


def detect(
    candidates: np.ndarray,
    meaning: Meaning,
    placement: Placement,
    settings: Postprocess,
    prototypes: np.ndarray | None = None,
) -> Detections:
    turned = meaning.task == "obb"
    rows = to_frame(suppress(candidates, settings, turned), placement, meaning.point_size, turned)
    return Detections(
        rows, meaning, None if prototypes is None else masks.decode(rows, prototypes, placement)
    )


def suppress(candidates: np.ndarray, settings: Postprocess, turned: bool = False) -> np.ndarray:
    """Greedy NMS within each class, over every candidate. Of equal scores the earlier one wins.

    Turned boxes follow upstream's rule for them: any better one strikes a box out, kept or not.
    """
    finite = np.isfinite(candidates[:, :5]).all(axis=1)
    rows = candidates[finite & (candidates[:, 4] > np.float32(settings.conf))]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    if turned:
        return rows[list(itertools.islice(_unstruck(rows, settings.iou), settings.max_objects))]
    alive = np.ones(len(rows), bool)
    kept: list[int] = []
    while len(kept) < settings.max_objects and alive.any():
        winner = int(alive.argmax())
        kept.append(winner)
        alive[winner] = False
        rivals = np.flatnonzero(alive & (rows[:, 5] == rows[winner, 5]))
        alive[rivals[_overlap(rows[winner], rows[rivals]) > np.float32(settings.iou)]] = False
    return rows[kept]


def _overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    areas = (others[:, 2] - others[:, 0]) * (others[:, 3] - others[:, 1])
    with np.errstate(invalid="ignore", divide="ignore"):
        return shared / ((box[2] - box[0]) * (box[3] - box[1]) + areas - shared)


def _unstruck(rows: np.ndarray, limit: float) -> Iterator[int]:
    """Overlap is ProbIoU: one less the Hellinger distance between Gaussians with the boxes' moments."""
    x, y = (rows[:, 0] + rows[:, 2]) / 2, (rows[:, 1] + rows[:, 3]) / 2
    along, across = (rows[:, 2] - rows[:, 0]) ** 2 / 12, (rows[:, 3] - rows[:, 1]) ** 2 / 12
    cos, sin = np.cos(rows[:, 6]), np.sin(rows[:, 6])
    moments = np.stack(
        [along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin]
    )
    determinants, tiny = np.maximum(moments[0] * moments[1] - moments[2] ** 2, 0), 1e-7
    for index in range(len(rows)):
        better = np.flatnonzero(rows[:index, 5] == rows[index, 5])
        dx, dy, (a, b, c) = (
            x[better] - x[index],
            y[better] - y[index],
            moments[:, better] + moments[:, [index]],
        )
        with np.errstate(all="ignore"):
            joint = a * b - c * c
            apart = (a * dy * dy + b * dx * dx - 2 * c * dx * dy) / (4 * (joint + tiny))
            unlike = (
                np.log(joint / (4 * np.sqrt(determinants[better] * determinants[index]) + tiny) + tiny) / 2
            )
        distance = np.fmin(np.fmax(apart + unlike, tiny), 100)
        if not (1 - np.sqrt(1 - np.exp(-distance) + tiny) > limit).any():
            yield index


def to_frame(rows: np.ndarray, placement: Placement, point_size: int = 0, turned: bool = False) -> np.ndarray:
    """Boxes and keypoints from the network's pixels to the frame's, clipped to it unless they are turned."""
    rows = rows.copy()
    for column, axis in enumerate((1, 0)):  # x, then y
        columns = [column, column + 2, *(range(6 + column, rows.shape[1], point_size) if point_size else ())]
        moved = (rows[:, columns] - np.float32(placement.offset[axis])) / np.float32(placement.gain[axis])
        rows[:, columns] = moved if turned else np.clip(moved, 0, placement.frame[axis])
    return rows
