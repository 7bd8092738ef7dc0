"""Reads what YOLOv5 and Ultralytics checkpoints say about their models, beyond the state dict."""

from typing import Any

import numpy as np

from trtx.weights.checkpoint import Checkpoint, Record, StoredTensor, entries
from trtx.weights.metadata import Metadata, Task
from trtx.weights.modules import module_metadata

# By how the name of the head's class starts: Segment26 segments.
_HEADS: dict[str, Task] = {
    "Detect": "detect",
    **dict.fromkeys(("v10Detect", "IDetect", "IAuxDetect", "DDetect", "RTDETRDecoder"), "detect"),
    **dict.fromkeys(("DualDetect", "DualDDetect", "TripleDetect", "TripleDDetect"), "detect"),
    **dict.fromkeys(("DSegment", "DualDSegment"), "segment"),
    "Segment": "segment",
    "Pose": "pose",
    "OBB": "obb",
    "Classify": "classify",
}


def with_anchor_entries(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """Return the state dict with the `anchor_grid` and `strides` that tensorrtx reads from a YOLOv5 head."""
    prefix, head = _head(checkpoint)
    anchors, stride = checkpoint.arrays.get(f"{prefix}anchors"), head.attributes.get("stride")
    if anchors is None or anchors.ndim != 3 or not isinstance(stride, StoredTensor):
        return checkpoint.arrays
    strides = stride.numpy().astype(np.float32)
    # Anchors are [level, anchor, 2] in cells; the grid is the same in pixels.
    grid = checkpoint.arrays.get(f"{prefix}anchor_grid")
    if grid is not None and grid.size == anchors.size:
        # YOLOv7 and early YOLOv5 decode with the grid, which autoanchor can leave in another order.
        anchors = grid.reshape(anchors.shape) / strides[:, None, None]
    added = {f"{prefix}anchor_grid": anchors * strides[:, None, None], f"{prefix}strides": strides}
    arrays = {}
    for name, array in checkpoint.arrays.items():
        if name not in added:
            arrays[name] = array
        if name == f"{prefix}anchors":
            arrays.update({name: anchors, **added})
    return arrays


def stated_metadata(checkpoint: Checkpoint) -> Metadata:
    """Return the labels, task, params, training size and modules' settings that the checkpoint states."""
    saved, model = entries(checkpoint.saved), entries(checkpoint.model)
    head = _head(checkpoint)[1]
    head_class = head.class_name.rpartition(".")[2]
    params: dict[str, Any] = {}
    if _are_counts([classes := head.attributes.get("nc")], 1):
        params["classes"] = classes
    if _are_counts(keypoints := head.attributes.get("kpt_shape"), 2):
        params["keypoints"] = list(keypoints or ())
    labels = _labels(model.get("names", saved.get("names")))
    options = (saved.get("train_args"), saved.get("opt"), model.get("args"))
    sizes = [_size(entries(part).get("imgsz")) for part in options]
    stated = Metadata(
        # Training with --single-cls can leave the data set's names on a one-class head.
        labels=labels if labels and len(labels) == params.get("classes", len(labels)) else None,
        task=next((task for start, task in _HEADS.items() if head_class.startswith(start)), None),
        params=params,
        size=next(filter(None, sizes), None),
    )
    return module_metadata(checkpoint.model).model_copy(update=stated.model_dump(exclude_unset=True))


def is_yolo(checkpoint: Checkpoint) -> bool:
    """Say whether the checkpoint holds numbered layers that state their inputs, as an import needs."""
    return "f" in _head(checkpoint)[1].attributes


def _head(checkpoint: Checkpoint) -> tuple[str, Record]:
    """Return the weight prefix and the record of the last layer under `model`, or empty ones."""
    layers = (checkpoint.model or Record()).children.get("model", Record()).children
    return next(((f"model.{name}.", layer) for name, layer in reversed(layers.items())), ("", Record()))


def _are_counts(values: Any, length: int) -> bool:
    if not isinstance(values, list | tuple) or len(values) != length:
        return False
    return all(type(value) is int and value > 0 for value in values)


def _size(value: Any) -> tuple[int, int] | None:
    pair = value if isinstance(value, list | tuple) else [value]
    return (pair[0], pair[-1]) if _are_counts(pair, 1) or _are_counts(pair, 2) else None


def _labels(names: Any) -> tuple[str, ...] | None:
    """Read names from a list, or a dictionary by class number. YAML reads a class named 7 as a number."""
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index))) for index in range(len(names))]
    if isinstance(names, list | tuple) and all(isinstance(name, str | int | float) for name in names):
        return tuple(map(str, names))
    return None
