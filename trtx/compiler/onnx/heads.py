"""What a model's outputs mean, and the nodes that give a YOLO export the rows that NMS reads."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from onnx import TensorProto

from trtx import tasks
from trtx.compiler import describing
from trtx.compiler.config import Config
from trtx.compiler.onnx import head_kinds, query_heads, tracing
from trtx.compiler.onnx.head_kinds import KINDS, QUERY_KINDS
from trtx.compiler.onnx.reading import Onnx, declared
from trtx.compiler.onnx.shapes import Profiles
from trtx.errors import TrtxError
from trtx.tasks.base import MisfitError

log = logging.getLogger(__name__)

MAX_STRIDE = 64  # assumed if the metadata gives none
_LAYOUTS = "[batch,4+classes,candidates], [batch,candidates,5+classes] or [batch,candidates,6]"


@dataclass(frozen=True)
class Export:
    """An ONNX model's `TaskInfo`, and what else the build must know of its head."""

    task: str | None = None
    classes: int | None = None
    labels: tuple[str, ...] | None = None
    point_size: int = 0
    size_step: int = 1
    decoded_from: str | None = None  # the FP32 tensor that all of the appended decoding reads
    head: str | None = None  # a detector's, as `onnx_head` names it


def apply(model: Onnx, config: Config, profiles: Profiles) -> Export:
    """Appends the decoding that the config's task needs, and has the task check the outputs."""
    name = config.settings.task
    if name is None:
        if config.settings.onnx_head:
            raise TrtxError("onnx_head needs a task", "add `task: detect`", place=config.place("onnx_head"))
        return Export()
    task, shapes = tasks.named(name), _output_shapes(model, profiles)
    stated, decoded_from, kind = config.read_labels("labels") or _names(model), None, None
    with describing.fitting(config, name, model.graph.output[0].name, shapes[0]):
        with config.blaming("task"):
            head = task.exported_head(shapes, model.metadata_entry)
        if task.reads_candidates and not head.extras and (names := query_heads.outputs_of(model)):
            by_name = dict(zip((output.name for output in model.graph.output), shapes, strict=True))
            own = [by_name[each] for each in names]
            with config.blaming("task"):
                kind = config.settings.onnx_head or query_heads.infer(names, own[1], len(stated or ()))
            size = _only_size(model, kind, profiles)
            classes, decoded_from = query_heads.decode(model, kind, names, own, size)
            head = replace(head, shapes=[(own[0][0], -1, 6)], classes=classes)
        elif task.reads_candidates:
            if len(shapes[0]) != 3:
                raise MisfitError(_LAYOUTS)
            size = profiles[0][model.inputs[0].name].opt[2:]
            with config.blaming("task"):
                kind = config.settings.onnx_head or head_kinds.infer(
                    model, shapes[0], size, head.extras, len(stated or ())
                )
            classes, decoded_from = _decode(model, kind, shapes[0], head.extras, profiles)
            head = replace(head, shapes=[(shapes[0][0], -1, 6 + head.extras), *shapes[1:]], classes=classes)
        task.check(replace(head, input=profiles[0][model.inputs[0].name].opt))
    labels = describing.choose_labels(config, task, head, stated)
    step = 1 if task.reads_logits else _step(model, profiles)
    return Export(
        name, describing.class_count(task, head, labels), labels, head.point_size, step, decoded_from, kind
    )


def with_defaults(config: Config, export: Export) -> Config:
    """Returns the config with the head's own pre- and post-processing, wherever the user has set none."""
    changes = {}
    for key, values in KINDS[export.head].defaults.items() if export.head else ():
        given = getattr(config.settings, key)
        unset = {name: value for name, value in values.items() if name not in given.model_fields_set}
        changes[key] = given.model_copy(update=unset)
    return replace(config, settings=config.settings.model_copy(update=changes))


def announce(config: Config, export: Export) -> None:
    """Logs how a detector's output is read, as a last line of the build's summary."""
    if export.head:
        source = "as given" if config.settings.onnx_head else "assumed; change it with --set onnx_head=NAME"
        log.info("  head:       %s: %s (%s)", export.head, KINDS[export.head].columns, source)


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


def _decode(
    model: Onnx, kind: str, shape: tuple[int, ...], extras: int, profiles: Profiles
) -> tuple[int | None, str | None]:
    """Appends the nodes, and returns the number of classes and the tensor that they start from."""
    start, size = KINDS[kind].first_class, profiles[0][model.inputs[0].name].opt[2:]
    if kind in QUERY_KINDS:
        raise MisfitError(f"outputs named as docs/onnx.md lists them, for the head {kind}")
    if start is None and shape[2] != 6 + extras:
        raise MisfitError(f"[batch,candidates,{6 + extras}]")
    if kind == "corners":
        return None, None
    if extras and kind not in ("yolov5", "yolov8"):
        raise MisfitError(f"masks, keypoints or an angle, which the head {kind} lacks")
    # Some exporters transpose YOLOv8's output, which the count of cells shows.
    transposed = shape[1] > shape[2] and head_kinds.strides_of(shape[1], size)
    axis = 1 if kind == "yolov8" and (not transposed or head_kinds.strides_of(shape[2], size)) else 2
    classes = None if start is None else shape[axis] - start - extras
    if classes is not None and classes < 1:
        raise MisfitError(_LAYOUTS)

    add = partial(model.add, "decode")

    def columns(first: int, count: int) -> str:
        return add("Slice", raw, [first], [first + count], [axis])

    raw = add("Cast", model.graph.output[0].name, to=TensorProto.FLOAT)
    centre, sides = columns(0, 2), columns(2, 2)
    if kind == "yolox":
        cells, strides = _grid(model, shape[1], _only_size(model, kind, profiles))
        centre, sides = add("Mul", add("Add", centre, cells), strides), add("Mul", add("Exp", sides), strides)
    elif kind in ("rtdetr", "rtdetr-topk"):
        pixels = np.array([[_only_size(model, kind, profiles)[::-1]]], np.float32)
        centre, sides = add("Mul", centre, pixels), add("Mul", sides, pixels)
    half = add("Mul", sides, np.full((1, 1, 1), 0.5, np.float32))
    parts = [add("Sub", centre, half), add("Add", centre, half)]
    if start is None or classes is None:
        parts.append(columns(4, 2))
    else:
        best = add("TopK", columns(start, classes), [1], axis=axis, results=2)
        parts.append(add("Mul", best, columns(4, 1)) if start == 5 else best)
        parts.append(add("Cast", f"{best}#1", to=TensorProto.FLOAT))
        if extras:
            parts.append(columns(start + classes, extras))
    rows = add("Concat", *parts, axis=axis)
    model.replace_output(model.graph.output[0], add("Transpose", rows, perm=(0, 2, 1)) if axis == 1 else rows)
    return classes, raw


def _only_size(model: Onnx, kind: str, profiles: Profiles) -> tuple[int, ...]:
    ranges = [profile[model.inputs[0].name] for profile in profiles]
    size, *others = {end[2:] for each in ranges for end in (each.min, each.max)}
    if len(size) != 2:
        raise MisfitError(f"an image as the first input, to decode {kind}")
    if others:
        raise TrtxError(
            f"the head {kind} is decoded for one height and width",
            "give one size, such as --size 640",
            place=model.path,
        )
    return size


def _grid(model: Onnx, rows: int, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's cell as [1, rows, (x, y)], and its stride as [1, rows, 1]."""
    strides = head_kinds.strides_of(rows, size)
    if strides is None:
        raise TrtxError(
            f"yolox has a row a cell, and {rows:,} rows are not the cells of {size[0]}x{size[1]}",
            "leave onnx_head out, and trtx will work it out or ask",
            place=model.path,
        )
    cells = [
        (x, y, stride)
        for stride in strides
        for y, x in np.ndindex(*(math.ceil(side / stride) for side in size))
    ]
    table = np.array([cells], np.float32)
    return table[..., :2], table[..., 2:]
