"""Groups a trace's steps into blocks and lines, by the modules that they ran inside."""

from __future__ import annotations

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import torch

from trtx.importer.traced.formulas import with_formulas
from trtx.importer.traced.steps import Constant, Formula, Frame, Step, tensors_in
from trtx.importer.traced.translation import Trace

MAX_TERMS = 4  # calls on one line
MAX_WIDTH = 100  # characters of those calls, roughly
_WORDS = (
    "true",
    "false",
    "none",
    "null",
    "nearest",
    "bilinear",
    "bicubic",
    "border",
    "reflection",
    "float",
    "int32",
    "_",
)
_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "Param": "constant"}


@dataclass(eq=False)
class Term:
    """A call within a line. An operand that is a Step refers to the line or input that gives it."""

    function: str
    operands: list[Term | Step | Formula | float]
    settings: dict[str, Any]
    block: Block | None = None

    def walk(self) -> Iterator[Term]:
        yield self
        for operand in self.operands:
            if isinstance(operand, Term):
                yield from operand.walk()

    def reads(self) -> list[Step]:
        return [x for term in self.walk() for x in tensors_in([*term.operands, *term.settings.values()])]

    def slots(self) -> Iterator[tuple[str, Any, Any]]:
        """Yield the name, the container and the key of each value that a block's parameter could give."""
        for name, value in self.settings.items():
            if not tensors_in([value]):
                yield name, self.settings, name
            elif isinstance(value, list):
                yield from ((name, value, n) for n, item in enumerate(value) if not isinstance(item, Formula))


@dataclass
class Statement:
    """One line of a block, before its results have names."""

    key: str
    term: Term
    gives: list[Step]
    inlinable: bool = False  # it is no module and has no weights, so it may move into the line that reads it


@dataclass(eq=False)
class Block:
    inputs: list[Step]
    lines: list[Statement]
    outputs: list[Step]

    def structure(self) -> tuple[Any, ...]:
        """Return a key that is equal for blocks which differ only in their settings' values."""
        given = chain(self.inputs, *(line.gives for line in self.lines))
        numbers = {step: index for index, step in enumerate(given)}

        def form(x: Any) -> Any:
            if isinstance(x, Step):
                return of(x)
            if isinstance(x, Formula):
                return x.text, *map(of, x.tensors)
            return tuple(map(form, x)) if tensors_in([x]) else None

        def of(x: Term | Step | Formula | float) -> Any:
            if isinstance(x, Term):
                settings = tuple((name, form(value)) for name, value in x.settings.items())
                return x.function, x.block and x.block.structure(), settings, *map(of, x.operands)
            return (numbers[x],) if isinstance(x, Step) else form(x) or x

        return *((line.key, of(line.term)) for line in self.lines), *map(of, self.outputs)

    def terms(self) -> Iterator[Term]:
        """Yield the block's terms, each after those of the block that it calls."""
        for term in chain.from_iterable(line.term.walk() for line in self.lines):
            yield from term.block.terms() if term.block else ()
            yield term


@dataclass(eq=False)
class _Call:
    frame: Frame
    items: list[Step | _Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # with those of the calls inside it


def free_name(wanted: str, taken: Container[str]) -> str:
    """Return a valid variable name that is close to `wanted` and is not taken."""
    name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
    name = name if name.isidentifier() else f"m{name}"
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(each for each in names if each not in taken and is_variable(each))


def is_variable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name.lower() not in _WORDS


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _relative(path: str, parent: str) -> str | None:
    """Return the key of `path` within its parent's block, or None if no line can have that key."""
    key = path.removeprefix(f"{parent}.") if parent else path
    fits = _joined(parent, key) == path and re.fullmatch(r"\w[\w.-]*", key, re.ASCII)
    return key if fits and key.lower() not in _WORDS else None


class Outline:
    """Arranges a trace as blocks. `top` holds the layers, and `weights` every weight by its netdef key."""

    def __init__(self, trace: Trace, module: torch.nn.Module) -> None:
        with_formulas(list(trace.inputs.values()), trace.steps)
        self.modules = dict(module.named_modules(remove_duplicate=False))
        self.known = {*self.modules, *module.state_dict()}
        self.weights: dict[str, Constant] = {}
        self._taken: set[str] = set()
        self._readers: dict[Step, list[Step | None]] = defaultdict(list, {x: [None] for x in trace.outputs})
        root, calls = _Call(Frame("", "", "")), dict[tuple[Frame, ...], _Call]()
        for step in trace.steps:
            call = root
            for depth, frame in enumerate(step.stack, 1):
                if step.stack[:depth] not in calls:
                    call.items.append(calls.setdefault(step.stack[:depth], _Call(frame)))
                call = calls[step.stack[:depth]]
                call.steps.append(step)
            # A Param turns up while the child that reads it is running, and must come before that child.
            early = step.function == "Param" and call.items and isinstance(call.items[-1], _Call)
            call.items.insert(len(call.items) - bool(early), step)
            for source in step.sources:
                self._readers[source].append(step)
        self.top = self._simplified(
            Block(list(trace.inputs.values()), self._lines(root, ""), trace.outputs), ""
        )

    def _lines(self, call: _Call, path: str) -> list[Statement]:
        """Return the lines of one module call at `path`, which for a second call is not the module's own."""
        lines, home = [], call.frame.path
        for item in call.items:
            if isinstance(item, Step):
                lines.append(self._step_line(item, home, path))
                continue
            own = item.frame.path
            key = self._key(_relative(own, home), own.rpartition(".")[2], home, path)
            inner, first = _joined(path, key), item.items[0]
            if len(item.items) == 1 and isinstance(first, Step) and self._suits(first, own):
                lines.append(Statement(key, self._term(first, inner), [first]))
            elif item.frame.class_name == "Sequential" or (len(item.items) == 1 and isinstance(first, _Call)):
                for line in self._lines(item, inner):
                    lines.append(Statement(f"{key}.{line.key}", line.term, line.gives, line.inlinable))
            else:
                inside = set(item.steps)
                inputs = dict.fromkeys(x for step in item.steps for x in step.sources if x not in inside)
                outputs = [step for step in item.steps if not inside.issuperset(self._readers[step])]
                block = self._simplified(Block([*inputs], self._lines(item, inner), outputs), own)
                lines.append(Statement(key, Term(item.frame.class_name, [*inputs], {}, block), outputs))
        return lines

    def _suits(self, step: Step, path: str) -> bool:
        """Say whether a step's weights can go at this path without taking another weight's key."""
        keys = {_joined(path, suffix): weight for suffix, weight in step.weights.items()}
        return all(key in weight.keys or key not in self.known for key, weight in keys.items())

    def _step_line(self, step: Step, home: str, path: str) -> Statement:
        owners = [
            key.removesuffix(suffix).removesuffix(".")
            for suffix, weight in step.weights.items()
            for key in weight.keys
            if not suffix or key.rpartition(".")[2] == suffix
        ]
        owners = [owner for owner in owners if self._suits(step, owner)]
        natural = next(filter(None, (_relative(owner, home) for owner in owners)), None)
        key = self._key(natural, _NAMES.get(step.function, step.function.lower()), home, path)
        parent = home in owners and not any(_joined(path, suffix) in self.weights for suffix in step.weights)
        term = self._term(step, path if parent else _joined(path, key))
        if parent:
            term.settings["parent"] = True
        return Statement(key, term, [step], inlinable=not step.weights)

    def _term(self, step: Step, path: str) -> Term:
        self.weights.update({_joined(path, suffix): weight for suffix, weight in step.weights.items()})
        return Term(step.function, list(step.operands), dict(step.settings))

    def _key(self, natural: str | None, otherwise: str, home: str, path: str) -> str:
        """Return a free key for a line. One that is made up is no module's, so the probe never pairs them."""
        key, taken = natural, set[str]()
        while (
            key is None or _joined(path, key) in self._taken or (taken and _joined(home, key) in self.known)
        ):
            key = free_name(natural or otherwise, taken)
            taken.add(key)
        self._taken.add(_joined(path, key))
        return key

    def _simplified(self, block: Block, home: str) -> Block:
        """Inline the weightless lines that are read once, and merge repeated blocks."""
        uses = Counter(chain(block.outputs, *(line.term.reads() for line in block.lines)))
        inlinable = {
            line.gives[0]: line for line in block.lines if line.inlinable and uses[line.gives[0]] == 1
        }
        moved = set()
        for term in (line.term for line in block.lines if not line.term.block):
            for index, operand in enumerate(term.operands):
                source = inlinable.get(operand) if isinstance(operand, Step) else None
                terms = [*term.walk(), *source.term.walk()] if source else []
                if source and len(terms) <= MAX_TERMS and sum(map(_width, terms)) <= MAX_WIDTH:
                    term.operands[index] = source.term
                    moved.add(source.key)
        block.lines = [line for line in block.lines if line.key not in moved]
        is_free = _joined(home, "out") not in self.known and all(line.key != "out" for line in block.lines)
        if home and is_free and block.lines[-1].inlinable:
            block.lines[-1].key = "out"
        for end in range(len(block.lines))[::-1]:
            if end < len(block.lines):
                self._merge_repeats(block, end, home, uses)
        return block

    def _merge_repeats(self, block: Block, end: int, home: str, uses: Counter[Step]) -> None:
        """Merge the equal blocks that end a numbered container, each feeding the next, into one `repeat`."""
        lines, last = block.lines, block.lines[end]
        name, _, number = last.key.rpartition(".")
        container = self.modules.get(_joined(home, name)) if name else None
        if type(container) not in (torch.nn.Sequential, torch.nn.ModuleList) or not last.term.block:
            return
        if number != str(len(container._modules) - 1) or len(last.gives) != 1:  # type: ignore[union-attr]
            return

        def belongs(index: int) -> bool:
            line, before = lines[index], lines[index - 1].gives[-1] if index else block.inputs[0]
            return (
                line.key == f"{name}.{int(number) - end + index}"
                and line.term.operands == [before]
                and (index == end or uses[line.gives[0]] == 1)
                and _are_equal(line.term, last.term)
            )

        start = end + 1
        while start and belongs(start - 1):
            start -= 1
        if start < end:
            settings = {"n": end - start + 1, "first": int(number) - end + start}
            lines[start : end + 1] = [
                Statement(name, Term("repeat", [lines[start].term], settings), last.gives)
            ]


def _width(term: Term) -> int:
    """Estimate a call's length as text. It counts no digits, so that blocks of any sizes break alike."""

    def length(x: Any) -> int:
        if isinstance(x, list):
            return sum(map(length, x))
        return (
            0 if isinstance(x, Term) else len(re.sub(r"\d", "", x.text)) + 3 if isinstance(x, Formula) else 4
        )

    settings = (len(name) + length(value) for name, value in term.settings.items())
    return len(term.function) + length(term.operands) + sum(settings)


def _are_equal(a: Term, b: Term) -> bool:
    if not a.block or not b.block or a.function != b.function or a.block.structure() != b.block.structure():
        return False
    first, second = (
        [held[key] for x in each.terms() for _, held, key in x.slots()] for each in (a.block, b.block)
    )
    return first == second
