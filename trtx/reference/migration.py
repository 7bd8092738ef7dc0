"""Rewrites the ops that only format 1 of the CPU engine has, in today's primitives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtx.graph import Node, Op, Parameter, make_node, ops

RETIRED = ("ArgMax", "Largest", "Sign", "Threshold", "TopRows")


@dataclass
class Migration:
    """Adds the nodes that stand for one retired op, in its precision, and their constants."""

    like: Node  # has the op's name, precision, block and origin
    nodes: dict[str, Node]
    values: dict[str, np.ndarray]

    def replacement(self, kind: str, settings: Mapping[str, Any], *inputs: Node) -> tuple[Op, list[Node]]:
        """Returns the op that takes the retired one's name, and that op's inputs."""
        x = inputs[0]
        match kind:
            case "ArgMax":
                return ops.Cast("float"), [self._top_indices(x, 1, settings["axis"])]
            case "Largest":
                return ops.TopK(settings["count"], 1), [x]
            case "TopRows":
                return ops.Gather(1), [x, self._top_indices(inputs[1], settings["count"], 1)]
            case "Threshold":
                above = self._add(ops.Compare("gt"), x, self._number(settings["limit"], x))
                return ops.Where(), [above, x, self._number(0, x)]
        zero = self._number(0, x)  # what is left is Sign
        positive, negative = self._add(ops.Compare("gt"), x, zero), self._add(ops.Compare("lt"), x, zero)
        return ops.Elementwise("sub"), [self._add(ops.Cast("float"), mask) for mask in (positive, negative)]

    def _top_indices(self, x: Node, k: int, axis: int) -> Node:
        return self._add(ops.Item(1), self._add(ops.TopK(k, axis), x))

    def _number(self, value: float, beside: Node) -> Node:
        parameter = Parameter(self._next_name(), (1,) * len(beside.shape))
        self.values[parameter.name] = np.full(parameter.shape, value, np.float32)
        return self._add(ops.Constant(parameter))

    def _add(self, op: Op, *inputs: Node) -> Node:
        node = make_node(self._next_name(), op, inputs, self.like.origin, self.like.block)
        self.nodes[node.name] = replace(node, dtype=self.like.dtype)
        return self.nodes[node.name]

    def _next_name(self) -> str:
        return f"{self.like.name}#migrated{len(self.nodes)}"
