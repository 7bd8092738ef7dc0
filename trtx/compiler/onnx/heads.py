"""What a model's outputs mean, and the nodes that give a YOLO export the rows that NMS reads."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import TensorProto

from trtx import tasks
from trtx.compiler import describing
from trtx.compiler.config import Config
from trtx.compiler.onnx import tracing
from trtx.compiler.onnx.reading import Onnx, declared
from trtx.compiler.onnx.shapes import Profiles
from trtx.errors import TrtxError
from trtx.graph.dims import show
from trtx.tasks.base import MisfitError

MAX_STRIDE = 64  # assumed if the metadata gives none
_BEFORE_CLASSES = {"yolov8": 4, "yolov5": 5}  # columns: the box, and then the objectness


@dataclass(frozen=True)
class Export:
    """An ONNX model's `TaskInfo`, and what else the build must know of its head."""

    task: str | None = None
    classes: int | None = None
    labels: tuple[str, ...] | None = None
    point_size: int = 0
    size_step: int = 1
    decoded_from: str | None = None  # the FP32 tensor that all of the appended decoding reads


def apply(model: Onnx, config: Config, profiles: Profiles) -> Export:
    """Appends the decoding that the config's task needs, and has the task check the outputs."""
    name = config.settings.task
    if name is None:
        if config.settings.onnx_head:
            raise TrtxError("onnx_head needs a task", "add `task: detect`", place=config.place("onnx_head"))
        return Export()
    task, shapes = tasks.named(name), _output_shapes(model, profiles)
    stated, decoded_from = config.read_labels("labels") or _names(model), None
    with describing.fitting(config, name, model.graph.output[0].name, shapes[0]):
        with config.blaming("task"):
            head = task.exported_head(shapes, model.metadata_entry)
        if task.reads_candidates:
            classes, decoded_from = _decode(model, config, shapes[0], head.extras, len(stated or ()))
            head = replace(head, shapes=[(shapes[0][0], -1, 6 + head.extras), *shapes[1:]], classes=classes)
        task.check(head)
    labels = describing.choose_labels(config, task, head, stated)
    step = 1 if task.reads_logits else _step(model, profiles)
    return Export(
        name, describing.class_count(task, head, labels), labels, head.point_size, step, decoded_from
    )


def _output_shapes(model: Onnx, profiles: Profiles) -> list[tuple[int, ...]]:
    """Returns them at the opt input shapes, with -1 where a size cannot be known."""
    trace = tracing.of_model(model, {name: shapes.opt for name, shapes in profiles[0].items()})
    return [
        trace.shape(output.name) or tuple(size if isinstance(size, int) else -1 for size in declared(output))
        for output in model.graph.output
    ]


def _names(model: Onnx) -> tuple[str, ...] | None:
    names = model.metadata_entry("names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[number] for number in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) and names else None


def _step(model: Onnx, profiles: Profiles) -> int:
    stride, name = model.metadata_entry("stride"), model.inputs[0].name
    ends = (end for profile in profiles for end in (profile[name].min, profile[name].max))
    stride = stride if isinstance(stride, int) and stride > 0 else MAX_STRIDE
    return math.gcd(stride, *(side for end in ends for side in end[2:]))


def _head(model: Onnx, config: Config, shape: tuple[int, ...], extras: int, classes: int) -> str:
    if config.settings.onnx_head:
        return config.settings.onnx_head
    if model.metadata_entry("end2end") is True:
        return "corners"
    _, rows, columns = shape
    if classes and (rows == 4 + classes + extras) != (columns == 5 + classes + extras):
        across = columns == 5 + classes + extras
    else:  # the candidates outnumber the rest
        across = columns != -1 and (rows == -1 or rows > columns)
    if across and columns == 6 + extras:
        raise TrtxError(
            f"{show(shape)} may be YOLOv5 with one class, or finished boxes",
            "say which: `onnx_head: yolov5` or `onnx_head: corners`",
            place=config.place("task"),
        )
    return "yolov5" if across else "yolov8"


def _decode(
    model: Onnx, config: Config, shape: tuple[int, ...], extras: int, labels: int
) -> tuple[int | None, str | None]:
    """Appends the nodes, and returns the number of classes and the tensor that they start from."""
    needed = "[batch,4+classes,candidates], [batch,candidates,5+classes] or [batch,candidates,6]"
    if len(shape) != 3:
        raise MisfitError(needed)
    head = _head(model, config, shape, extras, labels)
    if head == "corners":
        if shape[2] != 6 + extras:
            raise MisfitError(f"[batch,candidates,{6 + extras}]")
        return None, None
    axis, start = 1 if head == "yolov8" else 2, _BEFORE_CLASSES[head]
    if (classes := shape[axis] - start - extras) < 1:
        raise MisfitError(needed)

    add = partial(model.add, "decode")

    def columns(first: int, count: int) -> str:
        return add("Slice", raw, [first], [first + count], [axis])

    raw = add("Cast", model.graph.output[0].name, to=TensorProto.FLOAT)
    centre, half = columns(0, 2), add("Mul", columns(2, 2), np.full((1, 1, 1), 0.5, np.float32))
    best = add("TopK", columns(start, classes), [1], axis=axis, results=2)
    rows = add(
        "Concat",
        add("Sub", centre, half),
        add("Add", centre, half),
        add("Mul", best, columns(4, 1)) if head == "yolov5" else best,
        add("Cast", f"{best}#1", to=TensorProto.FLOAT),
        *([columns(start + classes, extras)] if extras else []),
        axis=axis,
    )
    model.replace_output(model.graph.output[0], add("Transpose", rows, perm=(0, 2, 1)) if axis == 1 else rows)
    return classes, raw
