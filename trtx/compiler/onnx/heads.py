"""What a model's outputs mean, and the nodes that give a YOLO export the rows that NMS reads."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import TensorProto

from trtx.compiler.config import Config
from trtx.compiler.onnx import tracing
from trtx.compiler.onnx.reading import Onnx, declared
from trtx.compiler.onnx.shapes import Profiles
from trtx.errors import TrtxError
from trtx.graph.dims import show

MAX_STRIDE = 64  # assumed if the metadata gives none
_BEFORE_CLASSES = {"yolov8": 4, "yolov5": 5}  # columns: the box, and then the objectness


@dataclass(frozen=True)
class Meaning:
    """The manifest's entries of these names."""

    classes: int | None = None
    labels: tuple[str, ...] | None = None
    point_size: int = 0
    size_step: int = 1


def apply(model: Onnx, config: Config, profiles: Profiles) -> Meaning:
    task = config.settings.task
    if task is None:
        if config.settings.onnx_head:
            raise TrtxError("onnx_head needs a task", "add `task: detect`", place=config.place("onnx_head"))
        return Meaning()
    first, *others = _output_shapes(model, profiles)
    labels = config.read_labels("labels") or _names(model)
    keypoints = _keypoints(model, config) if task == "pose" else (0, 0)
    if task == "classify":
        if len(first) < 2 or math.prod(first[2:]) != 1:
            raise _misfit(model, config, first, "[batch,classes]")
        classes: int | None = first[1]
    else:
        if task == "segment" and [len(shape) for shape in others[:1]] != [4]:
            raise _misfit(model, config, first, "a second output of [batch,masks,height,width]")
        extras = others[0][1] if task == "segment" else 1 if task == "obb" else math.prod(keypoints)
        classes = _decode(model, config, first, extras, len(labels) if labels else None)
    if labels and classes not in (None, len(labels)):
        raise TrtxError(
            f"there are {len(labels)} labels for {classes} classes",
            "give one name for each class, in order; or check the task",
            place=config.place("labels"),
        )
    default = config.read_labels("default_labels")
    labels = labels or (default if default and classes in (None, len(default)) else None)
    step = 1 if task == "classify" else _step(model, profiles)
    return Meaning(classes or (len(labels) if labels else None), labels, keypoints[1], step)


def _output_shapes(model: Onnx, profiles: Profiles) -> list[tuple[int, ...]]:
    """At the usual input shapes; -1 where a size cannot be known."""
    trace = tracing.of_model(model, {name: shapes.opt for name, shapes in profiles[0].items()})
    return [
        trace.shape(output.name) or tuple(size if isinstance(size, int) else -1 for size in declared(output))
        for output in model.graph.output
    ]


def _names(model: Onnx) -> tuple[str, ...] | None:
    names = model.fact("names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[number] for number in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) and names else None


def _keypoints(model: Onnx, config: Config) -> tuple[int, int]:
    match model.fact("kpt_shape"):
        case [int(count), 2 | 3 as size] if count > 0:
            return count, size
    raise TrtxError(
        "task pose needs the keypoints' shape, and the model's metadata has no kpt_shape",
        "add an entry such as kpt_shape = [17, 3]",
        place=config.place("task"),
    )


def _step(model: Onnx, profiles: Profiles) -> int:
    stride, name = model.fact("stride"), model.inputs[0].name
    ends = (end for profile in profiles for end in (profile[name].min, profile[name].max))
    stride = stride if isinstance(stride, int) and stride > 0 else MAX_STRIDE
    return math.gcd(stride, *(side for end in ends for side in end[2:]))


def _head(model: Onnx, config: Config, shape: tuple[int, ...], extras: int, classes: int | None) -> str:
    if config.settings.onnx_head:
        return config.settings.onnx_head
    if model.fact("end2end") is True:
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
    model: Onnx, config: Config, shape: tuple[int, ...], extras: int, labels: int | None
) -> int | None:
    """Appends the nodes, and gives the number of classes."""
    needed = "[batch,4+classes,candidates], [batch,candidates,5+classes] or [batch,candidates,6]"
    if len(shape) != 3:
        raise _misfit(model, config, shape, needed)
    head = _head(model, config, shape, extras, labels)
    if head == "corners":
        if shape[2] != 6 + extras:
            raise _misfit(model, config, shape, f"[batch,candidates,{6 + extras}]")
        return None
    axis, start = 1 if head == "yolov8" else 2, _BEFORE_CLASSES[head]
    if (classes := shape[axis] - start - extras) < 1:
        raise _misfit(model, config, shape, needed)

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
    return classes


def _misfit(model: Onnx, config: Config, shape: tuple[int, ...], needed: str) -> TrtxError:
    return TrtxError(
        f"task {config.settings.task} needs {needed}, and {model.graph.output[0].name} is {show(shape)}",
        "change the task, or leave it out to get the raw outputs",
        place=config.place("task"),
    )
