"""`@trtx.plugin`: a user's reference function, kernel and shape rule, made into a Plugin."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from trtx.errors import Place, TrtxError, suggest
from trtx.graph import Shape, Symbolic, dims
from trtx.nvidia.plugins.definition import Definition, Field, Format, host_fields

# The inputs and fields are the kernel's argument, which CUDA holds to 4,096 bytes.
MAX_INPUTS = 16
MAX_VALUES = 512

Value: TypeAlias = bool | int | float | tuple[int | float, ...]
Settings: TypeAlias = Mapping[str, Value]

_KINDS = {"bool": bool, "int": int, "float": float}
_WANTED = {bool: "true or false", int: "a whole number of 32 bits", float: "a finite number of 32 bits"}


def plugin(
    kernel: str,
    *,
    shape: Callable[..., Sequence[Any]] | None = None,
    torch: bool = False,
    test_fields: Sequence[Settings] = (),
    test_shapes: Sequence[Sequence[Sequence[int]]] = (),
) -> Callable[[Callable[..., Any]], Plugin]:
    """Makes a plugin of a reference function, which gives it its name, its inputs and, after `*`, its fields.

    `shape` takes the inputs' shapes, and any fields by name. Without it the inputs and the result have one
    shape. With `torch`, the reference is given tensors rather than arrays. docs/plugins.md has the rest.
    """
    if not isinstance(kernel, str) or "TRTX_KERNEL" not in kernel:
        raise TrtxError(
            "a plugin needs the CUDA source of its kernel", 'write @trtx.plugin("TRTX_KERNEL { ... }")'
        )

    def declare(reference: Callable[..., Any]) -> Plugin:
        name, parameters = reference.__name__, inspect.signature(reference).parameters.values()
        inputs = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        plain = all(
            p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and (p.name in inputs) == (p.default is p.empty)
            for p in parameters
        )
        if not (plain and 1 <= len(inputs) <= MAX_INPUTS):
            raise TrtxError(
                f"{name} must take 1 to {MAX_INPUTS} tensors, then `*`, then its fields with their defaults",
                f"write it like `def {name}(x, *, scale=1.0)`",
            )
        defaults = {p.name: _default(p) for p in parameters if p.name not in inputs}
        fields = [_field(key, value) for key, value in defaults.items()]
        if sum(field.capacity for field in fields) > MAX_VALUES:
            raise TrtxError(f"{name}'s fields pass the limit of {MAX_VALUES} values", "make one an input")
        definition = Definition.versioned(name, kernel, len(inputs), fields)
        shapes = tuple(tuple(map(tuple, case)) for case in test_shapes)
        return Plugin(definition, inputs, defaults, reference, shape, torch, tuple(test_fields), shapes)

    return declare


@dataclass(frozen=True, eq=False)
class Plugin:
    definition: Definition
    inputs: tuple[str, ...]
    defaults: Settings
    reference: Callable[..., Any]
    rule: Callable[..., Sequence[Any]] | None
    torch: bool
    test_fields: tuple[Settings, ...]
    test_shapes: tuple[tuple[tuple[int, ...], ...], ...]

    @property
    def name(self) -> str:
        return self.definition.name

    def settings(self, given: Mapping[str, object]) -> dict[str, Value]:
        """Returns every field's value, in its default's type."""
        for name in given:
            if name not in self.defaults:
                raise TrtxError(f"{self.name} has no field {name}", suggest(name, self.defaults))
        return {
            name: _like(default, given.get(name, default), f"{self.name}'s {name}")
            for name, default in self.defaults.items()
        }

    def shape(self, inputs: Sequence[Shape], settings: Settings) -> Shape:
        shown = " and ".join(map(dims.show, inputs))
        if len(inputs) != len(self.inputs):
            raise TrtxError(f"{self.name} is given {shown}", f"it takes {', '.join(self.inputs)}")
        if self.rule is None:
            if len(set(inputs)) > 1:
                raise TrtxError(f"{self.name} cannot take {shown}", "its inputs must have one shape")
            result: Any = inputs[0]
        else:
            with blaming(f"{self.name} cannot take {shown}", self.reference.__code__.co_filename):
                wanted = inspect.signature(self.rule).parameters
                takes_all = any(p.kind is p.VAR_KEYWORD for p in wanted.values())
                result = self.rule(*inputs, **{k: v for k, v in settings.items() if takes_all or k in wanted})
        sizes = result if isinstance(result, tuple | list) else ()
        if not sizes or not all(isinstance(size, Integral | Symbolic) for size in sizes):
            raise TrtxError(
                f"{self.name}'s shape for {shown} is {result!r}",
                "a shape is a tuple of one or more whole numbers, the batch first; divide with //",
            )
        return tuple(size if isinstance(size, Symbolic) else int(size) for size in sizes)

    def compute(self, inputs: Sequence[np.ndarray], settings: Settings, shape: Shape) -> np.ndarray:
        """Runs the reference in FP32. It works on copies, so it may change them."""
        arrays: list[Any] = [np.array(x, np.float32, order="C") for x in inputs]
        file = self.reference.__code__.co_filename
        if self.torch:
            import torch

            arrays = [torch.from_numpy(array) for array in arrays]
        remedy = "" if self.torch else "it is given NumPy arrays; for tensors, pass torch=True to trtx.plugin"
        with blaming(f"{self.name}'s reference fails", file, remedy), np.errstate(all="ignore"):
            value = self.reference(*arrays, **settings)
            result = np.asarray(value.detach() if hasattr(value, "detach") else value).astype(np.float32)
        if result.shape != shape:
            raise TrtxError(
                f"{self.name}'s reference gives {dims.show(result.shape)}, not {dims.show(shape)}",
                "correct the reference, or give trtx.plugin a shape= that agrees with it",
                place=Place(file, self.reference.__code__.co_firstlineno),
            )
        return result

    def fields(self, inputs: Sequence[Shape], settings: Settings, layout: Format) -> dict[str, np.ndarray]:
        """Returns the fields that its creator is given."""
        own = {
            field.name: np.array(settings[field.name], field.type, ndmin=1)
            for field in self.definition.fields
        }
        if self.shape(inputs, settings) == inputs[0]:  # which the host code assumes
            return own | {"trtx_format": np.array([layout], np.int32)}
        return own | host_fields(lambda *shapes: self.shape(shapes, settings), inputs, layout)

    def attributes(
        self, inputs: Sequence[Sequence[int]], given: Mapping[str, object]
    ) -> dict[str, list[Any]]:
        """Returns the fields as an ONNX node's attributes. A size of -1 is chosen at run time."""
        shapes = [tuple(dims.symbol(f"axis{i}") if n < 0 else n for i, n in enumerate(x)) for x in inputs]
        return {
            k: array.tolist() for k, array in self.fields(shapes, self.settings(given), Format.FLOAT).items()
        }


@contextmanager
def blaming(cause: str, file: str, remedy: str = "") -> Iterator[None]:
    """Turns what a user's code raises into a message that names the line of their file."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        if isinstance(error, TrtxError):  # the netdef finds an input's stride by the type of the error
            raise type(error)(cause, f"{Place(file, line)}: {error.cause}", *error.hints) from error
        said = error.msg if isinstance(error, SyntaxError) else str(error)
        reason = f"{Place(file, line)}: {type(error).__name__}" + (f": {said}" if said else "")
        raise TrtxError(cause, reason, remedy) from error


def _default(parameter: inspect.Parameter) -> Value:
    """Returns a field's default, in the type that its annotation names, or else its own."""
    given, what = parameter.default, f"the default of {parameter.name}"
    if isinstance(given, tuple | list):
        if len(given) < 2:
            raise TrtxError(f"{what} is {given!r}", "give one number, or a tuple of two or more")
        whole = "float" not in str(parameter.annotation) and all(isinstance(n, Integral) for n in given)
        return _like((0 if whole else 0.0,) * len(given), given, what)
    own = bool if isinstance(given, bool) else int if isinstance(given, Integral) else float
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    return _like(_KINDS.get(annotation, own)(), given, what)


def _field(name: str, default: Value) -> Field:
    values = default if isinstance(default, tuple) else (default,)
    return Field(name, "float32" if isinstance(values[0], float) else "int32", len(values), values)


def _like(model: Value, value: Any, what: str) -> Any:
    """Converts the value to the type of `model`."""
    if isinstance(model, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(model):
            raise TrtxError(f"{what} is {_shown(value)}", f"it must be a list of {len(model)} numbers")
        return tuple(_like(model[0], item, f"one of {what}") for item in value)
    kind = type(model)
    if isinstance(value, Real):
        number: Any = value
        if kind is float and abs(number) <= float(np.finfo(np.float32).max):
            return float(number)
        if abs(number) < 2**31 and number == kind(number):
            return kind(number)
    raise TrtxError(f"{what} is {_shown(value)}", f"it must be {_WANTED[kind]}")


def _shown(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"a list of {len(value)}"
    return repr(value) if isinstance(value, Real | str | None) else "not a fixed number"
