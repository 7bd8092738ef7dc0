"""Launches a plugin layer from Python, with or without TensorRT. Its twin is spec.cu."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trtx.nvidia.cuda import Driver, Stream
from trtx.nvidia.plugins.definition import Definition, Format
from trtx.nvidia.plugins.sizes import Size
from trtx.nvidia.plugins.spec import CUBIN_INPUTS, CUBIN_OUTPUTS, LayerSpec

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
_CUBIN_TENSOR = np.dtype([("data", "<u8"), ("height", "<i4"), ("width", "<i4")])
_CUBIN_CALL = np.dtype(
    [
        ("weights", "<u8"),
        ("inputs", _CUBIN_TENSOR, CUBIN_INPUTS),
        ("outputs", _CUBIN_TENSOR, CUBIN_OUTPUTS),
        ("workspace", "<u8"),
        ("batch", "<i8"),
    ]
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
        half, block = self.layout.type == "HALF", 5 if self.layout == Format.HALF_BLOCKED else 0
        return self.pointer, len(self.shape), half, block, [*self.shape, *spare], self.strides + spare


class Launcher:
    """A layer's kernels and weights on a GPU, for as long as this lives. Use it inside `driver.current()`."""

    def __init__(
        self,
        driver: Driver,
        definition: Definition,
        spec: LayerSpec,
        fields: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._driver, self._spec = driver, spec
        self._call = _call_with_fields(definition, fields or {})
        with driver.outside_capture():
            self._kernels = [
                driver.load(launch.kernel, "trtx_kernel")
                if isinstance(launch.kernel, bytes)
                else driver.kernel(definition.device_source, definition.kernels[launch.kernel])
                for launch in spec.launches
            ]
            self._weights = driver.allocate(len(spec.weights)) if spec.weights else None
            if self._weights:
                stream = driver.stream()
                driver.upload(self._weights.pointer, np.frombuffer(spec.weights, np.uint8), stream)
                driver.synchronize(stream)

    def __call__(
        self, inputs: Sequence[Operand], outputs: Sequence[Operand], stream: Stream, workspace: int = 0
    ) -> None:
        """Enqueues the launches that suit this batch."""
        shapes, elements = [operand.shape for operand in inputs], math.prod(outputs[0].shape)
        full, small = self._call.copy(), np.zeros((), _CUBIN_CALL)
        full["workspace"] = small["workspace"] = workspace
        small["batch"] = shapes[0][0]
        for name, operands in (("inputs", inputs), ("outputs", outputs)):
            for index, operand in enumerate(operands):
                full[name][index] = operand.struct
            for index, operand in enumerate(operands[: len(small[name])]):
                small[name][index] = (operand.pointer, *(1, 1, *operand.shape)[-2:])
        for launch, kernel in zip(self._spec.launches, self._kernels, strict=True):
            x, y = (Size.of(size).evaluate(shapes, elements) for size in launch.grid)
            if x and y and launch.batches[0] <= shapes[0][0] <= launch.batches[1]:
                call = small if isinstance(launch.kernel, bytes) else full
                call["weights"] = self._weights.pointer + launch.weights_offset if self._weights else 0
                self._driver.launch(
                    kernel, (x, y), launch.block, call.tobytes(), stream, launch.shared, launch.dependent
                )


def _call_with_fields(definition: Definition, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    members = [(field.name, field.type, (field.capacity,)) for field in definition.fields]
    layout = [
        ("inputs", _TENSOR, (definition.inputs,)),
        ("outputs", _TENSOR, (definition.outputs,)),
        ("fields", members or [("none", "int32", (1,))]),
        ("weights", "<u8"),
        ("workspace", "<u8"),
    ]
    call = np.zeros((), np.dtype(layout, align=True))
    for field in definition.fields:
        given = fields.get(field.name, field.default)
        call["fields"][field.name][: len(given)] = given
    return call
