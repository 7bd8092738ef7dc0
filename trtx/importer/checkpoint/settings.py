"""Reads a YOLO checkpoint's input settings: channels, size and preprocessing."""

import math
from typing import Any

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.importer.output import printable
from trtx.tasks.image.preprocess import IMAGENET
from trtx.weights import Metadata
from trtx.weights.checkpoint import Record, StoredTensor, entries
from trtx.weights.modules import input_channels

_INTERPOLATIONS = {"bilinear": "pil-bilinear", "bicubic": "pil-bicubic"}


def channels(model: Record) -> int:
    return input_channels(model) or 3


def strides(head: Record) -> tuple[int, ...]:
    stated = head.attributes.get("stride")
    return tuple(map(int, stated.numpy().ravel())) if isinstance(stated, StoredTensor) else ()


def size(metadata: Metadata, head: Record) -> tuple[int, int]:
    """Return the training size, rounded up to a multiple of the coarsest stride, as upstream does."""
    height, width = metadata.size or (tasks.named(metadata.task).default_size,) * 2
    step = max((1, *strides(head)))
    return step * math.ceil(height / step), step * math.ceil(width / step)


def classifier_preprocess(model: Record) -> dict[str, Any]:
    """Return the preprocessing that was saved with a classifier, or else its trainer's default."""
    steps = entries(model.attributes.get("transforms")).get("transforms")
    if not steps:
        is_yolov5 = model.class_name.startswith(("models.", "yolov5."))
        return {"resize": "crop", **(IMAGENET if is_yolov5 else {"interpolation": "pil-bilinear"})}
    found: dict[str, Any] = {"resize": "crop"}
    resized = None
    for step in steps:
        name, attributes = step.class_name.rpartition(".")[2], step.attributes
        if name == "Normalize":
            found |= {key: _numbers(attributes[key]) for key in ("mean", "std")}
        elif name == "Resize" and (mode := _mode(attributes["interpolation"])) in _INTERPOLATIONS:
            found["interpolation"], resized = _INTERPOLATIONS[mode], min(_numbers(attributes["size"]))
        elif name == "CenterCrop" and resized:
            found["crop"] = min(_numbers(attributes["size"])) / resized
        elif name not in ("CenterCrop", "ToTensor"):
            raise TrtxError(
                f"the model's images go through a {printable(step.class_name)} that a config cannot express",
                "save the model after `del model.transforms`, and set `preprocess:` in the imported config",
            )
    return found


def _mode(member: Any) -> str:
    """Return the name of an interpolation mode, which is pickled as a call with its value or name."""
    return str(member.arguments[-1]).lower() if isinstance(member, Record) else ""


def _numbers(value: Any) -> list[float]:
    return [round(float(n), 6) for n in np.ravel(value.numpy() if isinstance(value, StoredTensor) else value)]
