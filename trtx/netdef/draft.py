"""A graph under construction, and the rules by which its nodes get their names."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trtx.errors import TrtxError
from trtx.graph import ElementType, Graph, Layer, Node, Op, Origin, Parameter, make_node, ops

MAX_NODES = 20_000


@dataclass
class Draft:
    nodes: dict[str, Node] = field(default_factory=dict)
    layers: dict[str, Layer] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    owners: dict[str, Node] = field(default_factory=dict)  # by the name of a weight
    tables: set[str] = field(default_factory=set)  # constants that an op holds as a setting
    steps: Counter[str] = field(default_factory=Counter)

    def check_free(self, name: str) -> None:
        other = self.nodes.get(name) or self.layers.get(name)
        if other:
            raise TrtxError(
                f"two layers are named {name}; the other is at {other.origin[0]}",
                "rename one of them",
            )

    def finish(self, outputs: Mapping[str, str]) -> Graph:
        read = {name for node in self.nodes.values() for name in node.inputs}
        dropped = self.tables - read - set(outputs.values())
        return Graph(
            tuple(node for node in self.nodes.values() if node.name not in dropped),
            outputs,
            {name: layer for name, layer in self.layers.items() if layer.node not in dropped},
            self.values,
        )


@dataclass
class Site:
    """One line of a netdef, or one child of a container, while it adds its nodes."""

    draft: Draft
    path: str  # the PyTorch module path
    origin: Origin
    block: str
    claimed: bool = False  # whether a capitalised call or a container has taken the path
    parent: str = ""  # the path of the block that the line is in
    turn: int | None = None  # of the loop whose block is about to run here
    again: bool = False  # whether a loop has run this line before, which adds `@turn` to the path

    @property
    def key(self) -> str:
        """The prefix of this path's weights."""
        return re.sub(r"@\d+(?=\.|$)", "", self.path) if self.again else self.path

    def line(self, key: str) -> "Site":
        """Returns the site of a line of the block that runs here."""
        again = bool(self.turn) and "{i}" not in key
        if self.turn is not None:
            key = f"{key}@{self.turn}" if again else key.replace("{i}", str(self.turn))
        elif "{i}" in key:
            raise TrtxError(f"{key} is not in a loop's block", "only loop(...) gives {i} a number")
        path = f"{self.path}.{key}" if self.path else key
        return replace(self, path=path, claimed=False, parent=self.path, turn=None, again=self.again or again)

    def claim(self) -> None:
        if self.claimed:
            raise TrtxError(
                f"two layers on this line would both own the weights of {self.path}",
                "give each capitalised call a line of its own, or put them in seq(...)",
            )
        self.claimed = True

    def weight(self, suffix: str, *shape: int) -> Parameter:
        return Parameter(f"{self.key}.{suffix}", shape)

    def leaf(self, op: Op, *inputs: Node) -> Node:
        """The node that stands for the module at this path, and owns its weights."""
        node = self._node(self.path, op, inputs)
        for parameter in op.parameters:
            owner = self.draft.owners.setdefault(parameter.name, node)
            if owner is not node and not self.again:
                raise TrtxError(f"{parameter.name} already belongs to {owner.origin[0]}", "rename one layer")
        return node

    def add(self, what: str, op: Op, *inputs: Node) -> Node:
        """A step that has no module of its own."""
        return self._node(self._step_name(what), op, inputs)

    def add_several(self, what: str, op: Op, *inputs: Node) -> list[Node]:
        """Adds a step that may have several results, and returns a node for each."""
        node = self.add(what, op, *inputs)
        later = (self.add(f"{what}/item", ops.Item(index), node) for index in range(1, len(node.results)))
        return [node, *later]

    def literal(self, values: np.ndarray, element_type: ElementType = "float") -> Node:
        name = self._step_name("constant")
        self.draft.values[name] = values.astype(np.float32)
        return self._node(name, ops.Constant(Parameter(name, values.shape), element_type), ())

    def table(self, node: Node) -> Parameter:
        """A constant's values, for an op that holds them as a setting rather than reading them."""
        if not isinstance(node.op, ops.Constant):
            raise TrtxError(f"{node.name} is computed, and a table must be fixed", "use Param or constant")
        self.draft.tables.add(node.name)
        return node.op.value

    def name_step(self, node: Node) -> Node:
        """Give the path to this line's result, if it is a step that the line has just added."""
        nodes = self.draft.nodes
        if self.claimed or node.name != next(reversed(nodes)) or not node.name.startswith(f"{self.path}/"):
            return node
        self.draft.check_free(self.path)
        nodes[self.path] = replace(nodes.pop(node.name), name=self.path)
        return nodes[self.path]

    def name_result(self, node: Node) -> None:
        """Give the path to a block's result, unless a call inside, which owns the weights, has it."""
        if self.turn is None and self.path not in self.draft.nodes:
            self.draft.layers.setdefault(self.path, Layer(node.name, self.origin))

    def _step_name(self, what: str) -> str:
        name = f"{self.path}/{what}"
        self.draft.steps[name] += 1
        return name if self.draft.steps[name] == 1 else f"{name}.{self.draft.steps[name]}"

    def _node(self, name: str, op: Op, inputs: tuple[Node, ...]) -> Node:
        if len(self.draft.nodes) >= MAX_NODES:
            raise TrtxError(f"the network passes the limit of {MAX_NODES:,} nodes", "check the repeat counts")
        self.draft.check_free(name)
        node = self.draft.nodes[name] = make_node(name, op, inputs, self.origin, self.block)
        return node


def located(error: TrtxError, origin: Origin) -> TrtxError:
    """The error with a line and that line's callers, unless it has a place already."""
    if error.place is not None:
        return error
    return type(error)(error.cause, *callers(origin), *error.hints, place=origin[0])


def callers(origin: Origin) -> list[str]:
    return [f"called from {place}" for place in dict.fromkeys(origin[1:])]
