"""Reads the raw maps that a head of the user's gives in training, so that trtx's decoder can take them."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from trtx.errors import Place, TrtxError
from trtx.importer import trees
from trtx.importer.checkpoint.heads import is_detector
from trtx.importer.writer import expression_text
from trtx.netdef.syntax import Expression, Line

_EXTRAS = ("nm", "kpt_shape", "ne")  # the attributes of heads that give masks, keypoints or angles


def raw_outputs(head: Any, result: Any) -> Any:
    """Return a head's training result as `yolo_layer` takes it: box and then class maps, or whole maps."""
    if isinstance(result, torch.Tensor) and not is_detector(vars(head)):
        return result
    if is_detector(vars(head)) and not any(hasattr(head, name) for name in _EXTRAS):
        if isinstance(result, dict) and {"boxes", "scores", "feats"} <= result.keys():  # Ultralytics 8.4's
            sides = [x.shape[2:] for x in result["feats"]]
            levels = (result[key].split([h * w for h, w in sides], 2) for key in ("boxes", "scores"))
            return [x.unflatten(2, hw) for parts in levels for x, hw in zip(parts, sides, strict=True)]
        maps = result if isinstance(result, list | tuple) else []
        ranks = {getattr(x, "ndim", 0) for x in maps}
        if ranks == {4} and hasattr(head, "reg_max"):
            halves = [x.split([4 * head.reg_max, head.nc], 1) for x in maps]
            return [half[side] for side in (0, 1) for half in halves]
        if ranks == {5} and hasattr(head, "anchors"):  # YOLOv5's: batch, anchor, row, column, value
            return [x.permute(0, 1, 4, 2, 3).flatten(1, 2) for x in maps]
    raise TrtxError("in training it gives neither one tensor nor the maps of a YOLO detection head")


def with_decoder(head: Any, lines: Sequence[Line], place: Place) -> tuple[tuple[Line, ...], dict[str, Any]]:
    """Return the traced lines, which end in the raw maps, with the decoder's added, and its new weights."""
    *before, last = lines
    if isinstance(last.value.tree, ast.List):
        maps = [*map(expression_text, last.value.tree.elts)]
    else:
        before, maps = [*before, Line(last.key, ("level",), last.value)], ["level"]
    if not hasattr(head, "reg_max"):
        texts = {
            "anchors": f"Param(shape={list(head.anchors.shape)})",
            "decoded": f"yolo_layer([{', '.join(maps)}], anchors, classes={head.nc})",
        }
        return (*before, *_lines(texts, place)), {}
    groups = f"[{', '.join(maps[: len(maps) // 2])}], [{', '.join(maps[len(maps) // 2 :])}]"
    if head.reg_max == 1:
        texts = {"decoded": f"yolo_layer({groups}, head=distances, classes={head.nc})"}
        return (*before, *_lines(texts, place)), {}
    texts = {
        "dfl_bins": f"Param(shape=[{head.reg_max}])",
        "decoded": f"yolo_layer({groups}, dfl_bins, classes={head.nc})",
    }
    return (*before, *_lines(texts, place)), {"dfl_bins": np.arange(head.reg_max, dtype=np.float32)}


def _lines(texts: dict[str, str], place: Place) -> list[Line]:
    return [Line(key, (), Expression(trees.parse(text), place)) for key, text in texts.items()]
