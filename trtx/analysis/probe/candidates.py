"""Reads the decoded boxes that a YOLO's own code returns, as the rows that a yolo_layer gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from trtx.graph import Graph
from trtx.graph.yolo import YoloDecode


@contextmanager
def returning_all(module: torch.nn.Module, graph: Graph) -> Iterator[bool]:
    """Has an NMS-free Ultralytics model decode the head that the graph uses, and keep every candidate.

    It yields whether that is the one-to-one head.
    """
    heads = {head: dict(vars(head)) for head in module.modules() if hasattr(head, "one2one_cv2")}
    chosen = any("one2one" in name for name in graph.pruned().parameters)
    try:
        for head in heads:
            head.end2end = chosen or head.cv2 is None  # type: ignore[assignment]  # fusing removes cv2
            vars(head)["postprocess"] = lambda rows, *_: rows
        yield any(head.end2end for head in heads)
    finally:
        for head, attributes in heads.items():
            vars(head).clear()
            vars(head).update(attributes)


def as_rows(results: Sequence[np.ndarray], head: YoloDecode, one_to_one: bool) -> np.ndarray | None:
    """Converts the first result that has each candidate's box, any objectness, every score and the extras."""
    sizes = [2, 2, head.coupled, head.classes]
    axis = 2 if head.coupled or one_to_one else 1
    found = next((x for x in results if x.ndim == 3 and x.shape[axis] == sum(sizes) + head.extras), None)
    if found is None:
        return None
    first, second, objectness, scores, extras = np.split(found.swapaxes(axis, 2), np.cumsum(sizes), 2)
    corners = [first, second] if one_to_one and not head.angle else [first - second / 2, first + second / 2]
    best = scores.max(2, keepdims=True) * (objectness if head.coupled else 1)
    return np.dstack([*corners, best, scores.argmax(2), extras]).astype(found.dtype)
