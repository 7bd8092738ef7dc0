"""A class's wiring, filled in for one module: its attributes become numbers, and its children their calls."""

import ast
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from trtx.errors import TrtxError
from trtx.importer import trees
from trtx.importer.checkpoint.wirings import Wiring
from trtx.importer.leaves import literal
from trtx.netdef import arithmetic
from trtx.netdef.arguments import FUNCTIONS
from trtx.netdef.syntax import Expression, Line
from trtx.weights.checkpoint import Record, entries

_WORDS = {"true": True, "false": False, "none": None}


class ChangedError(Exception):
    """The module is not as its wiring expects. The message completes "a C3 that ..."."""


def own_tensors(module: Record) -> dict[str, Any]:
    """A module's parameters and persistent buffers, without its children's."""
    groups = [entries(module.attributes.get(group)) for group in ("_parameters", "_buffers")]
    transient = module.attributes.get("_non_persistent_buffers_set", ())
    return {k: v for group in groups for k, v in group.items() if v is not None and k not in transient}


class Filling(ast.NodeTransformer):
    """`spell(name, tensors)` gives the call of the child that has this name."""

    def __init__(
        self, wiring: Wiring, module: Record, spell: Callable[[str, Sequence[ast.expr]], ast.expr]
    ) -> None:
        self.wiring, self.module, self.spell = wiring, module, spell
        self.used: set[str] = set()  # the children and tensors that the lines account for
        self.values: dict[str, ast.expr] = {}
        self.key = ""  # of the line being filled

    def lines(self) -> tuple[Line, ...]:
        self._read_attributes()
        filled = []
        for line in self.wiring.lines:
            self.key = line.key
            tree = self.visit(deepcopy(line.value.tree))
            if _is_none(tree):
                self.values |= dict.fromkeys((line.key, *line.aliases), tree)
            else:
                self._account_for(line.key.partition(".")[0])
                filled.append(replace(line, value=Expression(tree, line.value.place)))
        if not filled:
            raise ChangedError("computes nothing")
        return tuple(filled)

    def _account_for(self, name: str) -> None:
        """A line may spell out a child itself. Binding checks that, unless the child has no weights."""
        child = self.module.children.get(name)
        if child is None or self.wiring.is_own or has_weights(child):
            self.used.add(name)

    def _read_attributes(self) -> None:
        nodes = (node for line in self.wiring.lines for node in ast.walk(line.value.tree))
        read = {node.id for node in nodes if isinstance(node, ast.Name)}
        for name, default in self.wiring.settings.items():
            fallback = self.visit(deepcopy(default.tree)) if default else None
            if name not in self.module.attributes:
                if fallback is None:
                    raise ChangedError(f"has no attribute {name}")
                self.values[name] = fallback
                continue
            try:
                self.values[name] = self.visit(trees.parse(literal(self.module.attributes[name])))
            except TrtxError:
                raise ChangedError(f"has something other than numbers in its attribute {name}") from None
            if fallback and name not in read and trees.text(fallback) != trees.text(self.values[name]):
                raise ChangedError(f"has {name}={trees.text(self.values[name])}")

    def visit_Name(self, tree: ast.Name) -> ast.expr:
        if tree.id.lower() in _WORDS:
            return ast.Constant(_WORDS[tree.id.lower()])
        return deepcopy(self.values.get(tree.id, tree))

    def visit_IfExp(self, tree: ast.IfExp) -> ast.expr:
        test = self.visit(tree.test)
        if isinstance(test, ast.Constant):
            return self.visit(tree.body if test.value else tree.orelse)
        return ast.IfExp(test, self.visit(tree.body), self.visit(tree.orelse))

    def visit_UnaryOp(self, tree: ast.UnaryOp) -> ast.expr:
        match self.generic_visit(tree):
            case ast.UnaryOp(op=ast.Not(), operand=ast.Constant(value=value)):
                return ast.Constant(not value)
        return tree

    def visit_Compare(self, tree: ast.Compare) -> ast.expr:
        match self.generic_visit(tree):
            case ast.Compare(left=ast.Constant(value=a), ops=[kind], comparators=[ast.Constant(value=b)]):
                return ast.Constant(arithmetic.calculate(type(kind), a, b))
        return tree

    def visit_Call(self, tree: ast.Call) -> ast.expr:
        name, children = trees.callee(tree), self.module.children
        match tree.args:
            case [ast.Name(id=subject)] if name == "has":
                return ast.Constant(subject in children or subject in own_tensors(self.module))
            case [ast.Name(id=subject)] if name == "len" and subject in children:
                return ast.Constant(len(children[subject].children))
        tree.args = [argument for argument in map(self.visit, tree.args) if not _is_none(argument)]
        tree.keywords = [ast.keyword(word.arg, self.visit(word.value)) for word in tree.keywords]
        if name in children and not tree.keywords:
            return self._child(name, tree.args)
        if name == self.key and not tree.keywords and name not in FUNCTIONS:
            raise ChangedError(f"has no child {name}")
        return tree

    def _child(self, name: str, tensors: list[ast.expr]) -> ast.expr:
        self.used.add(name)
        spelt = self.spell(name, tensors)
        if name != self.key and has_weights(self.module.children[name]):
            raise ChangedError(f"has weights in {name}, which therefore needs a line of its own")
        return tensors[0] if trees.callee(spelt) == "identity" and len(tensors) == 1 else spelt


def has_weights(module: Record) -> bool:
    return bool(own_tensors(module)) or any(map(has_weights, module.children.values()))


def _is_none(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Constant) and tree.value is None
