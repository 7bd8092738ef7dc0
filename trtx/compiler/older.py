"""Recognises a .wts from one of tensorrtx's older samples by its names."""

from typing import NamedTuple

from trtx import netdef
from trtx.formats import catalog
from trtx.weights import Weights

_FOCUS = "older/yolov5-focus"


class Recognised(NamedTuple):
    description: str
    model: str | None = None  # what `trtx build` takes before `--weights`, if anything builds the file


def recognise(weights: Weights) -> Recognised | None:
    keys = weights.arrays.keys()
    if any(key.startswith("module_list.") and ".Conv2d." in key for key in keys):
        return Recognised(
            "a Darknet model, as in tensorrtx's yolov3 and yolov4, and needs its own .cfg", "MODEL.cfg"
        )
    if keys == {"linear.weight", "linear.bias"} and all(array.size == 1 for array in weights.arrays.values()):
        return Recognised("tensorrtx's mlp, which is one linear unit", "older/linear")
    if "model.0.conv.conv.weight" not in keys:
        return None
    if fits := netdef.fitting(netdef.load(catalog.shipped("netdef")[_FOCUS]), weights):
        return Recognised(
            "a YOLOv5 of v4.0 or v5.0, with a Focus stem", f"{fits[0].variant} --set netdef={_FOCUS}"
        )
    if "model.2.cv4.conv.weight" in keys:
        return Recognised("a YOLOv5 of v1.0 to v3.1, with a Focus stem and BottleneckCSP")
    return Recognised(f"a YOLOv5 with a Focus stem, as up to v5.0, but not with the layers of {_FOCUS}")
