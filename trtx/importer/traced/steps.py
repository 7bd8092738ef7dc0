"""Records a traced module as a flat list of netdef calls, each with the modules that it ran inside."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from trtx.importer.traced.sizes import Shape, has_batch, has_sides, plain

OPERATORS = ("+", "-", "*", "/", "**")
MASK_LIMIT = 3e4  # stands for infinity in a mask: a .wts holds none, and FP16 has room to add a score to this


@dataclass(frozen=True)
class Frame:
    """One call of a module, as an entry of the module stack."""

    call: str
    path: str
    class_name: str


@dataclass(eq=False)
class Constant:
    """A tensor that does not depend on the inputs' values. It is worked out for a batch of 1."""

    tensor: torch.Tensor
    keys: tuple[str, ...] = ()  # its names in the state dict

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)


@dataclass(frozen=True)
class Formula:
    """A size as a netdef writes it. Each `{}` in the text stands for the name of one of the tensors."""

    text: str
    tensors: tuple[Step, ...]


def tensors_in(values: Iterable[Any]) -> list[Step]:
    """Return the steps among these operands or settings, with those whose sizes they read."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    found = (x for item in items for x in (item.tensors if isinstance(item, Formula) else [item]))
    return [x for x in found if isinstance(x, Step)]


@dataclass(eq=False)
class Step:
    function: str  # a netdef's function or operator, `input`, `item`, or `unknown`
    operands: list[Any] = field(default_factory=list)  # steps, numbers and sizes
    settings: dict[str, Any] = field(default_factory=dict)
    stack: tuple[Frame, ...] = ()  # outermost first, without the root
    weights: dict[str, Constant] = field(default_factory=dict)  # by suffix, which is empty for a Param
    shape: Shape = ()

    @property
    def sources(self) -> list[Step]:
        return tensors_in([*self.operands, *self.settings.values()])


Value = Step | Constant


class UnsupportedError(Exception):
    """No netdef can express an operation. The message completes "conv2d with ..."."""


@dataclass
class Recorder:
    """Collects the steps that translations add. `stack` and `result` describe the current operation."""

    steps: list[Step] = field(default_factory=list)
    stack: tuple[Frame, ...] = ()
    result: Shape = ()
    _params: dict[object, Step] = field(default_factory=dict)

    def add(self, function: str, *operands: Any, **settings: Any) -> Step:
        given = [self.operand(x, function in (*OPERATORS, "maximum", "minimum")) for x in operands]
        settings = {name: plain(value) for name, value in settings.items()}
        self.steps.append(Step(function, given, settings, self.stack))
        return self.steps[-1]

    def leaf(self, function: str, x: Value, weights: dict[str, Any], **settings: Any) -> Step:
        if any(isinstance(weight, Step) for weight in weights.values()):
            raise UnsupportedError("weights that depend on the input")
        step = self.add(function, x, **settings)
        step.weights = {suffix: weight for suffix, weight in weights.items() if weight is not None}
        return step

    def unknown(self, what: str, sources: Iterable[Step] = ()) -> Step:
        """Add a step that is an error only if an output depends on it and no user's block replaces it."""
        return self.add("unknown", *sources, what=what)

    def operand(self, x: Any, numbers: bool = False) -> Step | float:
        if isinstance(x, Step) or (numbers and has_sides(x) and not has_batch(x)):
            return x
        if isinstance(x, Constant) and not (numbers and not x.keys and not x.shape):
            return self._param(x)
        number = x.tensor.item() if isinstance(x, Constant) else x
        if not isinstance(number, int | float):
            raise UnsupportedError("the batch size as a number")
        return math.copysign(MASK_LIMIT, number) if abs(number) > 1e38 else number + 0  # which makes True 1

    def _param(self, constant: Constant) -> Step:
        stack = self.stack
        while stack and constant.keys and not any(k.startswith(f"{stack[-1].path}.") for k in constant.keys):
            stack = stack[:-1]
        identity = (constant.keys or constant, constant.shape, stack)
        if identity not in self._params:
            settings = {"shape": list(constant.shape or [1])}
            self._params[identity] = Step("Param", [], settings, stack, {"": constant})
            self.steps.append(self._params[identity])
        return self._params[identity]


TRANSLATIONS: dict[str, Callable[..., Any]] = {}

_Translation = TypeVar("_Translation", bound=Callable[..., Any])


def translates(*names: str) -> Callable[[_Translation], _Translation]:
    """Register a translation for these ATen operators.

    It is called with the recorder, the operator's first argument, and the other arguments by name.
    """

    def register(translation: _Translation) -> _Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def short(sizes: Sequence[Any]) -> Any:
    """Return a height and a width as one number if they are equal."""
    return sizes[0] if sizes[0] == sizes[-1] else list(sizes)


def live_steps(steps: Sequence[Step], outputs: Iterable[Step]) -> list[Step]:
    """Return the steps on which the outputs depend, and what is required of the inputs."""
    live = {*outputs, *(x for x in steps if x.function == "require" and x.operands[0].function == "input")}
    for step in reversed(steps):
        if step in live:
            live.update(step.sources)
    return [step for step in steps if step in live]
