"""The mAP of masks, poses and rotated boxes, on objects whose overlaps are known."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools import mask as run_lengths

from trtx.tasks.metrics.average_precision import AveragePrecision
from trtx.tasks.obb import RotatedBoxes
from trtx.tasks.pose import Poses
from trtx.tasks.segment import Instances

ENGINE = SimpleNamespace(labels=["thing"], point_size=3)
BOX = [10, 10, 50, 50, 0.9, 0]


def scored(folder, result, **annotation):
    file = {
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "categories": [{"id": 3, "name": "thing"}],
        "annotations": [{"image_id": 7, "category_id": 3, "bbox": [10, 10, 40, 40], **annotation}],
    }
    (folder / "truth.json").write_text(json.dumps(file))
    metric = AveragePrecision(ENGINE, Path(), folder / "truth.json")
    metric.add(Path("a.jpg"), (64, 80), result)
    return metric.summary()


def filled(right):
    mask = np.zeros((64, 80), bool)
    mask[10:50, 10:right] = True
    return mask


def instances(mask):
    masks = SimpleNamespace(frame=mask.shape, unpacked=lambda boxes: iter([mask][: len(boxes)]))
    masks.taken = lambda *_: masks
    return Instances(np.float32([BOX]), ENGINE, masks)


def spellings():
    flat = filled(50).ravel("F")
    counts = np.diff([0, *np.flatnonzero(np.diff(flat)) + 1, len(flat)]).tolist()
    text = run_lengths.encode(np.asfortranarray(filled(50), np.uint8))["counts"].decode()
    polygons = [[10, 10, 50, 10, 50, 50, 10, 50], [1, 1, 2, 2]]
    return [polygons, *({"size": [64, 80], "counts": each} for each in (counts, text))]


@pytest.mark.parametrize("segmentation", spellings(), ids=["polygons", "counts", "text"])
def test_masks_are_scored_by_their_own_iou(segmentation, tmp_path):
    score = scored(
        tmp_path, instances(filled(39)), segmentation=segmentation
    )  # 29 / 40 passes five thresholds
    assert [score[name] for name in ("box_map", "mask_map", "mask_map50")] == pytest.approx([1, 0.5, 1])


@pytest.mark.parametrize(("count", "sigma"), [(17, 0.026), (5, 1 / 5)])
def test_poses_are_scored_by_oks(count, sigma, tmp_path):
    """Only the first keypoint is labelled, and it is found at the distance that gives an OKS of 0.72."""
    distance = 2 * sigma * np.sqrt(-2 * 1600 * np.log(0.72))
    poses = Poses(np.float32([BOX + [30 + distance, 30, 1] * count]), ENGINE)
    score = scored(tmp_path, poses, keypoints=[30, 30, 2] + [0, 0, 0] * (count - 1))
    assert [score[name] for name in ("box_map", "pose_map", "pose_map75")] == pytest.approx([1, 0.5, 0])


def test_rotated_boxes_are_scored_by_their_own_iou(tmp_path):
    """A square and itself turned by 45 degrees have an IoU of 0.707."""
    upright = [[10, 10, 50, 10, 50, 50, 10, 50]]
    turned = RotatedBoxes(np.float32([[*BOX, np.pi / 4]]), ENGINE)
    assert scored(tmp_path, turned, segmentation=upright)["obb_map"] == pytest.approx(0.5)
    thin = RotatedBoxes(np.float32([[10, 25, 50, 35, 0.9, 0, 0.5]]), ENGINE)
    mirrored = RotatedBoxes(np.float32([[10, 25, 50, 35, 0.9, 0, -0.5]]), ENGINE)
    truth = {"segmentation": [thin.corners.ravel().tolist()]}
    assert [scored(tmp_path, each, **truth)["obb_map"] for each in (thin, mirrored)] == pytest.approx([1, 0])


@pytest.mark.parametrize(
    ("annotation", "warning"),
    [
        ({}, "has no `segmentation`"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, "of annotation 0 is not polygons"),
        ({"segmentation": {"size": [8, 8], "counts": [64]}}, "at the image's size"),
    ],
)
def test_annotations_without_usable_masks_give_a_warning_and_the_boxes_map(
    annotation, warning, tmp_path, caplog
):
    score = scored(tmp_path, instances(filled(50)), **annotation)
    assert (score["box_map"], "mask_map" in score) == (pytest.approx(1), False)
    assert warning in caplog.text
