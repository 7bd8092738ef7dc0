"""A network of a few layers for each task that has no boxes, and pictures to run them on."""

from pathlib import Path

import cv2
import numpy as np

from tests.primitives import written
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.formats.manifest import Manifest, Postprocess, Preprocess

SIZE = (32, 48)
CONTRAST = {"preprocess": {"mean": 0.5, "std": 0.05}}  # so that random weights choose more than one class
NETWORKS = {
    "semantic": (["y: Conv(x, c=4, k=3, s=4, p=1)"], {"labels": ["road", "sky", "car", "tree"], **CONTRAST}),
    "depth": (["y: Conv(x, c=1, k=3, s=2, p=1)"], {}),
    "embed": (
        ["a: Conv(x, c=4, k=8, s=8, p=0)", "y: reshape(a, to=[96])"],
        {"postprocess": {"normalize": True}},
    ),
    "restore": (["a: Conv(x, c=3, k=3, p=1)", "y: upsample(sigmoid(a), scale=2)"], {}),
    "text": (
        ["a: Conv(x, c=4, k=[32, 4], s=4, p=0)", "y: permute(reshape(a, to=[4, 12]), to=[0, 2, 1])"],
        {"labels": ["a", "b", "<space>"], **CONTRAST},
    ),
}


def model(task, lines=None, **settings):
    usual, stated = NETWORKS[task]
    settings = {"task": task, "batch": "1:2:4", "precision": "fp32", **stated, **settings}
    return written([3, *SIZE], *(lines or usual), **settings)


def engine(task, **settings):
    """Builds for the CPU."""
    built = model(task, **settings)
    return make_engine(built, optimise(built, Backend()), Backend())


def picture(size, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)


def manifest(labels=None, classes=None, preprocess=None, **settings):
    """Holds only what post-processing and the metrics read."""
    return Manifest.model_construct(
        model="tiny",
        labels=labels,
        classes=classes,
        preprocess=Preprocess(**preprocess or {}),
        postprocess=Postprocess(**settings),
    )


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels)
