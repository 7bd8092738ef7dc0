"""Finds and computes the nodes that depend on no input, which a token kernel holds among its weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from trtx.graph import Graph, ops


def find(graph: Graph) -> set[str]:
    """Returns the nodes whose values and sizes are known at build time."""
    found = set[str]()
    for node in graph.nodes:
        is_fixed = all(isinstance(size, int) for size in node.shape)
        if is_fixed and not isinstance(node.op, ops.Input) and found.issuperset(node.inputs):
            found.add(node.name)
    return found


def values(graph: Graph, names: Iterable[str]) -> dict[str, np.ndarray]:
    nodes = [graph.by_name[name] for name in names]
    found = {x.name: graph.values[x.op.value.name] for x in nodes if isinstance(x.op, ops.Constant)}
    if computed := {node.name: node.name for node in nodes if node.name not in found}:
        from trtx import reference  # PyTorch takes seconds to import

        needed = graph.ancestors(computed)
        part = replace(graph, nodes=tuple(x for x in graph.nodes if x.name in needed), outputs=computed)
        found |= reference.run(part, {})
    return found
