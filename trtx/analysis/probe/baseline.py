"""Holds every layer's result in the FP32 reference, which is one side of each comparison."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trtx import reference
from trtx.analysis.difference import FP32_NOISE, Difference, Norm, difference
from trtx.analysis.probe.measures import TOLERANCES, choice_difference, decoded_difference, mask_difference
from trtx.graph import Graph, Node, ops
from trtx.graph.yolo import YoloDecode

# How many times as far as simulated rounding an FP32 result may be, and the most that this can excuse.
_ROUNDING_MARGIN, _ROUNDING_LIMIT = 8, 0.01


def node_named(graph: Graph, name: str) -> Node | None:
    """Finds a node. A module's path wins over a layer's name: in `bn: relu(BN())` it is the batch norm."""
    if name in graph.by_name and name not in graph.layers:
        return graph.by_name[name]
    return graph[name] if name in graph.layers or name in graph.outputs else None


def is_computed(node: Node) -> bool:
    return not isinstance(node.op, ops.Input | ops.Constant)


@dataclass(frozen=True)
class Row:
    """Holds one layer's result in one comparison."""

    layer: str
    node: Node
    difference: Difference
    tolerance: float

    @property
    def failed(self) -> bool:
        return bool(self.difference.problem) or not self.difference.relative <= self.tolerance


class Baseline:
    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, np.ndarray],
        strict: bool = False,
        rankings: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Unless it is `strict`, FP32's tolerance widens for a layer that magnifies rounding."""
        self.strict = strict
        self.graph = graph
        self.inputs = inputs
        results = reference.results(graph, inputs, rankings=rankings)
        self.values = {node.name: value.numpy() for node, value in results}
        self.rankings = {top: self.values[node.name] for top, node in graph.ranking_indices.items()}
        self._positions = {node.name: index for index, node in enumerate(graph.nodes)}

    def following(self, values: Mapping[str, np.ndarray]) -> Baseline:
        """Returns the baseline that ranks as these results do. Their rows still judge the indices."""
        theirs = {
            top: values[node.name]
            for top, node in self.graph.ranking_indices.items()
            if node.name in values and not self._difference(node, values[node.name], False, "max").problem
        }
        if all(np.array_equal(indices, self.rankings[top]) for top, indices in theirs.items()):
            return self
        return Baseline(self.graph, self.inputs, self.strict, theirs)

    def row(
        self,
        layer: str,
        node: Node,
        actual: np.ndarray,
        tolerance: float,
        *,
        trusted: bool = False,
        norm: Norm = "max",
    ) -> Row:
        """Compares a tensor with the node's reference result. With `trusted`, `actual` is the right one."""
        apart = self._difference(node, actual, trusted, norm)
        if not self.strict and tolerance == TOLERANCES["fp32"] < apart.relative <= _ROUNDING_LIMIT:
            rounding = self._difference(node, self._rounded[node.name], trusted, norm).relative
            tolerance = max(tolerance, min(float(f"{_ROUNDING_MARGIN * rounding:.1e}"), _ROUNDING_LIMIT))
        return Row(layer, node, apart, tolerance)

    @cached_property
    def _rounded(self) -> dict[str, np.ndarray]:
        """Every result again, with errors like those of summing in another order."""
        results = reference.results(self.graph, self.inputs, FP32_NOISE, self.rankings)
        return {node.name: x.numpy() for node, x in results}

    def _difference(self, node: Node, actual: np.ndarray, trusted: bool, norm: Norm) -> Difference:
        ours, read = self.values[node.name], [self.values[name] for name in node.inputs]
        top = self.graph.by_name[node.inputs[0]] if node.op == ops.Item(1) else self.graph.argmax_behind(node)
        if node.type == "bool":
            return mask_difference(actual, ours)
        if isinstance(node.op, YoloDecode):
            return decoded_difference(actual, ours, node.op, read, norm)
        if top and isinstance(top.op, ops.TopK) and actual.shape == ours.shape:
            scores, axis = self.values[top.inputs[0]], top.op.axis
            if top.name in self.rankings:  # which may be another run's, and not the best
                ours = np.argsort(-scores if top.op.largest else scores, axis).take(range(top.op.k), axis)
            return choice_difference(actual, ours, scores, axis, norm)
        return difference(ours, actual) if trusted else difference(actual, ours, norm)

    def order(self, row: Row) -> tuple[int, bool, int]:
        """Sorts rows as they are computed. Of several names for one result, the innermost comes first."""
        return self._positions[row.node.name], row.layer != row.node.name, -row.layer.count(".")

    def boundaries(self) -> dict[str, Node]:
        """Returns the results that leave each top-level layer, under that layer's name where it has them."""
        graph = self.graph
        leaving = set(graph.outputs.values()) | {
            name for node in graph.nodes for name in node.inputs if graph.by_name[name].block != node.block
        }
        return {
            node.block if node_named(graph, node.block) is node else node.name: node
            for node in graph.nodes
            if node.name in leaving and not isinstance(node.op, ops.Constant)
        }
