"""An outline as a netdef's text. Blocks of one form share a definition, with params where they differ."""

import inspect
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtx.importer.leaves import Word, literal
from trtx.importer.output import block_name
from trtx.importer.traced.outline import Block, Outline, Term, free_name, is_variable
from trtx.importer.traced.steps import OPERATORS, Step
from trtx.netdef.arguments import FUNCTIONS

_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 3}


@dataclass(frozen=True)
class Written:
    text: str
    inputs: list[str]
    outputs: list[str]


def write(
    outline: Outline,
    inputs: Sequence[str],
    outputs: Sequence[str],
    blocks: Collection[str],
    sections: Mapping[str, Sequence[str]],
) -> Written:
    """The names are those wanted, and may change. `blocks` are taken. `sections` hold lists of text."""
    writer, top = _Writer({*FUNCTIONS, *blocks}), outline.top
    forms: dict[object, list[Term]] = defaultdict(list)
    for term in top.terms():
        if term.block:
            forms[term.function, term.block.form()].append(term)
    definitions = [row for calls in list(forms.values()) for row in writer.define(calls)]

    # These share a namespace with the modules, so a probe would pair them with any of the same name.
    taken = {*outline.known, *(line.key for line in top.lines)}
    own = {line.gives[0]: line.key for line in top.lines if len(line.gives) == 1}
    names = {}
    for step, wanted in zip([*top.inputs, *top.outputs], [*inputs, *outputs], strict=True):
        names[step] = wanted if own.get(step) == wanted and is_variable(wanted) else free_name(wanted, taken)
        taken.add(names[step])
    rows = [
        "netdef: 1",
        *(f"{name}: {json.dumps(list(items))}" for name, items in sections.items() if items),
        *(["define:", *definitions] if definitions else []),
        "inputs:",
        *(f"  {names[step]}: {literal(step.shape[1:])}" for step in top.inputs),
        "layers:",
        *(f"  {row}" for row in writer.body(top, names, taken, latest=None)),
        f"outputs: [{', '.join(names[step] for step in top.outputs)}]",
    ]
    return Written("\n".join(rows) + "\n", *([names[x] for x in each] for each in (top.inputs, top.outputs)))


class _Writer:
    def __init__(self, blocks: set[str]) -> None:
        self.blocks = blocks
        self.defaults: dict[str, dict[str, Any]] = {"repeat": {"first": 0}}

    def define(self, calls: list[Term]) -> Iterable[str]:
        """The definition for calls of one form. It renames them, and gives them their settings."""
        blocks = [call.block for call in calls if call.block]
        name = block_name(calls[0].function)
        name = free_name(f"{name}Block" if name in FUNCTIONS else name, self.blocks)
        self.blocks.add(name)
        first, taken = blocks[0], {line.key for line in blocks[0].lines}
        params: dict[str, str] = {}  # by the values that they take
        defaults = self.defaults[name] = {}
        for lines in zip(*(block.lines for block in blocks), strict=True):
            for terms in zip(*(line.term.walk() for line in lines), strict=True):
                for setting in terms[0].settings:
                    values = [term.settings[setting] for term in terms]
                    if all(value == values[0] for value in values):
                        continue
                    if (spelt := literal(values)) not in params:
                        wanted = f"{lines[0].key}_{setting}" if setting in taken else setting
                        param = params[spelt] = free_name(wanted, taken)
                        taken.add(param)
                        usual, times = Counter(map(literal, values)).most_common(1)[0]
                        if 2 * times > len(values):
                            defaults[param] = next(value for value in values if literal(value) == usual)
                        for call, value in zip(calls, values, strict=True):
                            call.settings[param] = value
                    terms[0].settings[setting] = Word(params[spelt])
        for call in calls:
            call.function = name
        names = {}
        for step in first.inputs:
            names[step] = free_name("x", taken)
            taken.add(names[step])
        keywords = [f"{x}={literal(defaults[x])}" if x in defaults else x for x in params.values()]
        yield f"  {name}({', '.join([*names.values(), *['*'] * bool(keywords), *keywords])}):"
        yield from (f"    {row}" for row in self.body(first, names, taken, first.inputs[0]))
        if len(first.outputs) > 1:
            yield f"    {free_name('results', taken)}: [{', '.join(names[step] for step in first.outputs)}]"

    def body(self, block: Block, names: dict[Step, str], taken: set[str], latest: Step | None) -> list[str]:
        """Adds to `names` those that the lines need. `latest` is `_` at the start."""
        keys = {step: line.key for line in block.lines for step in line.gives}
        several = {step for line in block.lines if len(line.gives) > 1 for step in line.gives}

        def name_of(step: Step) -> str:
            if step not in names:
                is_own = is_variable(keys[step]) and step not in several
                names[step] = keys[step] if is_own else free_name(keys[step], taken)
                taken.add(names[step])
            return names[step]

        def spell(x: Term | Step | float, binding: int = 0) -> str:
            if not isinstance(x, Term):
                return (
                    name_of(x)
                    if isinstance(x, Step)
                    else f"({literal(x)})"
                    if binding > 2 and x < 0
                    else literal(x)
                )
            if x.function in OPERATORS:
                own = _BINDING[x.function]
                text = f"{spell(x.operands[0], own + (own > 2))} {x.function} {spell(x.operands[1], own + 1)}"
                return f"({text})" if own < binding else text
            if x.function == "item":
                return f"{spell(x.operands[0])}[{x.settings['index']}]"
            settings = self._stated(x)
            if x.function == "repeat":
                inner = x.operands[0]
                assert isinstance(inner, Term)
                tensors = [settings.pop("n"), spell(Term(inner.function, [], inner.settings))]
            else:
                tensors = [] if x.operands == [latest] else [spell(operand) for operand in x.operands]
            return f"{x.function}({', '.join([*tensors, *(f'{k}={v}' for k, v in settings.items())])})"

        texts = []
        for line in block.lines:
            texts.append(spell(line.term))
            latest = line.gives[-1]
        for step in (*(x for x in keys if x in several), *(block.outputs if len(block.outputs) > 1 else ())):
            name_of(step)
        rows = []
        for line, text in zip(block.lines, texts, strict=True):
            aliases = ", ".join(names[step] for step in line.gives if names.get(step, line.key) != line.key)
            rows.append(f"{line.key} as {aliases}: {text}" if aliases else f"{line.key}: {text}")
        return rows

    def _stated(self, term: Term) -> dict[str, str]:
        """The settings that differ from their defaults."""
        if term.function in FUNCTIONS:
            parameters = inspect.signature(FUNCTIONS[term.function].run).parameters
            defaults = {name: each.default for name, each in parameters.items()}
        else:
            defaults = self.defaults.get(term.function, {})
        return {
            name: literal(value)
            for name, value in term.settings.items()
            if name not in defaults or defaults[name] not in (value, (value, value))
        }
