"""Traces a module of an unknown class into blocks. The known modules inside it stay single calls."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from trtx.errors import Place, TrtxError
from trtx.importer import trees
from trtx.importer.checkpoint import heads, own_heads
from trtx.importer.checkpoint.live import Arguments, LiveModel
from trtx.importer.checkpoint.wirings import Wirings
from trtx.importer.leaves import Verbatim
from trtx.importer.traced import definitions, tracing
from trtx.importer.traced.importing import unused_globs, weight_array
from trtx.importer.traced.outline import Block, Outline, Term
from trtx.importer.traced.unknown import with_blocks
from trtx.importer.writer import expression_text
from trtx.netdef.syntax import Line
from trtx.weights.checkpoint import Record
from trtx.weights.trusted import users_code

if TYPE_CHECKING:
    from trtx.importer.checkpoint.translation import Translator


@dataclass(frozen=True)
class _Traced:
    outline: Outline
    known: dict[str, Record]  # by the function that stands for each in the outline


class Tracer:
    """Traces each module once, on tensors like those that an image of this shape brings it."""

    def __init__(self, live: LiveModel, wirings: Wirings, shape: tuple[int, ...], head: Record) -> None:
        self.live, self.wirings, self.shape, self.head = live, wirings, shape, head
        self.fixed: set[int] = set()  # the ids of the records whose trace must hold only for this size
        self._traces: dict[tuple[int, bool], _Traced] = {}

    @cached_property
    def arguments(self) -> dict[torch.nn.Module, Arguments]:
        return self.live.arguments(self.shape)

    def call(self, record: Record, path: str, tensors: Sequence[ast.expr], to: Translator) -> ast.expr:
        """Define the module's blocks with the translator, and return its call on `tensors`."""
        key = id(record), id(record) not in self.fixed
        if key not in self._traces:
            self._traces[key] = self._trace(record, free_sides=key[1])
        traced = self._traces[key]
        weights, top = traced.outline.weights, traced.outline.top
        to.made |= {f"{path}.{key}": weight_array(x) for key, x in weights.items() if key not in x.keys}
        unused = [key for key in self.live[record].state_dict() if key not in weights]
        to.ignored += [f"{path}.{pattern}" for pattern in unused_globs(unused, weights)]
        if len(tensors) == 1 and self.arguments[self.live[record]].is_list:
            tensors = _items(tensors[0], len(top.inputs))
        inputs, lines = _lines(top, path, traced, to)
        if record is self.head and heads.is_detector(record.attributes):
            lines, tables = own_heads.with_decoder(self.live[record], lines, Place(path))
            to.made |= {f"{path}.{key}": values for key, values in tables.items()}
        return to.define(record.class_name, inputs, lines, path, tensors)

    def _trace(self, record: Record, free_sides: bool) -> _Traced:
        arguments = self.arguments.get(self.live[record])
        if arguments is None or not arguments.shapes:
            raise TrtxError("the model never calls it with a tensor")
        module = _taking_tensors(self.live[record], arguments, record is self.head)
        inputs = [*map(torch.rand, arguments.shapes)]
        with users_code("running it"), torch.no_grad():
            module(*(x.clone() for x in inputs))  # the tracer would word its failure for from_module
            trace = tracing.trace_any_batch(module, inputs, free_sides)
            trace = trace or tracing.trace_one_batch(module, inputs, free_sides)
        inside = dict(self._known_inside(record))
        names = {path: f"Known_module_{number}" for number, path in enumerate(inside)}
        for step in trace.steps:
            step.stack = tuple(replace(x, class_name=names.get(x.path, x.class_name)) for x in step.stack)
        trace = with_blocks(trace, module, names.values())
        if trace.unknown:
            calls = dict.fromkeys(step.settings["what"] for step in trace.unknown)
            raise TrtxError(f"netdefs have no function for {'; '.join(calls)}")
        outline = Outline(trace, module)
        last, taken = outline.top.lines[-1], {*outline.known, *(line.key for line in outline.top.lines)}
        if last.inlinable and "out" not in taken:
            last.key = "out"
        return _Traced(outline, {names[path]: child for path, child in inside.items()})

    def _known_inside(self, record: Record, prefix: str = "") -> Iterator[tuple[str, Record]]:
        """Yield the outermost modules that have a wiring and take one tensor, each with its path."""
        for name, child in record.children.items():
            arguments = self.arguments.get(self.live[child])
            if arguments and len(arguments.leaves) == 1 and self.wirings.find(child):
                yield prefix + name, child
            else:
                yield from self._known_inside(child, f"{prefix}{name}.")


def _taking_tensors(module: torch.nn.Module, arguments: Arguments, is_head: bool) -> torch.nn.Module:
    """Return a twin of the module whose forward() takes only the tensors, one by one.

    A head's twin is in training mode, though its children are not, so that it stops before decoding.
    """
    kind = type(module)

    def forward(self: torch.nn.Module, *tensors: torch.Tensor) -> Any:
        positional, named = arguments.given(tensors)
        self.training = is_head
        result = kind.forward(self, *positional, **named)
        return own_heads.raw_outputs(self, result) if is_head else result

    twin = copy.copy(module)
    twin.__class__ = type(kind.__name__, (kind,), {"forward": forward})
    return twin


def _items(tensors: ast.expr, count: int) -> list[ast.expr]:
    if isinstance(tensors, ast.List):
        return tensors.elts
    return [ast.Subscript(tensors, ast.Constant(index)) for index in range(count)]


def _lines(
    block: Block, path: str, traced: _Traced, to: Translator
) -> tuple[tuple[str, ...], tuple[Line, ...]]:
    """Return the names of a block's inputs, and its lines."""
    lines = [replace(x, term=_defined(x.term, f"{path}.{x.key}", traced, to)) for x in block.lines]
    return definitions.inputs_and_lines(replace(block, lines=lines))


def _defined(term: Term, path: str, traced: _Traced, to: Translator) -> Term:
    """Return a copy of a term in which each module is a call of a block that the translator has."""
    inner = f"{path}.{term.settings['first']}" if term.function == "repeat" else path
    operands = [_defined(x, inner, traced, to) if isinstance(x, Term) else x for x in term.operands]
    call: Any
    if term.block:
        call = to.define(term.function, *_lines(term.block, path, traced, to), path)
    elif term.function in traced.known:
        call = to.call(traced.known[term.function], path)
    else:
        return replace(term, operands=operands)
    settings = {word.arg: Verbatim(expression_text(word.value)) for word in call.keywords}
    return Term(trees.callee(call), operands, settings)
