"""The config and the label file of nvinfer, for a detector."""

import numpy as np

from trtx.formats.manifest import Manifest

HEADER = "# Written by `trtx export deepstream`, format 1.\n"
PLAN, LABELS, PARSER = "model.engine", "labels.txt", "libtrtx_parser.so"
_RGB, _BGR, _GRAY = range(3)  # model-color-format
_NMS, _NO_CLUSTERING = 2, 4  # cluster-mode


def config(manifest: Manifest) -> str:
    """Paths are relative to the config's folder, as nvinfer reads them."""
    pre, post, channels = manifest.preprocess, manifest.postprocess, manifest.image.opt[1]
    groups: dict[str, dict[str, object]] = {
        "property": {
            "gie-unique-id": 1,
            "process-mode": 1,  # whole frames
            "network-type": 0,  # a detector
            "model-engine-file": PLAN,
            "network-mode": ("fp32", "int8", "fp16").index(manifest.precision),
            "batch-size": manifest.image.max[0],
            # nvinfer computes factor * (pixel - offset).
            "net-scale-factor": 1 / (pre.divide * pre.std[0]),
            "offsets": ";".join(map(str, (np.resize(pre.mean, channels) * pre.divide).tolist())),
            "model-color-format": _GRAY if channels == 1 else _RGB if pre.order == "rgb" else _BGR,
            "maintain-aspect-ratio": int(pre.resize != "stretch"),
            "symmetric-padding": int(pre.resize == "letterbox"),
            "scaling-filter": 1,  # bilinear; the default takes the nearest pixel
            "crop-objects-to-roi-boundary": 1,  # or a box that reaches into the padding is dropped
            "num-detected-classes": manifest.classes,
            "labelfile-path": LABELS,
            "custom-lib-path": PARSER,
            "parse-bbox-func-name": "NvDsInferParseTrtx",
            "cluster-mode": _NMS if post.iou < 1 else _NO_CLUSTERING,
        },
        "class-attrs-all": {
            "pre-cluster-threshold": post.conf,
            "nms-iou-threshold": post.iou,
            "topk": post.max_objects,
        },
    }
    return HEADER + "".join(
        f"\n[{group}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        for group, keys in groups.items()
    )


def labels(manifest: Manifest) -> str:
    """Gives each class one line. nvinfer would skip an empty line, and end a label at a semicolon."""
    names = manifest.labels or [""] * (manifest.classes or 0)
    lines = (" ".join(name.replace(";", ",").splitlines()) or index for index, name in enumerate(names))
    return "".join(f"{line}\n" for line in lines)
