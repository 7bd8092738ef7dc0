"""A plugin as data: a kernel and its fields. The C++ library and the Python plugin are both made from it."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np

from trtx.errors import TrtxError
from trtx.graph import Dim, Shape, Symbolic, dims

SHAPE_CAPACITY = 128
POSITIONS = 1024  # more than any plugin's inputs have axes; spec.cu has it too
SPEC_FIELD = "trtx_spec"  # holds a layer's LayerSpec, if it has one


def cuda_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Format(IntEnum):
    """A tensor's type and layout. Plans store these numbers, and library.cu has them too."""

    FLOAT = 0
    HALF = 1
    HALF_CHANNELS_LAST = 2  # HWC8, in which FP16 convolutions already work
    HALF_BLOCKED = 3  # CHW32, which INT8 convolutions write: [batch, channels / 32, height, width, 32]
    INT32 = 4
    UINT8 = 5

    @property
    def type(self) -> str:
        """Its member of TensorRT's DataType."""
        return self.name.partition("_")[0]

    @property
    def dtype(self) -> str:
        """Its type, as NumPy names it."""
        return {"FLOAT": "float32", "HALF": "float16"}.get(self.type, self.type.lower())

    @property
    def layout(self) -> str:
        """Its member of TensorRT's TensorFormat."""
        return {Format.HALF_CHANNELS_LAST: "HWC8", Format.HALF_BLOCKED: "CHW32"}.get(self, "LINEAR")


@dataclass(frozen=True)
class Field:
    name: str
    type: Literal["int32", "float32"]
    capacity: int = 1  # more than 1 makes it an array
    default: tuple[float, ...] = ()  # the first values; the rest are 0

    @property
    def declaration(self) -> str:
        kind = int if self.type == "int32" else float
        count = f"[{self.capacity}]" if self.capacity > 1 else ""
        values = ", ".join(str(kind(value)) for value in self.default)
        return f"{kind.__name__} {self.name}{count} = {{{values}}};"


# Every plugin has these, for its host code.
HOST_FIELDS = (Field("trtx_format", "int32"), Field("trtx_shape", "int32", SHAPE_CAPACITY))


@dataclass(frozen=True)
class Definition:
    name: str
    version: str
    kernel: str  # CUDA that defines `kernels`; prelude.cu says what it may use
    inputs: int  # at most
    fields: tuple[Field, ...]
    outputs: int = 1  # at most
    kernels: tuple[str, ...] = ("trtx_kernel",)  # none, if every layer brings its own cubins
    nvcc_options: tuple[str, ...] = ()  # beside those of every library

    @staticmethod
    def versioned(name: str, kernel: str, inputs: int, fields: Sequence[Field]) -> Definition:
        """Makes a definition whose version is a hash, so that TensorRT takes an edited kernel for another."""
        for word in (name, *(field.name for field in fields)):
            check_identifier(word)
        content = repr((kernel, inputs, [field.declaration for field in fields]))
        version = f"trtx-{hashlib.sha256(content.encode()).hexdigest()[:12]}"
        return Definition(name, version, kernel, inputs, tuple(fields))

    @property
    def device_source(self) -> str:
        members = " ".join(field.declaration for field in self.fields) or "int none;"
        return "\n".join(
            [
                f"#define TRTX_INPUTS {self.inputs}",
                f"#define TRTX_OUTPUTS {self.outputs}",
                f"struct Fields {{ {members} }};",
                cuda_source("prelude.cu"),
                f'#line 1 "{self.name}"',
                self.kernel,
            ]
        )

    @property
    def library_source(self) -> str:
        members = [(field, field.name) for field in HOST_FIELDS]
        members += [(field, f"fields.{field.name}") for field in self.fields]
        listed = " ".join(
            f'X("{f.name}", {member}, k{f.type.upper()}, {f.capacity})' for f, member in members
        )
        host_members = " ".join(field.declaration for field in HOST_FIELDS)
        return "\n".join(
            [
                self.device_source,
                f'#define TRTX_NAME "{self.name}"',
                f'#define TRTX_VERSION "{self.version}"',
                f"struct Stored {{ int inputs; {host_members} Fields fields; }};",
                f"#define TRTX_STORED(X) {listed}",
                f"#define TRTX_KERNELS {' '.join(f'::{name},' for name in self.kernels)}",
                '#line 1 "spec.cu"',
                cuda_source("spec.cu"),
                '#line 1 "library.cu"',
                cuda_source("library.cu"),
            ]
        )


def check_identifier(name: str) -> None:
    if not re.fullmatch(r"(?!trtx_)[A-Za-z_][A-Za-z0-9_]*", name):
        raise TrtxError(
            f"{name!r} cannot name a plugin or a field",
            "use ASCII letters, digits and _, and start with neither a digit nor trtx_",
        )


@dataclass(frozen=True)
class Library:
    """A plugin that an existing shared library registers."""

    name: str
    version: str
    path: str


@dataclass(frozen=True)
class Use:
    """One layer's plugin and settings."""

    definition: Definition | Library
    fields: Mapping[str, np.ndarray]
    shown: tuple[tuple[str, object], ...] = ()  # the settings, as the netdef gave them

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.shown)
        return f"{self.definition.name}({settings})" if settings else self.definition.name


def host_fields(rule: Callable[..., Shape], inputs: Sequence[Shape], layout: Format) -> dict[str, np.ndarray]:
    """Returns the fields that give a layer with no spec its inputs' format and its output's shape.

    The shape is its rank, then for each axis a polynomial in the inputs' sizes: the number of terms, then
    for each a coefficient, the number of factors, and for each of those `8 * input + axis`.
    A factor that is first divided, rounding down, adds `POSITIONS * (divisor - 1)`.
    """
    try:
        shape = rule(*_by_position(inputs, divided=False))
    except TrtxError:  # the rule relies on a size being a multiple of something
        shape = rule(*_by_position(inputs, divided=True))
    program = [len(shape)]
    for size in shape:
        program.append(len(dims.terms(size)))
        for factors, coefficient in dims.terms(size):
            program += [coefficient, len(factors), *map(int, factors)]
    if len(program) > SHAPE_CAPACITY:
        raise TrtxError("the plugin's shape rule has too many terms", "build with a fixed size")
    return {"trtx_format": np.array([layout], np.int32), "trtx_shape": np.array(program, np.int32)}


def _by_position(inputs: Sequence[Shape], divided: bool) -> list[Shape]:
    """Rewrites the shapes, with each run-time size in terms of the first axis that reveals it."""
    revealed: dict[Dim, Dim] = {}

    def renamed(size: Dim, position: int) -> Dim:
        if not isinstance(size, Symbolic):
            return size
        step = math.gcd(*(n for names, n in size.terms if names)) if divided else 1
        offset = sum(n for names, n in size.terms if not names) if divided else 0
        quotient = dims.symbol(str(position + POSITIONS * (step - 1)))
        return revealed.setdefault((size - offset) // step, quotient - offset // step) * step + offset

    return [
        tuple(renamed(size, 8 * index + axis) for axis, size in enumerate(shape))
        for index, shape in enumerate(inputs)
    ]
