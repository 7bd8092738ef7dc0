"""The heads that a detector's export may end in, and how its shape and metadata tell them apart."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trtx.compiler.onnx.reading import Onnx
from trtx.errors import TrtxError
from trtx.graph.dims import show
from trtx.tasks.image.preprocess import IMAGENET

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_TINY_STRIDES = (16, 32)  # only with anchors


@dataclass(frozen=True)
class HeadKind:
    columns: str  # in words, for the user
    exporters: str
    first_class: int | None  # the column of the first class's score; None if the best class is chosen already
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # where upstream differs from us


_YOLOX = {"preprocess": {"resize": "letterbox-corner", "order": "bgr", "divide": 1.0}}
_RT_DETR: dict[str, dict[str, Any]] = {"preprocess": {"resize": "stretch"}, "postprocess": {"iou": 1.0}}
_DETR = _RT_DETR | {"preprocess": {"resize": "stretch", **IMAGENET}}
RESULTS = "rtdetr-results"
# These have several outputs, which query_heads.py decodes.
QUERY_KINDS = {
    "detr": HeadKind("boxes, and logits for a softmax; ImageNet's mean and std", "DETR", None, _DETR),
    "rfdetr": HeadKind("boxes, and logits for sigmoids; ImageNet's mean and std", "RF-DETR", None, _DETR),
    "rtdetr-logits": HeadKind(
        "boxes, and logits for sigmoids; pixels from 0 to 1", "transformers' RT-DETR, D-FINE", None, _RT_DETR
    ),
    RESULTS: HeadKind("labels, boxes and scores", "RT-DETR's and D-FINE's own exporters", None, _RT_DETR),
}
KINDS = {
    "yolov8": HeadKind("centre and size in pixels, class scores", "YOLOv8, YOLO11", 4),
    "yolov5": HeadKind("centre and size in pixels, objectness, class scores", "YOLOv5, YOLOv6, YOLOv7", 5),
    "yolox": HeadKind("cell offsets, log sizes, objectness, class scores", "YOLOX by default", 5, _YOLOX),
    "yolox-decoded": HeadKind(
        "centre and size in pixels, objectness, class scores", "YOLOX with --decode_in_inference", 5, _YOLOX
    ),
    "rtdetr": HeadKind("centre and size from 0 to 1, class scores", "RT-DETR", 4, _RT_DETR),
    "rtdetr-topk": HeadKind("centre and size from 0 to 1, score, class", "newer RT-DETR", None, _RT_DETR),
    "corners": HeadKind("corners in pixels, score, class", "YOLOv10, YOLO26", None),
    **QUERY_KINDS,
}


def _cell_count(size: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return sum(math.prod(math.ceil(side / stride) for side in size) for stride in strides)


def strides_of(rows: int, size: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns the strides at which an image of this size has one cell for each row."""
    return next((strides for strides in _STRIDES if size and _cell_count(size, strides) == rows), None)


def infer(model: Onnx, shape: tuple[int, ...], size: tuple[int, ...], extras: int, labels: int) -> str:
    """Returns the only head that fits the output, or else asks. `labels` is 0 if there are none."""
    names = _fitting(model, shape, size, extras, labels)
    if len(names) == 1:
        return names[0]
    raise question(shape, names)


def question(shape: tuple[int, ...], names: list[str]) -> TrtxError:
    return TrtxError(
        f"{show(shape)} fits several heads, and the wrong one would give wrong boxes",
        *(f"--set onnx_head={name}: {KINDS[name].columns} ({KINDS[name].exporters})" for name in names),
        f"add one of these, or a line such as `onnx_head: {names[0]}` to the config",
    )


def _fitting(
    model: Onnx, shape: tuple[int, ...], size: tuple[int, ...], extras: int, labels: int
) -> list[str]:
    _, rows, columns = shape
    width = columns - extras
    # Ultralytics names the head's class, and before it did so, the model's YAML in the description.
    said = model.metadata_text("head") or model.metadata_text("description").partition("trained on")[0]
    if "rtdetr" in said.lower().replace("-", "") and not extras:
        return _for_labels(["rtdetr", "rtdetr-topk"], width, labels) if width == 6 else ["rtdetr"]
    if model.metadata_entry("end2end") is True:
        return ["corners"]

    if labels and (rows == 4 + labels + extras) != (width - labels in (4, 5)):
        across = width - labels in (4, 5)
    else:  # the candidates outnumber the rest
        across = columns != -1 and (rows == -1 or rows > columns)
    if not across:
        return ["yolov8"]

    if strides_of(rows, size):
        names = ["yolov5", "yolov8"] if extras else ["yolox", "yolox-decoded", "yolov5", "yolov8"]
    elif _has_anchors(rows, size) or extras:
        names = ["yolov5"]
    else:
        names = ["yolov5", "rtdetr", *["rtdetr-topk"] * (width == 6)]
    return _for_labels(names + ["corners"] * (width == 6), width, labels)


def _has_anchors(rows: int, size: tuple[int, ...]) -> bool:
    counts = (_cell_count(size, strides) for strides in (*_STRIDES, _TINY_STRIDES))
    return bool(size) and rows > 0 and any(rows % count == 0 for count in counts)


def _for_labels(names: list[str], width: int, labels: int) -> list[str]:
    """Keeps the heads that would have a class for each label, unless none would."""
    kept = [name for name in names if KINDS[name].first_class in (None, width - labels)]
    return kept if labels and kept else names
