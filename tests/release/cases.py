"""The builds that are pinned, and how their results are taken. The release runs this file too."""

import hashlib
import math

import numpy as np

import trtx
from trtx import weights

SMALL_YOLO = {"classes": 2, "width": 0.015, "size": 64}

# Each model's config and settings. Their weights, calibration files and engines are all stored.
MODELS = {
    "ops": ("ops.yaml", {}),
    "detector": ("detector.yaml", {}),
    "classifier": ("classifier.yaml", {}),
    "pose": ("heads.yaml", {"variant": "bins"}),
    "obb": ("heads.yaml", {"variant": "distances"}),
    "grid": ("heads.yaml", {"variant": "grid", "preprocess": {"resize": "letterbox-corner"}}),
    "masks": ("masks.yaml", {"preprocess": {"resize": "stretch"}}),
    "plugin": ("plugin.yaml", {}),
    "shipped-plugins": ("shipped-plugins.yaml", {}),
}
# These have weights too large to store, so `write_weights` makes them again from their shapes.
LARGE_MODELS = {
    "blocks": ("blocks.yaml", {}),
    "my-yolov5": ("my-yolov5.yaml", {}),
    "my-vgg": ("my-vgg.yaml", {}),
    "yolo26-seg": ("yolo26n-seg", SMALL_YOLO),
    "vit": ("vit_tiny_patch16_224", {"classes": 4, "size": 32, "width": 12, "depth": 2}),
}
# Each stored engine's model, and its further settings.
ENGINES = {name: (name, {}) for name in MODELS} | {
    "ops-int8": ("ops", {"precision": "int8", "keep_fp16": []}),
    "detector-int8": ("detector", {"precision": "int8", "keep_fp16": ["model.0"]}),
    "detector-fp16": ("detector", {"precision": "fp16", "keep_fp32": ["model.1"]}),
    "detector-dynamic": ("detector", {"size": "32:48:64", "batch": "1:2:4"}),
    "detector-tensorrtx": ("detector", {"layout": "tensorrtx", "tensorrtx": {"records": 8}}),
    "pose-tensorrtx": ("pose", {"layout": "tensorrtx", "tensorrtx": {"records": 8}}),
    "obb-layers": ("obb", {"decode": "layers", "size": "32:48:64"}),
}
# What the release builds afresh for test_on_gpu.py. FP16 gives the plugins their other input format.
PLUGIN_ENGINES = {
    "detector": ("detector", {"precision": "fp16", "decode": "plugin", "batch": "1:2:2"}),
    "pose": ("pose", {"precision": "fp32", "decode": "plugin"}),
    "plugin": ("plugin", {"precision": "fp16"}),
}


def build(model, output=None, **more):
    """Builds a model from the files in the current folder."""
    config, settings = (MODELS | LARGE_MODELS)[model]
    return trtx.build(config, output, **{"weights": f"{model}.wts", "backend": "cpu"} | settings | more)


def noise(name, shape):
    """Values from -1 to 1 that depend only on the name. NumPy does not promise that of its generators."""
    data = hashlib.shake_128(name.encode()).digest(math.prod(shape))
    return np.frombuffer(data, np.int8).reshape(shape).astype(np.float32) / 128


def image(name="image"):
    blocks = noise(name, (8, 11, 3)) * 128 + 128
    return blocks.astype(np.uint8).repeat(5, 0).repeat(5, 1)


def write_weights(path, shapes, facts=None):
    def draw(name, shape):
        if name.endswith(("running_var", "anchors", "table")) or (
            name.endswith("weight") and len(shape) == 1
        ):
            return 1 + noise(name, shape) / 2
        return noise(name, shape) * (
            2 ** round(math.log2(4 / math.prod(shape[1:])) / 2) if shape[1:] else 0.25
        )

    weights.write(path, {name: draw(name, shape) for name, shape in shapes.items()}, facts)


def results(engine):
    """The raw outputs for noise and the task's result for an image, as plain data."""
    predictor = trtx.load(engine, max_objects=4, conf=0.05)
    manifest = predictor.manifest
    inputs = {name: noise(name, allowed.opt) for name, allowed in manifest.profiles[0].items()}
    found = {"outputs": {name: _sampled(array) for name, array in predictor.infer(inputs).items()}}
    if manifest.task:
        result = predictor(image())
        names = ("boxes", "scores", "classes", "keypoints", "angles", "corners")
        arrays = {name: getattr(result, name, None) for name in names} | result.outputs
        if getattr(result, "masks", None) is not None:
            arrays["mask shares"] = result.masks.mean((1, 2))
        ((kind, entries), *_) = result.to_json().items()
        found["result"] = {name: _sampled(array) for name, array in arrays.items() if array is not None}
        found["text"] = {"labels": result.labels, "json": {kind: dict.fromkeys(entries[0])}}
    return found


def _sampled(array, count=96):
    positions = np.unique(np.linspace(0, array.size - 1, count).astype(int))
    values = [float(f"{value:.5g}") for value in array.ravel()[positions]]
    return {"shape": list(array.shape), "dtype": str(array.dtype), "values": values}
