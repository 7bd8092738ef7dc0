"""Matching a call to a signature, and checking its values against a function's annotations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from trtx.errors import TrtxError, suggest
from trtx.graph import Dim, Node, Symbolic
from trtx.graph.dims import show
from trtx.netdef.syntax import Definition, Signature

MAX_SETTING = 2**31 - 1  # TensorRT 8.6 holds sizes in 32 bits


@dataclass(frozen=True)
class Kind:
    """What an argument may be. `convert` gives its usual form, or None for a value of another kind."""

    description: str
    convert: Callable[[Any], Any]

    def check(self, value: object, what: str) -> Any:
        converted = self.convert(value)
        if converted is None:
            raise TrtxError(f"{what} is {describe(value)}", f"it must be {self.description}")
        return converted


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _whole(value: Any, minimum: int = -MAX_SETTING) -> int | None:
    if is_number(value) and abs(value) > MAX_SETTING:
        raise TrtxError(f"{value:,} passes the limit of {MAX_SETTING:,} for a size or a count", "check it")
    return int(value) if is_number(value) and value == int(value) and value >= minimum else None


def _size(value: Any) -> Dim | None:
    return value if isinstance(value, Symbolic) else _whole(value)


def _tensor(value: Any) -> Node | None:
    return value if isinstance(value, Node) else None


def _several(convert: Callable[[Any], Any], count: int | None = None) -> Callable[[Any], Any]:
    """A list as a tuple. One value stands for a list of one, or for `count` equal ones."""

    def convert_all(value: Any) -> tuple[Any, ...] | None:
        items = tuple(map(convert, value if isinstance(value, list) else [value] * (count or 1)))
        return items if items and len(items) == (count or len(items)) and None not in items else None

    return convert_all


def _tensors(value: Any) -> tuple[Node, ...] | None:
    items = value if isinstance(value, list) else [value]
    return _several(_tensor)([x for item in items for x in (item if isinstance(item, list) else [item])])


WHOLE = Kind("a whole number", _whole)
COUNT = Kind("a whole number, 1 or more", lambda value: _whole(value, 1))
AMOUNT = Kind("a whole number, 0 or more", lambda value: _whole(value, 0))
SIZES = Kind("a list of whole numbers", _several(_size))
TENSOR = Kind("a tensor", _tensor)
TENSORS = Kind("one or more tensors", _tensors)

Count = Annotated[int, COUNT]
Amount = Annotated[int, AMOUNT]
Counts = Annotated[tuple[int, ...], Kind("a list of whole numbers, 1 or more", _several(COUNT.convert))]
Axes = Annotated[tuple[int, ...], Kind("an axis or a list of axes", _several(_whole))]
Position = Annotated[Dim, Kind("a whole number", _size)]
Sizes = Annotated[tuple[Dim, ...], SIZES]
Sides = Annotated[tuple[Dim, Dim], Kind("a size, or [height, width]", _several(_size, 2))]
Window = Annotated[tuple[int, int], Kind("a whole number from 1, or two", _several(COUNT.convert, 2))]
Padding = Annotated[tuple[int, int], Kind("a whole number from 0, or two", _several(AMOUNT.convert, 2))]
Tensors = Annotated[tuple[Node, ...], TENSORS]
Operand = Annotated[
    Any,
    Kind("a tensor, a number or a list", lambda x: x if is_number(x) or isinstance(x, Node | list) else None),
]
Epsilon = Annotated[float, Kind("a number, 0 or more", lambda x: x if is_number(x) and x >= 0 else None)]

_PLAIN = {
    Node: TENSOR,
    int: WHOLE,
    float: Kind("a number", lambda value: float(value) if is_number(value) else None),
    bool: Kind("true or false", lambda value: bool(value) if value in (True, False) else None),
}


def _kind(annotation: Any) -> Kind:
    options = get_args(annotation)
    if get_origin(annotation) is Annotated:
        return options[1]
    if get_origin(annotation) is Literal:
        return Kind(" or ".join(options), lambda value: value if value in options else None)
    return _kind(options[0]) if type(None) in options else _PLAIN[annotation]


@dataclass(frozen=True)
class Function:
    """A Python function that netdefs can call. Its first parameter is the Site."""

    signature: Signature
    run: Callable[..., Any]
    kinds: dict[str, Kind]

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in their usual forms. An optional one that is none is left to its default."""
        return {
            name: self.kinds[name].check(value, f"{self.signature.name}'s {name}")
            for name, value in arguments.items()
            if value is not None or name in self.signature.required
        }


FUNCTIONS: dict[str, Function] = {}

_Run = TypeVar("_Run", bound=Callable[..., Any])


def function(name: str) -> Callable[[_Run], _Run]:
    """Enter a function in the table. A lone positional `Tensors` takes all the positional arguments."""

    def register(run: _Run) -> _Run:
        _, *parameters = inspect.signature(run).parameters.values()
        kinds = {p.name: _kind(p.annotation) for p in parameters}
        positional = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        signature = Signature(
            name,
            positional,
            tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
            frozenset(p.name for p in parameters if p.default is p.empty),
            variadic=[kinds[first] for first in positional] == [TENSORS],
        )
        FUNCTIONS[name] = Function(signature, run, kinds)
        return run

    return register


def match(signature: Signature, positional: list[Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name."""
    if signature.variadic:
        positional = [positional]
    if len(positional) > len(signature.positional):
        raise TrtxError(
            f"{signature.name} is given {len(positional)} unnamed arguments, and takes "
            f"{len(signature.positional)}",
            f"name the settings: {usage(signature)}",
        )
    arguments = dict(zip(signature.positional, positional, strict=False))
    for name in settings:
        if name in arguments:
            raise TrtxError(f"{signature.name} is given {name} twice", f"call it as {usage(signature)}")
        check_setting(signature, name)
    return arguments | settings


def check_setting(signature: Signature, name: str) -> None:
    if name not in signature.positional + signature.keywords:
        raise TrtxError(
            f"{signature.name} has no setting {name}",
            suggest(name, signature.keywords) or f"call it as {usage(signature)}",
        )


def usage(signature: Signature) -> str:
    return f"{signature.name}({', '.join([*signature.positional, *(f'{n}=' for n in signature.keywords)])})"


def describe(value: object) -> str:
    if isinstance(value, Node):
        article = {"float": "a", "int32": "an int32", "bool": "a bool"}[value.type]
        return f"{article} tensor of {show(value.shape)}"
    if isinstance(value, Function | Definition):
        return f"the function {value.signature.name}"
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value[:8]))}{', ...' * (len(value) > 8)}]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
