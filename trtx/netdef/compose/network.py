"""Collects a netdef call by call, and remembers the line of Python that made each entry."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import yaml

from trtx.errors import Place, TrtxError
from trtx.formats.yamlfile import Document, Keys
from trtx.netdef.compose.values import Value, as_value, users_line, written
from trtx.netdef.parsing import VERSION
from trtx.netdef.syntax import check_name, parse_line


@dataclass(frozen=True)
class _Placed(Document):
    places: dict[Keys, Place] = field(default_factory=dict)

    def place(self, *keys: str | int) -> Place:
        nearest = (self.places.get(keys[:depth]) for depth in range(len(keys), 0, -1))
        return next(filter(None, nearest), Place(self.file))


@dataclass(eq=False)
class _Scope:
    """Holds the names of one namespace: the params, the top level, or a block."""

    keys: Keys  # of its lines
    names: set[str] = field(default_factory=set)

    def variable(self, name: str) -> Value:
        self.names.add(name)
        return Value(name, frozenset({(name, self)}))


class Network:
    """A netdef in Python. `trtx.build` and `trtx.compare` take it in place of a config.

    Every block and function of the language is an attribute, as in `net.Conv(x, c=16)`. The keywords here
    are the netdef's sections of those names. By default its weights are weights/NAME.wts.
    """

    def __init__(
        self,
        name: str = "network",
        *,
        use: str | Sequence[str] = (),
        plugins: str | Sequence[str | dict[str, Any]] = (),
        ignore: str | Sequence[str] = (),
        prefix: str = "",
        extends: str = "",
    ) -> None:
        self._name = name
        self._data: dict[str, Any] = {"netdef": VERSION}
        self._places: dict[Keys, Place] = {}
        self._params, self._scope = _Scope(("params",)), _Scope(("layers",))
        self._keys: dict[str, str] = {}  # of the top-level lines that were given a name to be read by
        for section, words in (("use", use), ("plugins", plugins), ("ignore", ignore)):
            for word in words if isinstance(words, list | tuple) else [words]:
                self._append(section, word if isinstance(word, dict) else str(word))
        for section, text in (("prefix", prefix), ("extends", extends)):
            if text:
                self._put((section,), str(text))

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_") and name != "_":
            raise AttributeError(name)
        return Value(name)

    def param(self, name: str, default: object, *, fit: bool = False) -> Value:
        """Declare a value that a build can override. With `fit`, it comes from the weights."""
        self._put(("params", check_name(name, users_line())), self._text(default, self._params))
        if fit:
            self._append("fit", name)
        return self._params.variable(name)

    def variant(self, name: str, /, **params: object) -> None:
        """Declare a named set of values for the params."""
        self._put(("variants", name), {key: self._text(x, self._params) for key, x in params.items()})

    def defaults(self, name: str, /, **settings: object) -> None:
        """Set new defaults for a block's or a function's settings."""
        for key, value in settings.items():
            self._put(("defaults", name, key), self._text(value, self._params))

    def input(self, name: str, shape: object) -> Value:
        """Declare an input. Its shape leaves the batch out."""
        self._put(("inputs", check_name(name, users_line())), self._text(shape, self._params))
        return self._scope.variable(name)

    def add(self, key: str | int, value: object) -> Any:
        """Add a line under its PyTorch name. A key like `"cv1 as a, b"` unpacks a list into a tuple."""
        key, scope = str(key), self._scope
        text = self._text(value, scope)
        line = parse_line(key, text, users_line())
        names = line.aliases or (line.key,)
        if not _is_name(names[0]):  # such as 0, or fc.weight
            names = (f"_{len(self._places)}",)
            key, self._keys[names[0]] = f"{key} as {names[0]}", line.key
        for name in scope.names & {line.key, *names}:
            raise TrtxError(f"{name} is already taken", "choose another name", place=users_line())
        self._put((*scope.keys, key), text)
        scope.names.add(line.key)
        results = tuple(map(scope.variable, names))
        return results if len(results) > 1 else results[0]

    def output(self, *results: Value | str) -> None:
        """Mark outputs, each of which is a result of `add` or a layer's name."""
        for result in results:
            name = result if isinstance(result, str) else self._text(result, self._scope)
            if not isinstance(result, str) and name not in self._scope.names:
                raise TrtxError(f"{name} has no name", "give it one with net.add", place=users_line())
            self._append("outputs", self._keys.get(name, name))

    def when(self, test: object, then: object, otherwise: object) -> Value:
        """Return `then if test else otherwise`, which is decided when the network is built."""
        return written("({1} if {0} else {2})", test, then, otherwise)

    def define(self, function: Callable[..., object]) -> Value:
        """Make a block of the decorated function. It runs once, and what it adds are the block's lines."""
        parameters = inspect.signature(function).parameters
        bare = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else as_value(p.default))
            for p in parameters.values()
        ]
        key = f"{function.__name__}{inspect.Signature(bare)}"
        outer, self._scope = self._scope, _Scope(("define", key))
        try:
            result = function(**{name: self._scope.variable(name) for name in parameters})
            lines = self._data.get("define", {}).get(key)
            if not lines:
                self._put(("define", key), self._text(result, self._scope))
            elif result is not None and str(result) not in re.split(r"\s+as\s+", [*lines][-1]):
                self.add("out", result)
        finally:
            self._scope = outer
        self._places["define", key] = users_line()
        return Value(function.__name__)

    def document(self) -> Document:
        """Return the netdef as if it had been read from YAML."""
        for section, method in (("inputs", "input"), ("layers", "add"), ("outputs", "output")):
            if not {section, "extends"} & self._data.keys():
                raise TrtxError(f"the network has no {section}", f"call net.{method}", place=self._name)
        return _Placed(self._name, deepcopy(self._data), {}, dict(self._places))

    def __str__(self) -> str:
        """Return the same netdef as YAML."""
        return yaml.safe_dump(self._data, sort_keys=False, width=float("inf"), allow_unicode=True)

    def _text(self, item: object, scope: _Scope) -> str:
        value = as_value(item)
        for name, home in value.names:
            if home is not (scope if name in scope.names else self._params):
                raise TrtxError(
                    f"{name} belongs to another block or network, or a later name hides it",
                    "pass it as an argument, or rename it",
                    place=users_line(),
                )
        return value.text

    def _put(self, keys: Keys, value: object) -> None:
        if keys in self._places:
            cause = f"{keys[-1]} is already given at {self._places[keys]}"
            raise TrtxError(cause, "remove or rename one", place=users_line())
        section: Any = self._data
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]], self._places[keys] = value, users_line()

    def _append(self, section: str, word: object) -> None:
        words = self._data.setdefault(section, [])
        self._places[section, len(words)] = users_line()
        words.append(word)


def _is_name(key: str) -> bool:
    return key.isidentifier() and not keyword.iskeyword(key)
