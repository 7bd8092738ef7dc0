"""Launches a plugin's kernel from Python. The structs are those of prelude.cu."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trtx.nvidia.cuda import Driver, Stream
from trtx.nvidia.plugins.definition import Definition, Format

BLOCK = 256
_TENSOR = np.dtype(
    [
        ("data", "<u8"),
        ("rank", "<i4"),
        ("half", "<i2"),
        ("block", "<i2"),
        ("shape", "<i4", 8),
        ("stride", "<i8", 8),
    ],
    align=True,
)


class Operand(NamedTuple):
    pointer: int
    shape: tuple[int, ...]
    layout: Format = Format.FLOAT

    @property
    def strides(self) -> list[int]:
        if self.layout == Format.HALF_CHANNELS_LAST:
            _, channels, height, width = self.shape
            pixel = -(-channels // 8) * 8
            return [height * width * pixel, 1, width * pixel, pixel]
        if self.layout == Format.HALF_BLOCKED:
            _, channels, height, width = self.shape
            return [-(-channels // 32) * height * width * 32, height * width * 32, width * 32, 32]
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    @property
    def struct(self) -> tuple[object, ...]:
        spare = [0] * (8 - len(self.shape))
        half, block = self.layout != Format.FLOAT, 5 if self.layout == Format.HALF_BLOCKED else 0
        return self.pointer, len(self.shape), half, block, [*self.shape, *spare], self.strides + spare


def launch(
    driver: Driver,
    definition: Definition,
    fields: Mapping[str, np.ndarray],
    inputs: Sequence[Operand],
    output: Operand,
    stream: Stream,
) -> None:
    members = [(field.name, field.type, (field.capacity,)) for field in definition.fields] or [
        ("none", "int32", (1,))
    ]
    layout = [("inputs", _TENSOR, (definition.inputs,)), ("output", _TENSOR), ("fields", members)]
    call = np.zeros((), np.dtype(layout, align=True))
    for index, operand in enumerate(inputs):
        call["inputs"][index] = operand.struct
    call["output"] = output.struct
    for field in definition.fields:
        given = fields.get(field.name, field.default)
        call["fields"][field.name][: len(given)] = given
    blocks = -(-math.prod(output.shape) // BLOCK)
    if blocks:
        kernel = driver.kernel(definition.device_source, "trtx_kernel")
        driver.launch(kernel, (blocks, 1), BLOCK, call.tobytes(), stream)
