"""Records Python expressions as text in the netdef language."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from trtx.errors import Place, TrtxError


def users_line() -> Place:
    """Return the place in the user's code that called into this package."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno) if frame else Place("Python")


def _operator(pattern: str) -> Callable[..., Any]:
    return lambda *operands: written(pattern, *operands)


class Value:
    """An expression that is evaluated when the network is built.

    `names` holds the variables that it reads, each with its scope.
    """

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to us

    def __init__(self, text: str, names: frozenset[tuple[str, object]] = frozenset()) -> None:
        self.text, self.names = text, names

    def __repr__(self) -> str:
        return self.text

    def __call__(self, /, *positional: object, **settings: object) -> Value:
        for name in settings:
            if not name.isidentifier():
                raise TrtxError(f"{name!r} cannot name a setting", "use letters and _", place=users_line())
        slots = ["{}"] * len(positional) + [f"{name}={{}}" for name in settings]
        return written(f"{{}}({', '.join(slots)})", self, *positional, *settings.values())

    def __getitem__(self, index: object) -> Value:
        if not isinstance(index, slice):
            return written("{}[{}]", self, index)
        ends = (Value("") if end is None else end for end in (index.start, index.stop, index.step))
        return written("{}[{}:{}:{}]", self, *ends)

    c, h, w, shape = (property(_operator(f"{{}}.{name}")) for name in ("c", "h", "w", "shape"))

    __add__, __radd__ = _operator("({} + {})"), _operator("({1} + {0})")
    __sub__, __rsub__ = _operator("({} - {})"), _operator("({1} - {0})")
    __mul__, __rmul__ = _operator("({} * {})"), _operator("({1} * {0})")
    __truediv__, __rtruediv__ = _operator("({} / {})"), _operator("({1} / {0})")
    __floordiv__, __rfloordiv__ = _operator("({} // {})"), _operator("({1} // {0})")
    __mod__, __rmod__ = _operator("({} % {})"), _operator("({1} % {0})")
    __pow__, __rpow__ = _operator("({} ** {})"), _operator("({1} ** {0})")
    __and__, __rand__ = _operator("({} and {})"), _operator("({1} and {0})")
    __or__, __ror__ = _operator("({} or {})"), _operator("({1} or {0})")
    __neg__, __invert__, __abs__ = _operator("(-{})"), _operator("(not {})"), _operator("abs({})")
    __eq__, __ne__ = _operator("({} == {})"), _operator("({} != {})")
    __lt__, __le__ = _operator("({} < {})"), _operator("({} <= {})")
    __gt__, __ge__ = _operator("({} > {})"), _operator("({} >= {})")

    def __bool__(self) -> NoReturn:
        self._refuse("write net.when(test, a, b), & for `and`, | for `or`, and net.min or net.max")

    def __iter__(self) -> NoReturn:
        self._refuse('unpack it with net.add("name as a, b", ...), or use net.each')

    def __len__(self) -> NoReturn:
        self._refuse("use net.len")

    def __index__(self) -> NoReturn:
        self._refuse("use the language's own functions, such as net.repeat, net.int and net.sqrt")

    def _refuse(self, remedy: str) -> NoReturn:
        raise TrtxError(f"{self} has no value until the network is built", remedy, place=users_line())


def written(pattern: str, *operands: object) -> Value:
    """Return the expression made by putting the operands into a format string."""
    values = [as_value(operand) for operand in operands]
    return Value(pattern.format(*values), frozenset().union(*(value.names for value in values)))


def as_value(item: object) -> Value:
    match item:
        case Value():
            return item
        case np.ndarray() | np.generic():
            return as_value(item.tolist())
        case list() | tuple() | range():
            return written(f"[{', '.join(['{}'] * len(item))}]", *item)
        case bool() | None:
            return Value(str(item).lower())
        case int() | float() if isinstance(item, int) or math.isfinite(item):
            return Value(f"({item})" if item < 0 else str(item))
        case str():
            return Value(repr(item))
    raise TrtxError(
        f"{item if isinstance(item, float) else f'a {type(item).__name__}'} cannot be part of a network",
        "give finite numbers, lists, the network's own values, or a function under @net.define",
        place=users_line(),
    )
