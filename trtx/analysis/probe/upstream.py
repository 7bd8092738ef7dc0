"""Compares the reference with the user's own model, which finds faults in the netdef and the weights."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from trtx.analysis.difference import difference
from trtx.analysis.probe import archive, candidates
from trtx.analysis.probe.baseline import Baseline, Row, node_named
from trtx.analysis.probe.measures import TOLERANCES
from trtx.analysis.probe.report import Comparison
from trtx.analysis.probe.sources import as_array
from trtx.analysis.probe.ties import ranking_as
from trtx.errors import TrtxError, lack_of_memory, suggest
from trtx.formats import files
from trtx.graph import Graph, Node, dims
from trtx.graph.yolo import YoloDecode
from trtx.weights import trusted


@dataclass(frozen=True)
class TrustedCheckpoint:
    """A checkpoint whose own code the user allows to run."""

    path: Path


@dataclass(frozen=True)
class Deferred:
    """Tensors by layer name that PyTorch is yet to compute, so that it can rank as the reference does."""

    compute: Callable[[], Mapping[str, Any]]


@dataclass
class Upstream:
    name: str
    tensors: dict[str, np.ndarray]
    passed_over: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def collect(against: Any, baseline: Baseline) -> Upstream:
    if isinstance(against, TrustedCheckpoint):
        module = trusted.load_module(against.path)
        with trusted.users_code("running its model", against.path):
            return replace(_run_module(module, baseline), name=str(against.path))
    if isinstance(against, torch.nn.Module):
        return _run_module(against, baseline)
    if isinstance(against, Deferred):
        with torch.no_grad(), ranking_as(baseline):
            against = against.compute()
    if isinstance(against, Mapping):
        return Upstream("your tensors", {name: as_array(value) for name, value in against.items()})
    if isinstance(against, str | os.PathLike):
        return Upstream(os.fspath(against), archive.read(files.locate(os.fspath(against))))
    raise TrtxError(
        f"cannot compare with a {type(against).__name__}",
        "give an nn.Module, tensors by layer name, an .npz or a folder of tensors",
    )


def _called(module: torch.nn.Module, tensors: list[torch.Tensor]) -> object:
    try:
        return module(*tensors)
    except Exception as error:
        if isinstance(error, TrtxError) or lack_of_memory(error):
            raise
        raise TrtxError(
            f"your {type(module).__name__} fails on the network's inputs: {type(error).__name__}: {error}",
            "its `forward` must take just those, in order; wrap one that takes more, as CLIP's does",
        ) from error


def _run_module(module: torch.nn.Module, baseline: Baseline) -> Upstream:
    """Runs it in evaluation mode, and leaves it as it was."""
    graph, inputs = baseline.graph, baseline.inputs
    calls: dict[str, list[np.ndarray | None]] = defaultdict(list)

    def record(name: str, _module: object, _arguments: object, result: object) -> None:
        if name:
            calls[name].append(as_array(result) if isinstance(result, torch.Tensor) else None)

    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    like = next((x for x in module.parameters() if x.is_floating_point()), torch.empty(0))
    modes = {child: child.training for child in module.modules()}
    hooks = [child.register_forward_hook(partial(record, name)) for name, child in module.named_modules()]
    try:
        with (
            torch.no_grad(),
            torch.backends.cudnn.flags(enabled=False),  # cuDNN would use TF32
            ranking_as(baseline),
            candidates.returning_all(module.eval(), graph) as one_to_one,
        ):
            whole = _called(module, [torch.tensor(x).to(like) for x in inputs.values()])
    finally:
        for hook in hooks:
            hook.remove()
        for child, training in modes.items():
            child.training = training
    results = [as_array(x) for x in tree_leaves(whole) if isinstance(x, torch.Tensor)]
    found, first = Upstream(f"your {type(module).__name__}", {}), next(iter(graph.outputs))
    if isinstance(head := graph[first].op, YoloDecode):
        rows = candidates.as_rows(results, head, one_to_one)
        if rows is not None:
            calls[first] = [rows]
        elif len(results) != len(graph.outputs):
            found.notes.append("decoded boxes are not compared: your model returns none in a known layout")
    if len(results) == len(graph.outputs):
        for name, tensor in zip(graph.outputs, results, strict=True):
            calls.setdefault(name, [tensor])
    for name, (result, *later) in calls.items():
        if later or result is None:
            found.passed_over[name] = "called more than once" if later else "the result is not one tensor"
        else:
            found.tensors[name] = result
    return found


def compare_upstream(baseline: Baseline, upstream: Upstream, tolerance: float | None) -> Comparison:
    """Compares each of the user's tensors with its layer, and notes in `upstream` those that it skips."""
    graph, rows, other_shape = baseline.graph, [], set()
    for name, stored in upstream.tensors.items():
        if (node := node_named(graph, name)) is None:
            upstream.passed_over[name] = "no layer has this name"
            continue
        theirs, ours = archive.as_float32(name, stored), baseline.values[node.name]
        if _can_reshape(theirs, ours):
            theirs = theirs.reshape(ours.shape)
        elif isinstance(node.op, YoloDecode):
            upstream.passed_over[name] = f"decoded to another layout than {dims.show(ours.shape)}"
            continue
        elif _shares_weights(node, graph):  # as a Linear that is applied to each map in turn
            upstream.passed_over[name] = "the netdef computes it in parts"
            continue
        else:
            other_shape.add(name)
        limit = (
            TOLERANCES["fp16" if stored.dtype == np.float16 else "fp32"] if tolerance is None else tolerance
        )
        rows.append(baseline.row(name, node, theirs, limit, trusted=True))
        if isinstance(node.op, YoloDecode) and not (apart := rows[-1].difference).problem:
            upstream.notes.append(f"decoded boxes are within {apart.max_abs:.2g} px of {upstream.name}'s")
    confirmed = _ancestors_of_agreeing(rows, baseline)
    for row in rows:
        if row.layer in other_shape and row.node.name in confirmed:  # as a head applied to chosen rows alone
            upstream.passed_over[row.layer] = "it has another shape, but what is computed from it agrees"
    rows = [row for row in rows if row.layer not in upstream.passed_over]
    if not rows:
        names = list(upstream.passed_over)
        raise TrtxError(
            f"no entry can be compared with a layer: {', '.join(names[:8]) or 'there are none'}",
            "name each by its module's path",
            suggest(names[0] if names else "", [*graph.layers, *graph.by_name]),
            place=upstream.name,
        )
    if "input" in upstream.passed_over and "input" in upstream.tensors:
        fed = next(iter(baseline.inputs.values()))
        theirs = archive.as_float32("input", upstream.tensors["input"])
        if difference(fed.squeeze(), theirs.squeeze()).relative > TOLERANCES["fp32"]:
            upstream.notes.append(f"the `input` in {upstream.name} is not this input: use it as the source")
    return Comparison("against", f"the reference against {upstream.name}", sorted(rows, key=baseline.order))


def _can_reshape(theirs: np.ndarray, ours: np.ndarray) -> bool:
    """A dump may lack the batch or keep a pooled 1x1, and tokens may be grouped into windows or not."""
    regrouped = theirs.size == ours.size and theirs.ndim != ours.ndim and theirs.shape[-1:] == ours.shape[-1:]
    return regrouped or theirs.squeeze().shape == ours.squeeze().shape


def _ancestors_of_agreeing(rows: list[Row], baseline: Baseline) -> set[str]:
    """Returns the nodes from which a result that agrees is computed. Indices and zeros agree too easily."""
    agreeing = (row.node for row in rows if not row.failed and row.node.type == "float")
    return baseline.graph.ancestors(node.name for node in agreeing if baseline.values[node.name].any())


def _shares_weights(node: Node, graph: Graph) -> bool:
    own = {parameter.name for parameter in node.op.parameters}
    return any(x is not node and not own.isdisjoint(p.name for p in x.op.parameters) for x in graph.nodes)
