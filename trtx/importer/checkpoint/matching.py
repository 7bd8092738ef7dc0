"""Accepts a shipped block in a module's place only if it expands to the same graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtx import netdef
from trtx.errors import Place, TrtxError
from trtx.graph import Graph, Node, ops
from trtx.importer import trees
from trtx.importer.leaves import Call, literal
from trtx.importer.writer import expression_text
from trtx.netdef.syntax import Line, parse_expression
from trtx.weights.checkpoint import Record

_HERE = Place("a candidate")


class Matcher:
    """Compares candidates with `graph`, in which every module has a block of its own.

    `lists` gives the inputs of each layer that takes a list of tensors.
    """

    def __init__(
        self,
        library: netdef.Netdef,
        graph: Graph,
        lists: Mapping[str, Sequence[str]],
        candidate: Callable[[Record], Call | None],
    ) -> None:
        self.library, self.graph, self.lists, self.candidate = library, graph, lists, candidate
        self._table: dict[Any, int] = {}
        self._numbers = self._number(graph, {})

    def width(self, path: str) -> int | None:
        """Return the channels of the module's result, or None if that is not a feature map."""
        node = self._result(path)
        return node.shape[1] if node and len(node.shape) == 4 and isinstance(node.shape[1], int) else None

    def computes_the_same(self, other: Graph) -> bool:
        """Say whether another graph computes the same outputs by the same steps."""
        numbers = self._number(other, {})
        ours = {name: self._numbers[node] for name, node in self.graph.outputs.items()}
        return ours == {name: numbers[node] for name, node in other.outputs.items()}

    def shipped(self, module: Record, path: str) -> Call | None:
        """Return the call of the shipped block that equals this module, if there is one."""
        result, candidate = self._result(path), self.candidate(module)
        if result is None or candidate is None or candidate.function not in self.library.definitions:
            return None
        sources = [*map(self._result, self.lists[path])] if path in self.lists else self._read(result, path)
        # The image comes first, since a head's strides are measured against it.
        inputs = {f"x{n}": node for n, node in enumerate([self.graph.inputs[0], *sources]) if node}
        names = list(inputs)[1:]
        call = self._without_defaults(candidate)
        text = call.text(f"[{', '.join(names)}]") if path in self.lists else call.text(*names)
        alone = replace(
            self.library,
            inputs={name: parse_expression(node.shape[1:], _HERE) for name, node in inputs.items()},
            prefix="",
            layers=(Line(path, (), parse_expression(text, _HERE)),),
            outputs={path: _HERE},
        )
        try:
            graph = netdef.expand(alone, netdef.Request())
        except TrtxError:
            return None
        numbers = self._number(graph, {name: self._numbers[node.name] for name, node in inputs.items()})
        return call if numbers[graph[path].name] == self._numbers[result.name] else None

    def _result(self, path: str) -> Node | None:
        return self.graph[path] if path in self.graph.by_name or path in self.graph.layers else None

    def _read(self, result: Node, path: str) -> list[Node | None]:
        """Return the nodes outside the module on which its result depends."""
        needed = {result.name}
        for node in reversed(self.graph.nodes):
            if node.name in needed and node.name.startswith(f"{path}."):
                needed.update(node.inputs)
        return [self.graph.by_name[name] for name in sorted(needed) if not name.startswith(f"{path}.")]

    def _without_defaults(self, call: Call) -> Call:
        name = call.function
        block = self.library.definitions[name]
        defaults = {**getattr(block, "defaults", {}), **self.library.defaults.get(name, {})}
        stated = {key: expression_text(value.tree) for key, value in defaults.items()}
        settings = call.settings.items()
        return Call(
            name, {k: v for k, v in settings if stated.get(k) != expression_text(trees.parse(literal(v)))}
        )

    def _number(self, graph: Graph, known: Mapping[str, int]) -> dict[str, int]:
        """Do value numbering: nodes get the same number if the same weights and steps lead to them."""
        numbers = dict(known)
        for node in graph.nodes:
            if node.name in known:
                continue
            op: Any = node.op
            inputs = [numbers[name] for name in node.inputs]
            if isinstance(op, ops.Constant) and op.value.name in graph.values:
                op = (node.shape, graph.values[op.value.name].tobytes())
            if isinstance(op, ops.Elementwise) and op.kind in ("add", "mul"):
                inputs.sort()
            numbers[node.name] = self._table.setdefault((op, *inputs), len(self._table))
        return numbers
