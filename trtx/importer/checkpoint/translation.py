"""Translates a pickled module into a netdef call, and defines each block that the call needs."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from trtx.errors import Place, TrtxError
from trtx.importer import leaves, trees
from trtx.importer.checkpoint.matching import Matcher
from trtx.importer.checkpoint.modules import check_unpatched, has_weights, known_name, leaf_call, own_tensors
from trtx.importer.checkpoint.unknown import LIST, Unknown
from trtx.importer.checkpoint.wirings import MismatchError, Specialiser, Wiring, Wirings
from trtx.importer.output import block_name
from trtx.importer.writer import definition_text
from trtx.netdef import Netdef
from trtx.netdef.arguments import FUNCTIONS
from trtx.netdef.syntax import Definition, Expression, Line, Signature
from trtx.weights.checkpoint import Record

if TYPE_CHECKING:  # it needs torch
    from trtx.importer.checkpoint.tracing import Tracer

_CONTAINERS = "torch.nn.modules.container."
_SEQUENTIAL = f"{_CONTAINERS}Sequential"
_COUNTERS = ("total_ops", "total_params")  # buffers that thop leaves behind


class Translator:
    """Translates modules into calls. With a matcher it prefers shipped blocks to defining new ones.

    A module that has no wiring goes to the tracer, if there is one, and otherwise into `unknown`.
    """

    def __init__(
        self, wirings: Wirings, library: Netdef, tracer: Tracer | None, matcher: Matcher | None = None
    ) -> None:
        self.wirings, self.tracer, self.matcher = wirings, tracer, matcher
        self.taken = {*library.definitions, *FUNCTIONS}
        self.definitions: dict[str, Definition] = {}
        self.ignored: list[str] = []  # globs for the weights that inference does not use
        self.unknown: dict[str, Unknown] = {}  # by path, as the next two are
        self.traced: dict[str, Record] = {}
        self.wired: dict[str, Record] = {}
        self.made: dict[str, np.ndarray] = {}  # weights that tracing computed or renamed
        self._copies: dict[str, str] = {}  # the path of a child's further call, to the child's own
        self._names: dict[str, str] = {}  # by the definition's text

    def added_weights(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the weights that the calls need besides the checkpoint's, since no two layers share any."""
        added = dict(self.made)
        for copy, own in self._copies.items():
            found = {**arrays, **added}.items()
            added |= {copy + key.removeprefix(own): x for key, x in found if key.startswith(f"{own}.")}
        return added

    def call(self, module: Record, path: str, tensors: Sequence[ast.expr] = ()) -> ast.expr:
        """Return the call that applies the module at `path` to these tensors."""
        check_unpatched(module, path)
        self.ignored += [f"*.{name}" for name in _COUNTERS if name in own_tensors(module)]
        if module.class_name == LIST and module.children and _is_numbered(module):
            children = module.children.items()
            return trees.by_index([self.call(child, f"{path}.{name}", tensors) for name, child in children])
        if module.class_name == _SEQUENTIAL:
            return self._sequential(module, path, tensors)
        wiring = self.wirings.find(module)
        if wiring is None:
            return self._without_wiring(module, path, tensors)
        if self.matcher and (shipped := self.matcher.shipped(module, path)):
            return trees.applied(shipped, tensors)
        try:
            lines = self._specialise(wiring, module, path)
        except MismatchError as mismatch:
            cause = f"{path} is a {module.class_name} that {mismatch}"
            return self._trace(module, path, tensors, cause, allowed=not wiring.is_own)
        self.wired[path] = module
        return self.define(module.class_name, wiring.positional, lines, path, tensors)

    def _without_wiring(self, module: Record, path: str, tensors: Sequence[ast.expr]) -> ast.expr:
        is_forked = module.class_name in self.wirings.forked
        try:
            leaf = None if module.children or is_forked else leaf_call(module, path)
        except TrtxError as error:
            return self._trace(module, path, tensors, error.cause)
        if leaf and not (known_name(module.class_name) == "Concat" and has_weights(module)):
            self.wired[path] = module
            return trees.applied(leaf, tensors)
        what = " that differs from upstream's" if leaf else ", and trtx does not know what that computes"
        return self._trace(module, path, tensors, f"{path} is a {module.class_name}{what}")

    def _trace(
        self, module: Record, path: str, tensors: Sequence[ast.expr], cause: str, allowed: bool = True
    ) -> ast.expr:
        """Trace a module, or else note it and go on to the classes inside it, so that all are reported."""
        if self.tracer and allowed:
            try:
                call = self.tracer.call(module, path, tensors, self)
                self.traced[path] = module
                return call
            except TrtxError as error:
                cause = f"{path} is a {module.class_name} that cannot be traced: {error.cause}"
        self.unknown[path] = Unknown(module, cause)
        if not self.tracer:
            self._look_inside(module, path)
        return trees.call("identity", *tensors)

    def _look_inside(self, module: Record, path: str) -> None:
        for name, child in module.children.items():
            visit = self._look_inside if child.class_name.startswith(_CONTAINERS) else self.call
            visit(child, f"{path}.{name}")

    def _sequential(self, module: Record, path: str, tensors: Sequence[ast.expr]) -> ast.expr:
        children = module.children
        if not children:
            return trees.call("identity", *tensors)
        if not _is_numbered(module):
            calls = {name: self.call(child, f"{path}.{name}") for name, child in children.items()}
            lines = tuple(Line(name, (), Expression(tree, Place(path))) for name, tree in calls.items())
            return self.define(module.class_name, ("x",), lines, path, tensors)
        return trees.sequence(
            [self.call(child, f"{path}.{n}", tensors if n == "0" else ()) for n, child in children.items()]
        )

    def _specialise(self, wiring: Wiring, module: Record, path: str) -> tuple[Line, ...]:
        children = module.children

        def child_call(name: str, key: str, tensors: Sequence[ast.expr]) -> ast.expr:
            if key != name:
                self._copies[f"{path}.{key}"] = f"{path}.{name}"
            return self.call(children[name], f"{path}.{key}", tensors)

        specialiser = Specialiser(wiring, module, child_call)
        lines = specialiser.lines()
        for name in [*children, *own_tensors(module)]:
            is_weightless = name in children and not has_weights(children[name])
            if name in specialiser.used or name in _COUNTERS or (is_weightless and wiring.is_own):
                continue
            is_listed = any(fnmatchcase(f"{wiring.name}.{name}", pattern) for pattern in wiring.ignore)
            if not is_listed and name not in specialiser.copied:
                raise MismatchError(f"has {name}, which the block {wiring.name} does not use")
            if not is_weightless:
                self.ignored.append(f"{path}.{name}" + ".*" * (name in children))
        return lines

    def define(
        self, class_name: str, inputs: tuple[str, ...], lines: tuple[Line, ...], path: str,
        tensors: Sequence[ast.expr] = ()
    ) -> ast.expr:  # fmt: skip
        """Define a block with these lines, unless an equal one exists, and return a call of it."""
        settings: dict[str, int] = {}
        if self.matcher and not {"c", "n"} & {*inputs}:
            lines, settings = trees.generalised(lines, self.matcher.width(path))
        stem = block_name(class_name)
        signature = Signature(stem, inputs, (*settings,), frozenset((*inputs, *settings)))
        text = definition_text(Definition(signature, {}, lines))
        if text not in self._names:
            names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            name = self._names[text] = next(name for name in names if name not in self.taken)
            self.taken.add(name)
            self.definitions[name] = Definition(replace(signature, name=name), {}, lines)
        return trees.applied(leaves.Call(self._names[text], settings), tensors)


def _is_numbered(module: Record) -> bool:
    return list(module.children) == list(map(str, range(len(module.children))))
