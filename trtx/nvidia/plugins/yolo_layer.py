"""The fields of YoloLayer_TRT and DarknetLayer_TRT. Their kernel is yolo_layer.cu."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trtx.graph import Shape, ops
from trtx.graph.yolo import DARKNET_HEADS, MAX_ANCHORS, MAX_BINS, MAX_LEVELS, YoloDecode
from trtx.nvidia.plugins.definition import Definition, Field, Format, Use, cuda_source, host_fields

HEADS = ("anchor", "grid", "dfl", "distances", *DARKNET_HEADS)
_COUNTS = ("head", "classes", "levels", "anchors", "bins", "point_size", "angle", "direct")

YOLO_LAYER = Definition(
    name="YoloLayer_TRT",
    # tensorrtx registers many different plugins as version "1". Engines store the fields, so a
    # change to them needs a new version.
    version="trtx-1",
    kernel=cuda_source("yolo_decode.cu") + cuda_source("yolo_layer.cu"),
    inputs=3 * MAX_LEVELS,
    fields=(
        *(Field(name, "int32") for name in _COUNTS),
        Field("strides", "float32", MAX_LEVELS),
        Field("table", "float32", max(MAX_LEVELS * MAX_ANCHORS * 2, MAX_BINS)),
    ),
)
# It has a name of its own, since an older library of YoloLayer_TRT would load these heads and misread them.
DARKNET_LAYER = replace(
    YOLO_LAYER,
    name="DarknetLayer_TRT",
    fields=(*YOLO_LAYER.fields[:-1], Field("table", "float32", MAX_LEVELS * MAX_ANCHORS * 3)),
)


def use(op: YoloDecode, values: ops.Values, inputs: Sequence[Shape], layout: Format) -> Use:
    point_size = op.keypoints[1] if op.keypoints else 0
    counts = (
        HEADS.index(op.head),
        op.classes,
        len(op.strides),
        op.anchors,
        op.bins,
        point_size,
        op.angle,
        op.direct,
    )
    fields: dict[str, np.ndarray] = {
        name: np.array([count], np.int32) for name, count in zip(_COUNTS, counts, strict=True)
    }
    fields["strides"] = np.array(op.strides, np.float32)
    fields["table"] = np.array(values[op.table.name] if op.table else 0, np.float32).ravel()
    definition = DARKNET_LAYER if op.head in DARKNET_HEADS else YOLO_LAYER
    return Use(definition, fields | host_fields(op.shape, inputs, layout))
