"""Decodes the exports of detection transformers that give their boxes and scores as separate outputs."""

from functools import partial

import numpy as np
from onnx import TensorProto, helper

from trtx.compiler.onnx.head_kinds import QUERY_KINDS, RESULTS, question
from trtx.compiler.onnx.reading import Onnx, declared
from trtx.tasks.base import MisfitError

_BOXES = ("pred_boxes", "dets", "boxes")
_LOGITS = ("logits", "pred_logits", "labels")
_RESULTS = ("boxes", "scores", "labels")
_SIZES = "orig_target_sizes"
_MASK = "pixel_mask"


def fill_inputs(model: Onnx) -> None:
    """Replaces the inputs that an export takes beside its images with ones.

    The mask then hides no pixel, and the sizes leave the boxes as shares of the image.
    """
    add, images = partial(model.add, "inputs"), model.inputs[0].name if model.inputs else ""
    for value in [x for x in model.inputs[1:] if x.name in (_SIZES, _MASK)]:
        count, shape = len(model.graph.node), add("Shape", images)
        rest = [size if isinstance(size, int) else 2 for size in declared(value)[1:]]
        one = np.ones(1, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        add("Expand", one, add("Concat", add("Slice", shape, [0], [1]), rest, axis=0))
        model.graph.node[-1].output[0] = value.name
        nodes = [*model.graph.node[count:], *model.graph.node[:count]]
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        model.inputs.remove(value)
        model.graph.input.remove(value)
        model.filled.add(value.name)


def outputs_of(model: Onnx) -> tuple[str, ...] | None:
    """Returns the names of the boxes and of the logits, or of the boxes, scores and classes."""
    names = {output.name: len(declared(output)) for output in model.graph.output}
    if _SIZES in model.filled and names.keys() >= set(_RESULTS):
        return _RESULTS
    boxes, logits = (next((name for name in each if name in names), None) for each in (_BOXES, _LOGITS))
    return (boxes, logits) if boxes and logits and names[logits] in (0, 3) else None


def infer(names: tuple[str, ...], shape: tuple[int, ...], labels: int) -> str:
    """Returns the only head that fits, or else asks. `shape` is the logits', and `labels` may be 0."""
    if names == _RESULTS:
        return RESULTS
    if names == ("dets", "labels"):
        return "rfdetr"
    if labels and shape[-1] == labels + 1:
        return "detr"
    raise question(shape, ["rtdetr-logits", "rfdetr", *["detr"] * (shape[-1] != labels)])


def decode(
    model: Onnx, kind: str, names: tuple[str, ...], shapes: list[tuple[int, ...]], size: tuple[int, ...]
) -> tuple[int | None, str]:
    """Makes rows of x1, y1, x2, y2, score and class the first output, in the place of these.

    Returns the number of classes, and the tensor that the decoding starts from.
    """
    if kind not in QUERY_KINDS or (kind == RESULTS) != (names == _RESULTS):
        raise MisfitError(f"other outputs than {', '.join(names)}, for the head {kind}")
    if kind != RESULTS and ({len(shape) for shape in shapes} != {3} or -1 in shapes[1][1:]):
        raise MisfitError("boxes of [batch,queries,4] and logits of [batch,queries,classes], in fixed sizes")
    add = partial(model.add, "decode")

    def columns(x: str, start: int, stop: int) -> str:
        return add("Slice", x, [start], [stop], [2])

    def column(x: str) -> str:
        return add("Reshape", add("Cast", x, to=TensorProto.FLOAT), [0, -1, 1])

    classes, pixels = None, np.array([[size[::-1] * 2]], np.float32)
    boxes = add("Cast", names[0], to=TensorProto.FLOAT)
    if kind == RESULTS:
        raw = add("Concat", boxes, column(names[1]), column(names[2]), axis=2)
        parts = [add("Mul", columns(raw, 0, 4), pixels), columns(raw, 4, 6)]
    else:
        _, queries, classes = shapes[1]
        raw = add("Concat", boxes, add("Cast", names[1], to=TensorProto.FLOAT), axis=2)
        centre, half = columns(raw, 0, 2), add("Mul", columns(raw, 2, 4), np.full((1, 1, 1), 0.5, np.float32))
        corners = add(
            "Mul", add("Concat", add("Sub", centre, half), add("Add", centre, half), axis=2), pixels
        )
        logits = columns(raw, 4, 4 + classes)
        if kind == "detr":  # the last class means no object
            classes -= 1
            best = add("TopK", columns(add("Softmax", logits, axis=2), 0, classes), [1], axis=2, results=2)
            parts = [corners, best, column(f"{best}#1")]
        else:  # the best pairs of a query and a class
            best = add("TopK", add("Reshape", logits, [0, -1]), [queries], axis=1, results=2)
            query = add("Div", f"{best}#1", [classes])
            rows = add("Tile", add("Reshape", query, [0, -1, 1]), [1, 1, 4])
            label = add("Sub", f"{best}#1", add("Mul", query, [classes]))
            parts = [
                add("GatherElements", corners, rows, axis=1),
                column(add("Sigmoid", best)),
                column(label),
            ]

    rows = add("Concat", *parts, axis=2)
    outputs = {output.name: output for output in model.graph.output}
    kept = [outputs[names[0]], *(output for name, output in outputs.items() if name not in names)]
    del model.graph.output[:]
    model.graph.output.extend(kept)
    model.replace_output(model.graph.output[0], rows)
    return classes, raw
