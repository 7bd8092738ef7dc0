"""Runs decoding and NMS alone, on head tensors that were saved by trtx or by anything else."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trtx.analysis.probe import archive, engines
from trtx.analysis.probe.baseline import node_named
from trtx.analysis.probe.sources import Feed
from trtx.compiler.backend import Backend
from trtx.compiler.optimising import optimise
from trtx.errors import TrtxError
from trtx.graph import Graph, Node, dims, ops
from trtx.graph.yolo import YoloDecode
from trtx.tasks import postprocess
from trtx.tasks.image.placement import unmoved
from trtx.tasks.results import Detections


def detect(fed: Feed, backend: Backend, path: Path) -> list[Detections]:
    """Detects from the head's saved maps, or else its saved candidates. The source gives only the size."""
    graph, first = fed.model.graph, next(iter(fed.inputs.values()))
    head = graph.by_name[next(iter(graph.outputs.values()))]
    if not isinstance(head.op, YoloDecode):
        raise TrtxError(
            f"{fed.model.config.name} has no head to decode", "its first output must be a yolo_layer"
        )
    saved = {
        node.name: archive.as_float32(name, array)
        for name, array in archive.read(path).items()
        if (node := node_named(graph, name))
    }

    symbols = dims.solve(graph.inputs[0].shape, first.shape)

    def checked(name: str) -> np.ndarray:
        shape = dims.evaluate(graph.by_name[name].shape, symbols)
        if name not in saved or saved[name].shape != shape:
            found = dims.show(saved[name].shape) if name in saved else "missing"
            raise TrtxError(
                f"{name} must be {dims.show(shape)}, and is {found}",
                f"save {', '.join(head.inputs)}, or only {head.name}, for this source and size",
                place=path,
            )
        return saved[name]

    if head.name in saved and not saved.keys() >= set(head.inputs):
        candidates = checked(head.name)
    else:
        candidates = _decoded(fed, backend, head, {name: checked(name) for name in head.inputs})
    placement = fed.placement or unmoved((first.shape[-2], first.shape[-1]))
    settings = fed.model.config.settings.postprocess
    return [postprocess.detect(rows, fed.model, placement, settings) for rows in candidates]


def _decoded(fed: Feed, backend: Backend, head: Node, maps: dict[str, np.ndarray]) -> np.ndarray:
    """Decodes with an engine of the head alone, so that TensorRT's plugin or layers do the work."""
    whole = fed.model.graph
    inputs = (
        replace(whole.by_name[name], op=ops.Input(whole.by_name[name].shape), inputs=()) for name in maps
    )
    graph = Graph((*inputs, head), {head.name: head.name}, values=whole.values)
    alone = engines.with_settings(replace(fed.model, graph=graph), precision="fp32")
    return engines.run(engines.build(alone, optimise(alone, backend), backend), backend, maps)[head.name]
