"""Translates a pickled module into a netdef call, and defines each block that the call needs."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import count

from trtx.errors import Place, TrtxError
from trtx.importer import leaves, trees
from trtx.importer.checkpoint.matching import Matcher
from trtx.importer.checkpoint.modules import check_unpatched, has_weights, leaf_call, own_tensors
from trtx.importer.checkpoint.wirings import MismatchError, Specialiser, Wiring, Wirings
from trtx.importer.output import block_name, printable, unknown_module
from trtx.importer.writer import definition_text
from trtx.netdef import Netdef
from trtx.netdef.arguments import FUNCTIONS
from trtx.netdef.syntax import Definition, Expression, Line, Signature
from trtx.weights.checkpoint import Record, StoredTensor

_SEQUENTIAL = "torch.nn.modules.container.Sequential"
_LIST = "torch.nn.modules.container.ModuleList"
_COUNTERS = ("total_ops", "total_params")  # buffers that thop leaves behind
_REMEDY = (
    "save that as blocks.yaml and import again with --use blocks.yaml. In it, `conv(a)` stands for "
    "self.conv(a), and a call with no tensor takes the line above"
)


class Translator:
    """Translates modules into calls. With a matcher it prefers shipped blocks to defining new ones."""

    def __init__(self, wirings: Wirings, library: Netdef, matcher: Matcher | None = None) -> None:
        self.wirings, self.matcher = wirings, matcher
        self.taken = {*library.definitions, *FUNCTIONS}
        self.definitions: dict[str, Definition] = {}
        self.ignored: list[str] = []  # globs for the weights that inference does not use
        self._names: dict[str, str] = {}  # by the definition's text

    def call(self, module: Record, path: str, tensors: Sequence[ast.expr] = ()) -> ast.expr:
        """Return the call that applies the module at `path` to these tensors."""
        check_unpatched(module, path)
        self.ignored += [f"*.{name}" for name in _COUNTERS if name in own_tensors(module)]
        if module.class_name == _LIST and module.children and _is_numbered(module):
            children = module.children.items()
            return trees.by_index([self.call(child, f"{path}.{name}", tensors) for name, child in children])
        if module.class_name == _SEQUENTIAL:
            return self._sequential(module, path, tensors)
        wiring = self.wirings.find(module)
        if wiring is None:
            if (leaf := leaf_call(module, path)) and not module.children:
                return trees.applied(leaf, tensors)
            raise _unknown(module, path)
        if self.matcher and (shipped := self.matcher.shipped(module, path)):
            return trees.applied(shipped, tensors)
        return self._define(wiring.positional, self._specialise(wiring, module, path), module, path, tensors)

    def _sequential(self, module: Record, path: str, tensors: Sequence[ast.expr]) -> ast.expr:
        children = module.children
        if not children:
            return trees.call("identity", *tensors)
        if not _is_numbered(module):
            calls = {name: self.call(child, f"{path}.{name}") for name, child in children.items()}
            lines = tuple(Line(name, (), Expression(tree, Place(path))) for name, tree in calls.items())
            return self._define(("x",), lines, module, path, tensors)
        return trees.sequence(
            [self.call(child, f"{path}.{n}", tensors if n == "0" else ()) for n, child in children.items()]
        )

    def _specialise(self, wiring: Wiring, module: Record, path: str) -> tuple[Line, ...]:
        children = module.children
        specialiser = Specialiser(
            wiring, module, lambda name, x: self.call(children[name], f"{path}.{name}", x)
        )
        try:
            lines = specialiser.lines()
            for name in [*children, *own_tensors(module)]:
                if name in specialiser.used or name in _COUNTERS:
                    continue
                if not any(fnmatchcase(f"{wiring.name}.{name}", pattern) for pattern in wiring.ignore):
                    raise MismatchError(f"has {name}, which the block {wiring.name} does not use")
                if name not in children or has_weights(children[name]):
                    self.ignored.append(f"{path}.{name}" + ".*" * (name in children))
        except MismatchError as mismatch:
            raise _unknown(module, path, f"{path} is a {module.class_name} that {mismatch}") from None
        return lines

    def _define(
        self, inputs: tuple[str, ...], lines: tuple[Line, ...], module: Record, path: str,
        tensors: Sequence[ast.expr]
    ) -> ast.expr:  # fmt: skip
        """Define a block with these lines, unless an equal one exists, and return a call of it."""
        settings: dict[str, int] = {}
        if self.matcher and not {"c", "n"} & {*inputs}:
            lines, settings = trees.generalised(lines, self.matcher.width(path))
        stem = block_name(module.class_name)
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


def _unknown(module: Record, path: str, cause: str = "") -> TrtxError:
    calls = {}
    for name, tensor in own_tensors(module).items():
        calls[name] = f"Param(shape={list(tensor.shape) or [1]})" if isinstance(tensor, StoredTensor) else ""
    for name, child in module.children.items():
        calls[name] = f"chain(len({name}), {name}())" if child.class_name == _LIST else f"{name}()"
    error = unknown_module(path, module.class_name, calls, _REMEDY)
    return TrtxError(printable(cause), *error.hints) if cause else error
