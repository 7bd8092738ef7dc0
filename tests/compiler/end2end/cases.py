"""Tiny models of every task, and the comparison of two layouts' results."""

import numpy as np

from tests import models, networks

HEADS = {"detect": "yolov8", "pose": "yolov8-pose", "segment": "yolov8-seg", "obb": "yolov8-obb"}
SIZES = [(64, 96), (251, 130), (37, 301)]
OPTIONS = {"layout": "end2end", "end2end.frames": "16:120x160:320"}


def write(folder, task, more=""):
    if task == "classify":
        crop = "{resize: crop, crop: 0.9, interpolation: pil-bicubic, mean: [0.4, 0.5, 0.6], std: 0.2}"
        return models.classifier(folder, f"opt_level: 0\npreprocess: {crop}\n{more}")
    return networks.write(folder, HEADS[task], more)


def frames():
    """Three sizes, and then a batch of one size."""
    return [models.frame(*size, seed=seed) for seed, size in enumerate([*SIZES, *[(120, 160)] * 3])]


def assert_same(found, expected, pixels=0.0, what=""):
    """Compares two results. With `pixels`, rounding may move values by about that much."""
    assert len(found) == len(expected), f"{what}: {found} against {expected}"
    np.testing.assert_array_equal(found.classes, expected.classes, what)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6 + pixels / 20, err_msg=what)
    for name in ("boxes", "keypoints", "angles"):
        if (right := getattr(expected, name, None)) is not None:
            np.testing.assert_allclose(getattr(found, name), right, atol=pixels, err_msg=f"{what}: {name}")
    if getattr(expected, "masks", None) is not None:
        differing = (found.masks != expected.masks).sum() / max(1, expected.masks.sum())
        assert differing <= pixels / 2, f"{what}: {differing:.2%} of the masks' pixels differ"
