"""Reads wirings, from wirings.yaml and the user's files, and specialises them for a module.

A wiring is a class's forward() in netdef notation. It says how the children are connected, and leaves what
they are to the checkpoint.
"""

import ast
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import yamlfile
from trtx.importer import trees
from trtx.importer.checkpoint.modules import has_weights, known_as, own_tensors
from trtx.importer.leaves import literal
from trtx.importer.output import block_name
from trtx.importer.writer import expression_text
from trtx.netdef import arithmetic
from trtx.netdef.arguments import FUNCTIONS
from trtx.netdef.parsing import VERSION
from trtx.netdef.syntax import Definition, Expression, Line, parse_expression, parse_line, parse_signature
from trtx.weights.checkpoint import Record

SHIPPED = Path(__file__).with_suffix(".yaml")
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Wiring:
    name: str
    positional: tuple[str, ...]
    settings: dict[str, Expression | None]  # the attributes that it reads, with their defaults
    lines: tuple[Line, ...]
    ignore: tuple[str, ...]  # globs, `Block.child`, for children that inference does not use
    is_own: bool  # whether a user wrote it


class Wirings:
    """Holds the shipped wirings and the user's, which take precedence."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.helpers: dict[str, Definition] = {}  # the lower-case definitions in the user's files
        self.shipped: dict[str, Wiring] = {}
        self.own: dict[str, Wiring] = {}
        self.forked: set[str] = set()  # classes that have an upstream name and compute something else
        self._read(SHIPPED, self.shipped)
        for path in files:
            self._read(path, self.own)

    def find(self, module: Record) -> Wiring | None:
        shipped = None if module.class_name in self.forked else self.shipped.get(known_as(module))
        return self.own.get(block_name(module.class_name)) or shipped

    def _read(self, path: Path, found: dict[str, Wiring]) -> None:
        document = yamlfile.read(path)
        data = document.data if isinstance(document.data, dict) else {}
        ignore = data.get("ignore") or []
        if (
            data.get("netdef", VERSION) != VERSION
            or not isinstance(data.get("define"), dict)
            or data.keys() - {"netdef", "define", "ignore"}
        ):
            raise TrtxError(
                "is not a file of blocks to import with",
                f"it holds `netdef: {VERSION}`, blocks under `define:`, and at most `ignore:` besides",
                place=path,
            )
        globs = tuple(map(str, ignore if isinstance(ignore, list) else [ignore]))
        for key, body in data["define"].items():
            place = document.place("define", key)
            signature, defaults = parse_signature(key, place)
            if not body:
                raise TrtxError(f"{signature.name} has no body", "give it indented lines", place=place)
            if not signature.name[0].isupper():
                self.helpers[signature.name] = Definition(signature, defaults, parse_expression(body, place))
                continue
            written = body if isinstance(body, dict) else {"out": body}
            lines = tuple(parse_line(k, v, document.place("define", key, k)) for k, v in written.items())
            settings = {name: defaults.get(name) for name in signature.keywords}
            wiring = Wiring(signature.name, signature.positional, settings, lines, globs, found is self.own)
            found[signature.name] = wiring if isinstance(body, dict) else self._inherited(wiring)

    def _inherited(self, wiring: Wiring) -> Wiring:
        """Give a wiring of the form `Sub(x): Base(setting=...)` the lines of Base."""
        value = wiring.lines[0].value
        match value.tree:
            case ast.Call(func=ast.Name(id=name), keywords=keywords):
                if base := self.own.get(name) or self.shipped.get(name):
                    given = {str(word.arg): Expression(word.value, value.place) for word in keywords}
                    settings, ignore = base.settings | given, base.ignore + wiring.ignore
                    return replace(base, settings=settings, ignore=ignore, is_own=wiring.is_own)
        return wiring


class MismatchError(Exception):
    """The module differs from what its wiring expects. The message completes "a C3 that ..."."""


class Specialiser(ast.NodeTransformer):
    """Turns a wiring into one module's lines: attributes become numbers, and children their calls.

    `child_call(name, key, tensors)` returns the call of the child of that name, with its weights at `key`.
    """

    def __init__(
        self, wiring: Wiring, module: Record, child_call: Callable[[str, str, Sequence[ast.expr]], ast.expr]
    ) -> None:
        self.wiring, self.module, self.child_call = wiring, module, child_call
        self.used: set[str] = set()  # the children and tensors that the lines account for
        self.copied: set[str] = set()  # the children whose weights a line of another name needs
        self.values: dict[str, ast.expr] = {}
        self.key = ""  # of the line being specialised

    def lines(self) -> tuple[Line, ...]:
        self._read_attributes()
        lines = []
        for line in self.wiring.lines:
            self.key = line.key
            tree = self.visit(deepcopy(line.value.tree))
            if _is_none(tree):
                self.values |= dict.fromkeys((line.key, *line.aliases), tree)
            else:
                self._account_for(line.key.partition(".")[0])
                lines.append(replace(line, value=Expression(tree, line.value.place)))
        if not lines:
            raise MismatchError("computes nothing")
        return tuple(lines)

    def _account_for(self, name: str) -> None:
        """Count a child as used by the line that bears its name, where binding can check that."""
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
                    raise MismatchError(f"has no attribute {name}")
                self.values[name] = fallback
                continue
            try:
                self.values[name] = self.visit(trees.parse(literal(self.module.attributes[name])))
            except TrtxError:
                raise MismatchError(f"has something other than numbers in its attribute {name}") from None
            if (
                fallback
                and name not in read
                and expression_text(fallback) != expression_text(self.values[name])
            ):
                raise MismatchError(f"has {name}={expression_text(self.values[name])}")

    def visit_Name(self, tree: ast.Name) -> ast.expr:
        if tree.id.lower() in _WORDS:
            return ast.Constant(_WORDS[tree.id.lower()])
        return deepcopy(self.values.get(tree.id, tree))

    def visit_Attribute(self, tree: ast.Attribute) -> ast.AST:
        """Read `child.name`, a whole number among a child's attributes, unless a tensor has that name too."""
        child = self.module.children.get(getattr(tree.value, "id", ""))
        value = child.attributes.get(tree.attr) if child and tree.attr not in ("c", "h", "w") else None
        return ast.Constant(value) if isinstance(value, int) else self.generic_visit(tree)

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
            raise MismatchError(f"has no child {name}")
        return tree

    def _child(self, name: str, tensors: list[ast.expr]) -> ast.expr:
        children = self.module.children
        key = self.key if has_weights(children[name]) else name
        if key == name:
            self.used.add(name)
        elif key in own_tensors(self.module) or (key in children and has_weights(children[key])):
            raise MismatchError(f"has weights in both {name} and {key}, which therefore need a line each")
        else:
            self.copied.add(name)
        call = self.child_call(name, key, tensors)
        return tensors[0] if trees.callee(call) == "identity" and len(tensors) == 1 else call


def _is_none(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Constant) and tree.value is None
