"""Tiny networks with each kind of head, on a 64x96 image."""

from dataclasses import replace

import cv2

from tests import models
from trtx.formats.manifest import Target

# The channels of each map, and what follows the maps in the call.
HEADS = {
    "yolov5": ([16], "sizes, classes=3"),
    "yolov5-seg": ([80], "sizes, classes=3, masks=32"),
    "yolov8": ([16, 3], "bins, classes=3"),
    "yolov8-seg": ([16, 3, 32], "bins, classes=3, masks=32"),
    "yolov8-pose": ([16, 3, 51], "bins, classes=3, keypoints=[17, 3]"),
    "yolov8-points": ([16, 3, 10], "bins, classes=3, keypoints=[5, 2]"),
    "yolov8-obb": ([16, 3, 1], "bins, classes=3, angle=true"),
}


def write(folder, name, more=""):
    """The config of one of HEADS, with 384 cells."""
    maps, rest = HEADS[name]
    lines = ["cells: Conv(images, c=8, k=4, s=4, p=0, bias=true)"]
    lines += [f"map{index}: Conv(cells, c={channels}, bias=true)" for index, channels in enumerate(maps)]
    lines += ["prototypes: Conv(cells, c=32, bias=true)"] * ("masks" in rest)
    lines += [
        "anchors as sizes: Param(shape=[1, 2, 2])"
        if "sizes" in rest
        else "running_var as bins: Param(shape=[4])"
    ]
    lines += [f"head: yolo_layer({', '.join(f'map{index}' for index in range(len(maps)))}, {rest})"]
    layers = "".join(f"  {line}\n" for line in lines)
    outputs = "head, prototypes" if "masks" in rest else "head"
    netdef = f"netdef: 1\ninputs: {{images: [3, 64, 96]}}\nlayers:\n{layers}outputs: [{outputs}]\n"
    return models.write(folder, name, netdef, f"opt_level: 0\n{more}")


def for_tensorrt(engine, **changes):
    """A CPU engine under a TensorRT engine's manifest. An export copies the plan, and never reads it."""
    target = Target(rtx=False, version="10.3.0", gpu="NVIDIA L4", capabilities=("sm_89",))
    return replace(engine, manifest=engine.manifest.model_copy(update={"tensorrt": target, **changes}))


def png(frame):
    return cv2.imencode(".png", frame)[1].tobytes()
