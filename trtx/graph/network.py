"""A network as a tuple of frozen nodes, each of whose names stands for its first result."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, TypeAlias

from trtx.errors import Place, TrtxError, suggest
from trtx.graph.dims import Shape, show, terms
from trtx.graph.ops import Cast, Input, Item, Op, Parameter, TopK, Values
from trtx.graph.types import ElementType, TensorSpec

DataType: TypeAlias = Literal["float32", "float16", "int32", "bool"]  # how an engine stores a tensor
Precision: TypeAlias = Literal["float32", "float16", "int8"]
Origin: TypeAlias = tuple[Place, ...]  # a YAML line, then the lines that called it, outwards

MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1  # TensorRT 8.6's limit for one tensor


@dataclass(frozen=True)
class Node:
    name: str  # the PyTorch module path; `path/what` for a step that has no module
    op: Op
    inputs: tuple[str, ...]
    shape: Shape
    origin: Origin = ()
    block: str = ""  # the netdef's top-level layer that it belongs to
    dtype: Precision = "float32"  # of the floats that it reads and gives
    type: ElementType = "float"
    later_results: tuple[TensorSpec, ...] = ()  # those after the first, which Item nodes read

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec(self.shape, self.type), *self.later_results)

    @property
    def is_generated(self) -> bool:
        """Whether it has a name such as `head#3`, which a pass gives to the nodes that it adds."""
        return "#" in self.name

    @property
    def data_type(self) -> DataType:
        """How an engine stores the first result."""
        return self.float_type if self.type == "float" else self.type

    @property
    def float_type(self) -> Literal["float32", "float16"]:
        """An INT8 node, which is a Quantize or a convolution with quantised weights, stands among FP16."""
        return "float16" if self.dtype == "int8" else self.dtype


@dataclass(frozen=True)
class Layer:
    """A name for a node's result: a block's output, for instance, is its last node's."""

    node: str
    origin: Origin = ()


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]  # each after its inputs
    outputs: Mapping[str, str]  # the output's name, to its node's
    layers: Mapping[str, Layer] = field(default_factory=dict)  # the names that are no node's own
    values: Values = field(default_factory=dict)  # literals at first; every parameter once bound

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if isinstance(node.op, Input))

    @cached_property
    def parameters(self) -> dict[str, tuple[Parameter, Node]]:
        return {p.name: (p, node) for node in self.nodes for p in node.op.parameters}

    def __getitem__(self, name: str) -> Node:
        """The node that gives the result of a node, a layer or an output of this name."""
        target = self.layers[name].node if name in self.layers else self.outputs.get(name, name)
        if target not in self.by_name:
            raise TrtxError(f"no layer is named {name}", suggest(name, [*self.layers, *self.by_name]))
        return self.by_name[target]

    def argmax_behind(self, node: Node) -> Node | None:
        """Returns the TopK of one largest value whose index this node casts to a float, if it does."""
        if node.op != Cast("float") or (index := self.by_name[node.inputs[0]]).op != Item(1):
            return None
        top = self.by_name[index.inputs[0]]
        return top if isinstance(top.op, TopK) and top.op.k == 1 and top.op.largest else None

    @cached_property
    def ranking_indices(self) -> dict[str, Node]:
        """The node that gives the indices of each TopK of several values, by the TopK's name.

        Rounding reorders near ties there, and with them all that is gathered, such as a DETR's queries.
        """
        tops = {node.name for node in self.nodes if isinstance(node.op, TopK) and node.op.k > 1}
        return {node.inputs[0]: node for node in self.nodes if node.op == Item(1) and node.inputs[0] in tops}

    def matching(self, glob: str) -> list[str]:
        """The names of layers and nodes that match, in the order they are computed. None is an error."""
        position = {node.name: index for index, node in enumerate(self.nodes)}
        known = dict.fromkeys([*self.by_name, *self.layers, *self.outputs])
        names = [glob] if glob in known else [name for name in known if fnmatchcase(name, glob)]
        if not names:
            raise TrtxError(f"no layer matches {glob}", suggest(glob, known))
        return sorted(names, key=lambda name: position[self[name].name])

    def within(self, globs: Iterable[str]) -> list[Node]:
        """The nodes that the globs match, and those inside the blocks that they match."""
        names = {name for glob in globs for name in self.matching(glob)}
        results = {self[name].name for name in names}
        return [
            node
            for node in self.nodes
            if node.name in results
            or any(node.name[: mark.start()] in names for mark in re.finditer("[./#]", node.name))
        ]

    def with_outputs(self, names: Iterable[str]) -> Graph:
        return replace(self, outputs={name: self[name].name for name in names})

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The names of these nodes, and of all that they are computed from."""
        found = set(names)
        for node in reversed(self.nodes):
            if node.name in found:
                found.update(node.inputs)
        return found

    def pruned(self) -> Graph:
        """The inputs and what the outputs depend on. Passes leave other nodes behind, to be probed."""
        needed = self.ancestors([*self.outputs.values(), *(node.name for node in self.inputs)])
        nodes = tuple(node for node in self.nodes if node.name in needed)
        used = (p.name for node in nodes for p in node.op.parameters)
        return Graph(
            nodes,
            self.outputs,
            {name: layer for name, layer in self.layers.items() if layer.node in needed},
            {name: self.values[name] for name in used if name in self.values},
        )


def make_node(name: str, op: Op, inputs: Sequence[Node] = (), origin: Origin = (), block: str = "") -> Node:
    """Makes a node, and infers and checks the shapes and types of its results."""
    if isinstance(op, Item):
        first, later = inputs[0].results[op.index], []
    else:
        first, *later = op.results(*(node.results[0] for node in inputs))
    for shape in (first.shape, *(x.shape for x in later), *(p.shape for p in op.parameters)):
        _check_limits(shape)
    names = tuple(node.name for node in inputs)
    return Node(name, op, names, first.shape, origin, block, type=first.type, later_results=tuple(later))


def _check_limits(shape: Shape) -> None:
    if any(isinstance(size, int) and size < 1 for size in shape):
        raise TrtxError(f"a tensor of {show(shape)} is empty", "every size must be 1 or more")
    elements = math.prod(sum(n for _, n in terms(size)) for size in shape)  # with every symbol at 1
    if len(shape) > MAX_RANK or elements > MAX_ELEMENTS:
        raise TrtxError(
            f"a tensor of {show(shape)} is too large",
            f"the limits are {MAX_RANK} axes and {MAX_ELEMENTS:,} values",
        )
