"""What one plugin layer takes, gives and launches. It travels in the layer's fields, and so in the plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtx.nvidia.plugins.definition import POSITIONS, SPEC_FIELD, Definition, Format, Use
from trtx.nvidia.plugins.sizes import Code, Size

# How many tensors a cubin's parameter has room for. spec.cu has the struct.
CUBIN_INPUTS = 16
CUBIN_OUTPUTS = 4
MAX_BATCH = 2**31 - 1
_BLOCK = 256


@dataclass(frozen=True)
class Launch:
    """One kernel launch. It is left out when its grid is empty."""

    kernel: int | bytes  # an index into the definition's `kernels`, or a cubin that holds `trtx_kernel`
    grid: tuple[Size | int, Size | int]
    block: int
    shared: int = 0  # bytes of dynamic shared memory, which may pass 48 KB
    weights_offset: int = 0  # bytes that are added to the kernel's pointer to the weights
    batches: tuple[int, int] = (0, MAX_BATCH)  # the min and max of the first input's batch for which it runs
    dependent: bool = False  # see Driver.launch


@dataclass(frozen=True)
class Output:
    format: Format
    shape: tuple[Size | int, ...]  # empty for the first input's


@dataclass(frozen=True)
class LayerSpec:
    inputs: tuple[Format, ...]  # the last also serves any further inputs
    outputs: tuple[Output, ...]
    launches: tuple[Launch, ...]
    workspace: Size | int = 0  # bytes, which must not fall as an input grows
    weights: bytes = b""

    def format(self, position: int, inputs: int) -> Format:
        """Returns the format of a tensor, where the outputs are numbered after this many inputs."""
        if position >= inputs:
            return self.outputs[position - inputs].format
        return self.inputs[min(position, len(self.inputs) - 1)]

    def use(self, definition: Definition, fields: Mapping[str, np.ndarray] | None = None) -> Use:
        """Returns a layer of this plugin. `fields` are the definition's own."""
        if len(self.inputs) > definition.inputs or len(self.outputs) > definition.outputs:
            raise ValueError(f"{definition.name} has no room for this layer's tensors")
        cubins = any(isinstance(launch.kernel, bytes) for launch in self.launches)
        if cubins and (len(self.inputs) > CUBIN_INPUTS or len(self.outputs) > CUBIN_OUTPUTS):
            raise ValueError(f"a cubin takes at most {CUBIN_INPUTS} inputs and {CUBIN_OUTPUTS} outputs")
        return Use(definition, {**(fields or {}), SPEC_FIELD: self.encode()})

    def encode(self) -> np.ndarray:
        """Writes the members in order as int32, each list and byte string after its length.

        Plans store this, so a change to it needs a new version of every plugin that uses it.
        """
        parts: list[Sequence[int] | np.ndarray] = []

        def add_sizes(sizes: Iterable[Size | int]) -> None:
            parts.extend([len(size.codes), *size.codes] for size in map(Size.of, sizes))

        def add_bytes(data: bytes) -> None:
            parts.extend(([len(data)], np.frombuffer(data + bytes(-len(data) % 4), np.int32)))

        parts.append([len(self.inputs), *self.inputs, len(self.outputs)])
        for output in self.outputs:
            parts.append([output.format, len(output.shape)])
            add_sizes(output.shape)
        parts.append([len(self.launches)])
        for launch in self.launches:
            index, cubin = (-1, launch.kernel) if isinstance(launch.kernel, bytes) else (launch.kernel, b"")
            parts.append([index])
            add_bytes(cubin)
            add_sizes(launch.grid)
            parts.append([launch.block, launch.shared, launch.weights_offset, *launch.batches])
            parts.append([launch.dependent])
        add_sizes([self.workspace])
        add_bytes(self.weights)
        return np.concatenate([np.asarray(part, np.int32) for part in parts])

    @staticmethod
    def from_fields(fields: Mapping[str, np.ndarray]) -> LayerSpec:
        """Reads a layer's spec. One with none gives one FP32 output, with a thread for each element."""
        if SPEC_FIELD in fields:
            return _Reader(fields[SPEC_FIELD]).spec()
        shape = _Reader(fields["trtx_shape"]).polynomials() if "trtx_shape" in fields else ()
        launch = Launch(0, (Size((Code.ELEMENTS,)).ceil_div(_BLOCK), 1), _BLOCK)
        inputs = Format(int(fields.get("trtx_format", [Format.FLOAT])[0]))
        return LayerSpec((inputs,), (Output(Format.FLOAT, shape),), (launch,))


class _Reader:
    def __init__(self, words: np.ndarray) -> None:
        self._words, self._position = words, 0

    def take(self, count: int) -> np.ndarray:
        self._position += count
        return self._words[self._position - count : self._position]

    def number(self) -> int:
        return int(self.take(1)[0])

    def size(self) -> Size:
        return Size(tuple(self.take(self.number()).tolist()))

    def data(self) -> bytes:
        length = self.number()
        return self.take(-(-length // 4)).tobytes()[:length]

    def launch(self) -> Launch:
        index, cubin, grid = self.number(), self.data(), (self.size(), self.size())
        block, shared, offset, low, high, dependent = self.take(6).tolist()
        return Launch(cubin or index, grid, block, shared, offset, (low, high), bool(dependent))

    def output(self) -> Output:
        return Output(Format(self.number()), tuple(self.size() for _ in range(self.number())))

    def spec(self) -> LayerSpec:
        inputs = tuple(map(Format, self.take(self.number()).tolist()))
        outputs = tuple(self.output() for _ in range(self.number()))
        launches = tuple(self.launch() for _ in range(self.number()))
        return LayerSpec(inputs, outputs, launches, self.size(), self.data())

    def polynomials(self) -> tuple[Size, ...]:
        """Reads a shape as `host_fields` writes it."""

        def term() -> Size:
            product = Size.of(self.number())
            for factor in self.take(self.number()).tolist():
                product *= Size.input(*divmod(factor % POSITIONS, 8)) // (factor // POSITIONS + 1)
            return product

        return tuple(Size.of(sum(term() for _ in range(self.number()))) for _ in range(self.number()))
