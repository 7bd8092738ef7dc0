"""Measures how much error each part of a network adds in INT8, and which parts to keep in FP16."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from trtx import reference
from trtx.analysis.difference import difference
from trtx.analysis.probe.report import aligned, to_paste
from trtx.compiler import passes
from trtx.compiler.backend import Backend
from trtx.compiler.calibration import Calibration, tensors
from trtx.compiler.model import Model
from trtx.compiler.optimising import Options, run_passes
from trtx.errors import TrtxError
from trtx.graph import Graph, Node, ops
from trtx.graph.yolo import YoloDecode

log = logging.getLogger(__name__)

TOLERANCE = 0.1


@dataclass(frozen=True)
class Part:
    layer: str
    error: float  # of the outputs, with this part alone in INT8
    exempt: bool  # whether the advice is to keep it in FP16


@dataclass(frozen=True)
class Sensitivity:
    images: int
    tolerance: float
    error: float  # with the config's own exemptions
    layers: Sequence[Part]  # the worst first
    keep_fp16: Sequence[str]  # the config's exemptions, and those that are advised
    error_after: float

    def __str__(self) -> str:
        table = [["layer", "error", ""]]
        table += [[part.layer, f"{part.error:.4f}", "exempt" if part.exempt else ""] for part in self.layers]
        title = f"the outputs' error on {self.images} images, with one layer at a time in INT8:"
        verdict = [
            f"with all of them in INT8 it is {self.error:.4f}, and the tolerance is {self.tolerance:g}"
        ]
        if any(part.exempt for part in self.layers):
            verdict += to_paste(f"brings it to {self.error_after:.4f}", "keep_fp16", self.keep_fp16)
        else:
            verdict.append("nothing more needs exempting")
        return "\n  ".join([title, *aligned(table)]) + "\n\n" + "\n  ".join(verdict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def int8_options(model: Model) -> Options:
    """Returns the options of the model's INT8 simulation, which still lack their scales."""
    return Options.of(model, Backend(), "int8")


def measure(
    model: Model,
    calibration: Calibration,
    images: Sequence[Path],
    by: Literal["block", "convolution"] = "block",
    tolerance: float = TOLERANCE,
) -> Sensitivity:
    """Exempts the worst parts, one more at a time, until the simulated error is within the tolerance."""
    scales = calibration.by_method(model.config.settings.calibration_method)
    options = replace(int8_options(model), scales=scales)
    graph, inputs = model.graph, list(tensors(model, images, "reading"))
    convolutions = [node for node in graph.nodes if isinstance(node.op, ops.Conv)]
    typed = passes.to_int8(passes.to_half(graph, options.keep_fp32), options.keep_fp16)
    chosen = {node.name for node in typed.nodes if node.dtype == "int8"}
    parts = defaultdict(set)
    for node in convolutions:
        if node.name in chosen:
            parts[node.block if by == "block" else node.name].add(node.name)

    # Every simulation ranks as FP32 does, or a DETR's rows would differ by their order alone.
    indices = {top: node.name for top, node in graph.pruned().ranking_indices.items()}
    rankings = [reference.run(replace(graph, outputs=indices), each) for each in inputs]

    def outputs(**changes: Any) -> dict[str, np.ndarray]:
        simulated = run_passes(graph, replace(options, **changes))
        results = [
            reference.run(simulated, x, rankings=order) for x, order in zip(inputs, rankings, strict=True)
        ]
        joined = {name: np.concatenate([each[name] for each in results]) for name in graph.outputs}
        if not all(np.isfinite(values).all() for values in joined.values()):
            raise TrtxError(
                "the outputs are not finite in FP16", "`trtx probe --precision fp16` finds the cause"
            )
        return joined

    expected = outputs(precision="fp16")

    def error(int8: Collection[str]) -> float:
        kept = tuple(node.name for node in convolutions if node.name not in int8)
        return _error(graph, outputs(keep_fp16=kept), expected) if int8 else 0.0

    quiet = None if log.isEnabledFor(logging.INFO) else True
    alone = {name: error(parts[name]) for name in tqdm(parts, "sensitivity", leave=False, disable=quiet)}
    ranked = sorted(alone, key=lambda name: -alone[name])
    before = after = error(chosen)
    for name in ranked:
        if after > tolerance:
            chosen = chosen - parts[name]
            after = error(chosen)
    rows = [Part(name, alone[name], chosen.isdisjoint(parts[name])) for name in ranked]
    return Sensitivity(len(inputs), tolerance, before, rows, _setting(graph, convolutions, chosen), after)


def _setting(graph: Graph, convolutions: Sequence[Node], int8: Collection[str]) -> list[str]:
    """Lists the convolutions that are not in `int8`, by their block's name wherever that means the same."""

    def shortest(node: Node) -> str:
        inside = graph.within([node.block]) if node.block in graph.layers else []
        return node.block if node in inside and not any(each.name in int8 for each in inside) else node.name

    return list(dict.fromkeys(shortest(node) for node in convolutions if node.name not in int8))


def _error(graph: Graph, actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """Returns the relative RMS error of the worst output."""
    return max(
        _detection_error(actual[name], expected[name])
        if isinstance(graph.by_name[node].op, YoloDecode)
        else difference(actual[name], expected[name], "rms").relative
        for name, node in graph.outputs.items()
    )


def _detection_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Counts each box's error in units of its size and by its score, since nearly all are background."""
    scores = expected[..., 4:5].astype(np.float64)
    sides = np.tile(np.maximum(expected[..., 2:4] - expected[..., :2], 1), 2)
    corner_errors = (actual[..., :4] - expected[..., :4]) / sides * scores
    weighted = np.concatenate([corner_errors, actual[..., 4:5]], -1)
    return difference(weighted, np.concatenate([np.zeros_like(corner_errors), scores], -1), "rms").relative
