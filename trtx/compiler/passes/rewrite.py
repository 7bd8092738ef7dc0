"""Helps a pass to rebuild a graph, node by node."""

import itertools
from collections import defaultdict
from dataclasses import fields, replace

import numpy as np

from trtx.graph import Graph, Node, Op, Parameter, make_node, ops


def parameters_by_field(op: Op) -> dict[str, Parameter]:
    settings = {field.name: getattr(op, field.name) for field in fields(op)}
    return {name: value for name, value in settings.items() if isinstance(value, Parameter)}


class Rewrite:
    """Collects the nodes and weights of the graph that replaces `source`."""

    def __init__(self, graph: Graph) -> None:
        self.source = graph
        self.nodes: dict[str, Node] = {}
        self.values = dict(graph.values)
        # Only those that the outputs need: what an earlier pass left behind constrains nothing.
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.pruned().nodes:
            for name in node.inputs:
                self.readers[name].append(node)

    def only_reader(self, node: Node) -> Node | None:
        """Returns the node that reads this one, if there is exactly one."""
        readers = self.readers[node.name]
        return readers[0] if len(readers) == 1 else None

    def keep(self, node: Node) -> None:
        """Carries a node over, unless one of its name has been written."""
        self.nodes.setdefault(node.name, node)

    def add(self, name: str, op: Op, *inputs: Node, like: Node) -> Node:
        """Adds a node that has the precision and the YAML line of `like`."""
        self.nodes[name] = replace(make_node(name, op, inputs, like.origin, like.block), dtype=like.dtype)
        return self.nodes[name]

    def parameter(self, name: str, array: np.ndarray) -> Parameter:
        self.values[name] = np.ascontiguousarray(array, np.float32)
        return Parameter(name, array.shape)

    def with_channels(self, name: str, op: Op, channels: slice | np.ndarray) -> Op:
        """Returns the op with only these rows of each of its weights, which are stored under `name`."""
        taken = {
            key: self.parameter(f"{name}.{key}", self.values[p.name].reshape(p.shape)[channels])
            for key, p in parameters_by_field(op).items()
        }
        return replace(op, **taken)

    def graph(self) -> Graph:
        return replace(self.source, nodes=tuple(self.nodes.values()), values=self.values)


class Steps:
    """Writes numbered nodes that stand in for one, with its precision and its YAML line."""

    def __init__(self, rewrite: Rewrite, node: Node, label: str = "") -> None:
        self.rewrite, self.node = rewrite, node
        self._names = (f"{node.name}#{label}{number}" for number in itertools.count())

    def add(self, op: Op, *inputs: Node) -> Node:
        return self.rewrite.add(next(self._names), op, *inputs, like=self.node)

    def parameter(self, array: np.ndarray) -> Parameter:
        return self.rewrite.parameter(next(self._names), array)

    def constant(self, array: np.ndarray) -> Node:
        return self.add(ops.Constant(self.parameter(array)))

    def binary(self, kind: ops.ElementwiseKind, a: Node, b: Node | np.ndarray | float) -> Node:
        if not isinstance(b, Node):
            b = self.constant(np.array(b, ndmin=len(a.shape)))
        return self.add(ops.Elementwise(kind), a, b)

    def part(self, x: Node, axis: int, start: int, count: int) -> Node:
        return x if count == x.shape[axis] else self.add(ops.Slice.along(x.shape, axis, start, count), x)
