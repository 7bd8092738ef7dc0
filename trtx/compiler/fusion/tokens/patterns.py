"""Recognises the runs of primitives that a token kernel computes in one step, such as attention."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace

from trtx.compiler.fusion.tokens import constants
from trtx.graph import Graph, Node, Op, Parameter, ops

MAX_HEAD_FEATURES = 64  # of attention, whose sums stay in registers
_HEADS_FIRST = (0, 2, 1, 3)
_SWAPPED = (0, 2, 1)


@dataclass(frozen=True)
class Projection(Op):
    linear: ops.Linear
    activation: ops.Activation | None = None

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.linear.parameters


@dataclass(frozen=True)
class Attention(Op):
    """Reads queries, keys and values, each with all its heads side by side."""

    heads: int
    scale: float


@dataclass(frozen=True)
class DeformableAttention(Op):
    """Reads positions, weights and then the maps. `starts` has the first channel that it reads of each."""

    heads: int
    points: tuple[int, ...]
    starts: tuple[int, ...]


@dataclass(frozen=True)
class FromMap(Op):
    """Takes each pixel as a token, which moves nothing if the map is stored with its channels last."""


@dataclass(frozen=True)
class ToMap(Op):
    """The reverse of FromMap."""


def collapsed(graph: Graph) -> Graph:
    """Returns the pruned graph, in which the last node of each pattern computes the whole of it."""
    matcher = _Matcher(graph)
    nodes = tuple(map(matcher.collapsed, graph.nodes))
    return replace(graph, nodes=nodes, values=matcher.values).pruned()


class _MismatchError(Exception):
    pass


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _fixed(node: Node, rank: int) -> list[int]:
    """Returns the sizes after the batch, which must be known at build time."""
    sizes = [size for size in node.shape[1:] if isinstance(size, int)]
    _require(len(node.shape) == rank == len(sizes) + 1)
    return sizes


def _require_map(node: Node) -> None:
    _require(_fixed(node, 4)[0] % 8 == 0 and node.data_type == "float16")


Match = tuple[Op, list[Node]]


class _Matcher:
    """Each pattern is what a netdef's function expands to, read backwards from its result."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._constants = graph, constants.find(graph)
        self.values = dict(graph.values)  # to which the matrices that are cut from a weight are added

    def collapsed(self, node: Node) -> Node:
        if node.name in self._constants:
            return node
        for pattern in (self._projection, self._attention, self._deformable, self._from_map, self._to_map):
            with suppress(_MismatchError):
                op, inputs = pattern(node)
                return replace(node, op=op, inputs=tuple(x.name for x in inputs))
        return node

    def _operands(self, node: Node, op: Op) -> list[Node]:
        _require(node.op == op)
        return [self._graph.by_name[name] for name in node.inputs]

    def _scaled(self, node: Node, kind: ops.ElementwiseKind) -> tuple[Node, float]:
        """Matches arithmetic with one constant number."""
        x, number = self._operands(node, ops.Elementwise(kind))
        _require(isinstance(number.op, ops.Constant) and number.op.value.size == 1)
        return x, self._graph.values[number.op.parameters[0].name].item()

    def _projection(self, node: Node) -> Match:
        activation = node.op if isinstance(node.op, ops.Activation) else None
        linear = self._graph.by_name[node.inputs[0]] if activation else node
        _require(linear.dtype == node.dtype)
        if isinstance(linear.op, ops.Linear):
            return Projection(linear.op, activation), self._operands(linear, linear.op)
        # PyTorch's MultiheadAttention has its three projections in one weight, of which this is a slice.
        x, matrix = self._operands(linear, ops.MatMul(transpose=True))
        _require(matrix.name in self._constants and matrix.shape[0] == 1)
        weight = Parameter(f"{matrix.name}#matrix", tuple(_fixed(matrix, 3)))
        self.values[weight.name] = constants.values(self._graph, [matrix.name])[matrix.name]
        return Projection(ops.Linear(weight), activation), [x]

    def _attention(self, node: Node) -> Match:
        (mixed,) = self._operands(node, ops.Shuffle(_HEADS_FIRST, node.shape))
        weights, values = self._operands(mixed, ops.MatMul())
        (scores,) = self._operands(weights, ops.Softmax(3))
        scaled, keys = self._operands(scores, ops.MatMul(transpose=True))
        queries, scale = self._scaled(scaled, "mul")
        heads, count, features = _fixed(mixed, 4)
        _require(features % 8 == 0 and features <= MAX_HEAD_FEATURES)
        _require(_fixed(node, 3) == [count, heads * features])
        inputs = []
        for by_head in (queries, keys, values):
            apart = (by_head.shape[0], _fixed(by_head, 4)[1], heads, features)
            inputs += self._operands(by_head, ops.Shuffle(None, apart, _HEADS_FIRST))
            _require(inputs[-1].shape == (*apart[:2], heads * features))
        _require(all(x.dtype == "float16" for x in (mixed, scaled, *inputs)))
        return Attention(heads, scale), inputs

    def _deformable(self, node: Node) -> Match:
        batch, (queries, channels) = node.shape[0], _fixed(node, 3)
        (total,) = self._operands(node, ops.Shuffle(None, (batch, channels, queries), _SWAPPED))
        (weighted,) = self._operands(total, ops.Reduce("sum", (3,)))
        joined, by_head = self._operands(weighted, ops.Elementwise("mul"))
        features, _, samples = _fixed(joined, 4)
        heads = channels // features
        _require(features % 8 == 0)
        (weights,) = self._operands(by_head, ops.Shuffle(_HEADS_FIRST, (batch * heads, 1, queries, samples)))
        levels = self._operands(joined, joined.op) if joined.op == ops.Concat(3) else [joined]
        points = [_fixed(level, 4)[2] for level in levels]
        grids, maps, starts = [], [], []
        for level, first, count in zip(levels, itertools.accumulate([0, *points]), points, strict=False):
            images, part = self._operands(level, ops.GridSample())
            (x,) = self._operands(images, ops.Shuffle(reshape=(batch * heads, features, *images.shape[2:])))
            _require(x.shape == (batch, channels, *images.shape[2:]))
            x, start = self._unsliced(x, 1)
            _require_map(x)
            grid, offset = self._unsliced(part, 2)
            _require(start % 8 == 0 and (offset, part.shape[2]) == (first, count))
            grids.append(grid)
            maps.append(x)
            starts.append(start)
        doubled, shift = self._scaled(grids[0], "sub")
        grid, factor = self._scaled(doubled, "mul")
        (positions,) = self._operands(
            grid, ops.Shuffle((0, 2, 1, 3, 4), (batch * heads, queries, samples, 2))
        )
        _require((factor, shift) == (2, 1) and len({x.name for x in grids}) == 1)
        _require(positions.shape == (*weights.shape, 2) == (batch, queries, heads, samples, 2))
        return DeformableAttention(heads, tuple(points), tuple(starts)), [positions, weights, *maps]

    def _unsliced(self, node: Node, axis: int) -> tuple[Node, int]:
        """Returns the tensor of which this is a slice along one axis, and where it starts; or else itself."""
        if isinstance(node.op, ops.Slice) and isinstance(start := node.op.start[axis], int):
            whole = self._graph.by_name[node.inputs[0]]
            if node.op == ops.Slice.along(whole.shape, axis, start, node.shape[axis]):
                return whole, start
        return node, 0

    def _from_map(self, node: Node) -> Match:
        pixels, channels = _fixed(node, 3)
        (x,) = self._operands(node, ops.Shuffle(None, (node.shape[0], channels, pixels), _SWAPPED))
        _require_map(x)
        _require(x.shape[:2] == (node.shape[0], channels))
        return FromMap(), [x]

    def _to_map(self, node: Node) -> Match:
        _require_map(node)
        channels, height, width = _fixed(node, 4)
        (x,) = self._operands(node, ops.Shuffle(_SWAPPED, node.shape))
        _require(x.shape == (node.shape[0], height * width, channels))
        return ToMap(), [x]
