"""Turns an outline into a netdef's definitions and lines.

Blocks of the same structure share one definition, which has a parameter for each setting that differs.
"""

import ast
import inspect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx.errors import Place
from trtx.importer import trees, writer
from trtx.importer.leaves import Call, Verbatim, literal
from trtx.importer.output import block_name
from trtx.importer.traced.formulas import axis_name
from trtx.importer.traced.outline import Block, Outline, Term, free_name, is_variable
from trtx.importer.traced.sizes import has_sides, in_example
from trtx.importer.traced.steps import Formula, Step
from trtx.netdef.arguments import FUNCTIONS
from trtx.netdef.syntax import Definition, Expression, Line, parse_signature

_OPERATORS = {"+": ast.Add(), "-": ast.Sub(), "*": ast.Mult(), "/": ast.Div(), "**": ast.Pow()}
MAX_PARAMETERS = 6  # with more, separate definitions are easier to read than a shared one
_HERE = Place("the traced module")


@dataclass(frozen=True)
class Written:
    """A netdef's text, with the names that its inputs and outputs were given."""

    text: str
    inputs: list[str]
    outputs: list[str]


def write(
    outline: Outline,
    inputs: Sequence[str],
    outputs: Sequence[str],
    blocks: Collection[str],
    use: Sequence[str],
    ignore: Sequence[str],
) -> Written:
    """Write an outline as a netdef. An input or output is renamed if its name is taken.

    `blocks` holds the names that new definitions must avoid. `use` and `ignore` are those sections.
    """
    builder, top = _Builder({*FUNCTIONS, *blocks}), outline.top
    groups: dict[object, list[Term]] = defaultdict(list)
    for term in top.terms():
        if term.block:
            groups[term.function, term.block.structure()].append(term)
    definitions = [builder.define(calls) for group in groups.values() for calls in _sharing(group)]

    # These share a namespace with the modules, so a probe would pair them with any of the same name.
    taken = {*outline.known, *(line.key for line in top.lines)}
    own = {line.gives[0]: line.key for line in top.lines if len(line.gives) == 1}
    names = {}
    for step, wanted in zip([*top.inputs, *top.outputs], [*inputs, *outputs], strict=True):
        names[step] = wanted if own.get(step) == wanted and is_variable(wanted) else free_name(wanted, taken)
        taken.add(names[step])
    shapes = {names[x]: _input_shape(x, top.inputs[0], names) for x in top.inputs}
    results = [names[x] for x in top.outputs]
    layers = builder.body(top, names, taken, latest=None)
    text = writer.netdef_text(shapes, layers, results, use=use, ignore=ignore, define=definitions)
    return Written(text, list(shapes), results)


def _sharing(calls: list[Term]) -> Iterator[list[Term]]:
    """Yield the groups of these calls that share a definition. The blocks inside them are defined already."""
    alike: dict[object, dict[Term, list[str]]] = defaultdict(dict)
    for call in calls:
        assert call.block
        terms = (term for line in call.block.lines for term in line.term.walk())
        values = [literal(held[key]) for term in terms for _, held, key in term.slots()]
        alike[call.block.structure()][call] = values
    for group in alike.values():
        varying = {column for column in zip(*group.values(), strict=True) if len(set(column)) > 1}
        parts = defaultdict(list)
        for call, values in group.items():
            parts[tuple(values) if len(varying) > MAX_PARAMETERS else ()].append(call)
        yield from parts.values()


def _input_shape(x: Step, first: Step, names: dict[Step, str]) -> list[Any]:
    """Return an input's shape in the example. A side that must equal the first input's follows that."""
    sides = enumerate(first.shape) if x is not first else ()
    shared = {
        size: Verbatim(f"{names[first]}.{axis_name(first, axis)}") for axis, size in sides if has_sides(size)
    }
    return [shared.get(size) or in_example(size) for size in x.shape[1:]]


def inputs_and_lines(block: Block) -> tuple[tuple[str, ...], tuple[Line, ...]]:
    """Return the names of a block's inputs, and its lines. The blocks that it calls are defined already."""
    definition = _Builder(set()).define([Term("Block", [], {}, block)])
    assert isinstance(definition.body, tuple)
    return definition.signature.positional, definition.body


class _Builder:
    def __init__(self, blocks: set[str]) -> None:
        self.blocks = blocks
        self.defaults: dict[str, dict[str, Any]] = {"repeat": {"first": 0}}

    def define(self, calls: list[Term]) -> Definition:
        """Return one definition for calls of the same structure, and rewrite the calls to use it."""
        blocks = [call.block for call in calls if call.block]
        name = block_name(calls[0].function)
        name = free_name(f"{name}Block" if name in FUNCTIONS else name, self.blocks)
        self.blocks.add(name)
        first, taken = blocks[0], {line.key for line in blocks[0].lines}
        params: dict[str, str] = {}  # by the values that they take
        defaults = self.defaults[name] = {}
        for lines in zip(*(block.lines for block in blocks), strict=True):
            for terms in zip(*(line.term.walk() for line in lines), strict=True):
                for slots in zip(*(term.slots() for term in terms), strict=True):
                    setting, container, key = slots[0]
                    values = [held[key] for _, held, key in slots]
                    if all(value == values[0] for value in values):
                        continue
                    if (text := literal(values)) not in params:
                        wanted = f"{lines[0].key}_{setting}" if setting in taken else setting
                        param = params[text] = free_name(wanted, taken)
                        taken.add(param)
                        commonest, times = Counter(map(literal, values)).most_common(1)[0]
                        if 2 * times > len(values):
                            defaults[param] = next(value for value in values if literal(value) == commonest)
                        for call, value in zip(calls, values, strict=True):
                            call.settings[param] = value
                    container[key] = Verbatim(params[text])
        for call in calls:
            call.function = name
        names = {}
        for step in first.inputs:
            names[step] = free_name("x", taken)
            taken.add(names[step])
        keywords = [f"{x}={literal(defaults[x])}" if x in defaults else x for x in params.values()]
        head = f"{name}({', '.join([*names.values(), *(['*'] if keywords else []), *keywords])})"
        body = self.body(first, names, taken, first.inputs[0])
        if len(first.outputs) > 1:
            results = ast.List([ast.Name(names[step]) for step in first.outputs])
            body.append(Line(free_name("results", taken), (), Expression(results, _HERE)))
        return Definition(*parse_signature(head, _HERE), tuple(body))

    def body(self, block: Block, names: dict[Step, str], taken: set[str], latest: Step | None) -> list[Line]:
        """Return a block's lines, and add the variables that they need to `names`.

        `latest` is the step that `_` stands for on the first line.
        """
        keys = {step: line.key for line in block.lines for step in line.gives}
        several = {step for line in block.lines if len(line.gives) > 1 for step in line.gives}

        def name_of(step: Step) -> str:
            if step not in names:
                is_own = is_variable(keys[step]) and step not in several
                names[step] = keys[step] if is_own else free_name(keys[step], taken)
                taken.add(names[step])
            return names[step]

        def spelt(x: Any) -> Any:
            if isinstance(x, Step):
                return Verbatim(name_of(x))
            if isinstance(x, Formula):
                return Verbatim(x.text.format(*map(name_of, x.tensors)))
            if isinstance(x, float) and abs(x) < 1e38:  # a graph holds it in float32, so fewer digits will do
                return float(str(np.float32(x)))
            return list(map(spelt, x)) if isinstance(x, list) else x

        def tree(x: Term | Step | Formula | float) -> ast.expr:
            if not isinstance(x, Term):
                return ast.Name(name_of(x)) if isinstance(x, Step) else trees.parse(literal(spelt(x)))
            if x.function in _OPERATORS:
                return ast.BinOp(tree(x.operands[0]), _OPERATORS[x.function], tree(x.operands[1]))
            if x.function == "item":
                return ast.Subscript(tree(x.operands[0]), ast.Constant(x.settings["index"]))
            settings, operands = self._non_default(x), [] if x.operands == [latest] else x.operands
            if x.function == "repeat":
                inner = x.operands[0]
                assert isinstance(inner, Term)
                operands = [settings.pop("n"), Term(inner.function, [], inner.settings)]
            settings = {name: spelt(value) for name, value in settings.items()}
            return trees.applied(Call(x.function, settings), [*map(tree, operands)])

        values = []
        for line in block.lines:
            values.append(Expression(tree(line.term), _HERE))
            latest = line.gives[-1]
        for step in (*(x for x in keys if x in several), *(block.outputs if len(block.outputs) > 1 else ())):
            name_of(step)
        return [
            Line(line.key, tuple(names[x] for x in line.gives if names.get(x, line.key) != line.key), value)
            for line, value in zip(block.lines, values, strict=True)
        ]

    def _non_default(self, term: Term) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        if term.function in FUNCTIONS:
            parameters = inspect.signature(FUNCTIONS[term.function].run).parameters
            defaults = {name: each.default for name, each in parameters.items()}
        else:
            defaults = self.defaults.get(term.function, {})
        return {
            name: value
            for name, value in term.settings.items()
            if name not in defaults or defaults[name] not in (value, (value, value))
        }
