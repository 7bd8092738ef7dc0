"""As much of `layout: end2end` as TensorRT's own layers can do: one size of frame, and no NMS."""

import numpy as np
from PIL import Image

from trtx import tasks
from trtx.compiler.model import Model
from trtx.compiler.passes.rewrite import Steps
from trtx.errors import TrtxError
from trtx.graph import Node, dims, ops
from trtx.nvidia.plugins.end2end import LetterboxCall, NmsCall
from trtx.tasks.image.placement import Placement, place
from trtx.tasks.image.preprocess import PILLOW_FILTERS, statistics

_GREY = (0.114, 0.587, 0.299)  # OpenCV's weights of blue, green and red


def check(model: Model, version: object) -> None:
    """Refuses what only the plugin can do."""
    settings, task = model.config.settings, tasks.named(model.task)
    remedy = "use TensorRT itself, or leave out `layout`"
    if task.outputs > 1:
        raise TrtxError(f"{version} has no plugins, and masks in layout end2end need one", remedy)
    if task.finds_objects and settings.postprocess.iou < 1:
        raise TrtxError(
            f"{version} has no plugins, and the NMS of layout end2end is one",
            "build a head that needs no NMS, such as yolo26n-nms-free, whose postprocess.iou is 1",
            f"or {remedy}",
        )
    if len(set(settings.end2end.frames)) > 1:
        raise TrtxError(
            f"{version} has no plugins, and a letterbox for frames of several sizes is one",
            "give one size, as in --frames 1080x1920",
            f"or {remedy}",
        )


def _placement(op: LetterboxCall, frames: Node) -> Placement:
    height, width = (dims.fixed(side, "a frame's size") for side in frames.shape[1:3])
    return place((height, width), op.network[1:], op.preprocess)


def letterbox(steps: Steps, frames: Node, op: LetterboxCall) -> None:
    """Writes the layers that give the network's input, under its name. They do not round to bytes."""
    settings, placement, channels = op.preprocess, _placement(op, frames), op.network[0]
    x = steps.add(ops.Shuffle(first=(0, 3, 1, 2)), frames)
    if settings.interpolation == "linear":
        for axis in (0, 1):
            x = steps.part(x, 2 + axis, int(placement.origin[axis]), int(placement.window[axis]))
        x = steps.add(ops.Resize(placement.size, "bilinear"), x)
    else:
        down, across = (_pillow_weights(placement, axis, settings.interpolation) for axis in (0, 1))
        x = _clipped(steps, steps.add(ops.MatMul(transpose=True), x, steps.constant(across)), 0, 255)
        x = _clipped(steps, steps.add(ops.MatMul(), steps.constant(down), x), 0, 255)
    if channels == 1:
        weighted = steps.binary("mul", x, np.reshape(_GREY, (3, 1, 1)))
        x = steps.add(ops.Reduce("sum", (1,), keep=True), weighted)
    elif settings.order == "rgb":
        x = steps.add(ops.Concat(1), *(steps.part(x, 1, channel, 1) for channel in (2, 1, 0)))
    if placement.size != placement.network:  # the layer pads with zeros
        below, right = np.subtract(placement.network, placement.size) - placement.corner
        padding = ops.Pad(placement.corner, (int(below), int(right)))
        x = steps.binary("add", steps.add(padding, steps.binary("sub", x, settings.pad)), settings.pad)
    mean, deviation = statistics(settings, channels)
    x = steps.binary("sub", steps.binary("div", x, settings.divide), mean)
    steps.rewrite.add(steps.node.name, ops.Elementwise("div"), x, steps.constant(deviation[None]), like=x)


def _pillow_weights(placement: Placement, axis: int, interpolation: str) -> np.ndarray:
    """Returns [1, 1, resized, source]: what Pillow makes of each row of an identity matrix."""
    source, start = placement.frame[axis], placement.origin[axis]
    box = (0, start, source, min(start + placement.window[axis], source))
    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    resized = identity.resize((source, placement.size[axis]), PILLOW_FILTERS[interpolation], box)
    return np.asarray(resized)[None, None]


def _clipped(steps: Steps, x: Node, low: np.ndarray | float, high: np.ndarray | float) -> Node:
    return steps.binary("min", steps.binary("max", x, low), high)


def best_objects(
    steps: Steps, op: NmsCall, frames: Node, candidates: Node, conf: Node, class_filter: Node
) -> list[Node]:
    """Returns the results of `op` where no box suppresses another."""
    add, batch = steps.add, candidates.shape[0]
    count, columns = (dims.fixed(size, "the candidates' shape") for size in candidates.shape[1:])
    count = min(count, op.max_objects)

    def reshaped(x: Node, *sizes: dims.Dim) -> Node:
        return add(ops.Shuffle(reshape=(batch, *sizes)), x)

    def number(value: float) -> Node:
        return steps.constant(np.full((1, 1, 1), value))

    scores, classes = (steps.part(candidates, 2, column, 1) for column in (4, 5))
    table = add(ops.Cast("float"), reshaped(class_filter, class_filter.shape[1], 1))
    wanted = add(ops.Compare("ne"), add(ops.Gather(1), table, add(ops.Cast("int32"), classes)), number(0))
    passes = add(ops.Logical("and"), wanted, add(ops.Compare("gt"), scores, reshaped(conf, 1, 1)))
    best = add(ops.TopK(count, 1), add(ops.Where(), passes, scores, number(-1)))
    used = add(ops.Compare("gt"), best, number(-1))
    rows = _to_frame(steps, op, frames, add(ops.Gather(1), candidates, add(ops.Item(1), best)))
    rows = add(ops.Where(), used, rows, number(0))
    found = [
        add(ops.Cast("int32"), add(ops.Reduce("sum", (1,)), add(ops.Cast("float"), used))),
        steps.part(rows, 2, 0, 4),
        reshaped(steps.part(rows, 2, 4, 1), count),
        add(ops.Cast("int32"), reshaped(steps.part(rows, 2, 5, 1), count)),
    ]
    if columns > 6:
        each = ((columns - 6) // op.point_size, op.point_size) if op.point_size else ()
        found.append(reshaped(steps.part(rows, 2, 6, columns - 6), count, *each))
    return found


def _to_frame(steps: Steps, op: NmsCall, frames: Node, rows: Node) -> Node:
    """Does what `nms.to_frame` does, with an offset, a gain and limits for each column."""
    placement, columns = _placement(op.letterbox, frames), dims.fixed(rows.shape[2], "a row's length")
    far = float(np.finfo(np.float32).max)
    table = np.tile([[0], [1], [-far], [far]], columns)
    for column, axis in enumerate((1, 0)):
        points = range(6 + column, columns, op.point_size) if op.point_size else ()
        limits = (-far, far) if op.rotated else (0, placement.frame[axis])
        table.T[[column, column + 2, *points]] = (placement.offset[axis], placement.gain[axis], *limits)
    offset, gain, low, high = table
    return _clipped(steps, steps.binary("div", steps.binary("sub", rows, offset), gain), low, high)
