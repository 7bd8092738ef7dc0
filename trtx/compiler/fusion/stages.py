"""Finds the stages in a graph: the convolutions and max-pools that a fused kernel can compute.

Concatenations, channel slices and nearest upsampling are no stages. They only say where a stage reads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from trtx.compiler.passes.chains import ConvChain
from trtx.compiler.passes.rewrite import Rewrite
from trtx.compiler.passes.siblings import is_channel_slice
from trtx.graph import Graph, Node, dims, ops

# Each as C++, of `x` and `alpha`. All give 0 for 0, so that the channels that pad a tensor stay zeros.
ACTIVATIONS = {
    "relu": "x < 0.f ? 0.f : x",
    "relu6": "x < 0.f ? 0.f : x > 6.f ? 6.f : x",
    "leaky_relu": "x < 0.f ? {alpha} * x : x",
    "silu": "fmaf(x, fast_tanh(x), x)",  # of half its argument
    "hardswish": "x * fminf(fmaxf(fmaf(x, 1.f / 6.f, .5f), 0.f), 1.f)",
    "mish": "x * fast_tanh(x > 20.f ? x : logf(1.f + expf(x)))",
}
MAX_KERNEL = 13  # SPP's largest pool


class Part(NamedTuple):
    """Some of a tensor's channels, perhaps upsampled to twice its size."""

    tensor: str
    start: int
    channels: int
    upsampled: bool = False


@dataclass(frozen=True)
class Stage:
    """A max-pool, or a convolution with its batch norm, activation, residual and second activation.

    Its result's sides are its sources', divided by the stride and rounded up.
    """

    name: str  # its result's
    sources: tuple[Part, ...]  # as if concatenated
    channels: int
    kernel: ops.Pair
    stride: int
    before: ops.Pair
    pool: bool = False
    activation: ops.Activation | None = None
    residual: Part | None = None
    last_activation: ops.Activation | None = None
    nodes: tuple[Node, ...] = field(default=(), compare=False)

    @property
    def reads(self) -> tuple[Part, ...]:
        return (*self.sources, self.residual) if self.residual else self.sources

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def steps(self) -> int:
        """How many times 16 input channels are read for each tap."""
        return sum(-(-part.channels // 16) for part in self.sources)

    def weights(self, values: ops.Values) -> tuple[np.ndarray, np.ndarray]:
        """The convolution's weight and bias, with its batch norm folded in."""
        batch_norm = next((node for node in self.nodes if isinstance(node.op, ops.Scale)), None)
        return ConvChain(self.nodes[0], batch_norm).folded(values)


class Finder:
    """The stages of a pruned graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._readers = Rewrite(graph).readers
        self._taken: set[str] = set()
        # Backwards, so that a sum of two convolutions goes to the later one.
        found = [stage for node in reversed(graph.nodes) if (stage := self._stage(node))]
        self.stages = {stage.name: stage for stage in reversed(found)}

    def parts(self, name: str) -> tuple[Part, ...]:
        """The parts of computed tensors that a result is made of."""
        node = self.graph.by_name[name]
        whole = (Part(name, 0, dims.fixed(node.shape[1], "the channel count")),)
        inputs = [self.graph.by_name[source] for source in node.inputs]
        if not inputs or any(x.dtype != "float16" for x in (node, *inputs)):
            return whole
        match node.op:
            case ops.Concat(axis=1):
                parts = tuple(part for x in inputs for part in self.parts(x.name))
            case ops.Slice(start=(0, int(start), 0, 0), size=(_, int(count), _, _)):
                if not is_channel_slice(node, inputs[0]):
                    return whole
                parts = tuple(_sliced(self.parts(inputs[0].name), start, count))
            case ops.Resize(mode="nearest") if node.shape[2:] == tuple(2 * n for n in inputs[0].shape[2:]):
                parts = self.parts(inputs[0].name)
                if any(part.upsampled for part in parts):
                    return whole
                parts = tuple(part._replace(upsampled=True) for part in parts)
            case ops.Shuffle(first=None, reshape=None, second=None):
                parts = self.parts(inputs[0].name)
            case _:
                return whole
        return parts if all(map(self._is_aligned, parts)) else whole

    def _is_aligned(self, part: Part) -> bool:
        """Kernels read 8 channels at once, and only a tensor's last ones are followed by zeros."""
        end = part.start + part.channels
        return part.start % 8 == 0 and (end % 8 == 0 or end == self.graph.by_name[part.tensor].shape[1])

    def _stage(self, node: Node) -> Stage | None:
        op = node.op
        if isinstance(op, ops.Conv) and op.groups == 1 and op.dilation == (1, 1):
            kernel, before = (op.weight.shape[2], op.weight.shape[3]), op.before
        elif isinstance(op, ops.Pool) and op.kind == "max":
            kernel, before = op.kernel, op.padding
        else:
            return None
        x, stride = self.graph.by_name[node.inputs[0]], op.stride[0]
        if (
            {node.dtype, x.dtype} != {"float16"}
            or op.stride not in ((1, 1), (2, 2))
            or max(kernel) > MAX_KERNEL
        ):
            return None
        if any(not 0 <= pad < side for pad, side in zip(before, kernel, strict=True)):
            return None
        if node.shape[2:] != tuple((side + stride - 1) // stride for side in x.shape[2:]):
            return None
        channels = dims.fixed(node.shape[1], "the channel count")
        stage = Stage(node.name, self.parts(x.name), channels, kernel, stride, before, nodes=(node,))
        if isinstance(op, ops.Pool):
            return replace(stage, pool=True) if len(stage.sources) == 1 else None
        return self._with_epilogue(stage)

    def _with_epilogue(self, stage: Stage) -> Stage:
        def extended(node: Node, **changes: object) -> Stage:
            return replace(stage, name=node.name, nodes=(*stage.nodes, node), **changes)  # type: ignore[arg-type]

        if (node := self._only_reader(stage)) and isinstance(node.op, ops.Scale):
            stage = extended(node)
        if (node := self._only_reader(stage)) and _is_activation(node):
            stage = extended(node, activation=node.op)
        if (node := self._only_reader(stage)) and node.op == ops.Elementwise("add"):
            (other,) = (self.graph.by_name[name] for name in node.inputs if name != stage.name)
            fits = other.shape == stage.nodes[-1].shape and other.dtype == "float16"
            if fits and len(parts := self.parts(other.name)) == 1 and node.name not in self._taken:
                self._taken.add(node.name)
                stage = extended(node, residual=parts[0])
                if (node := self._only_reader(stage)) and _is_activation(node):
                    stage = extended(node, last_activation=node.op)
        return stage

    def _only_reader(self, stage: Stage) -> Node | None:
        readers = self._readers[stage.name]
        alone = len(readers) == 1 and stage.name not in self.graph.outputs.values()
        return readers[0] if alone and readers[0].dtype == "float16" else None


def _is_activation(node: Node) -> bool:
    return isinstance(node.op, ops.Activation) and node.op.kind in ACTIVATIONS


def _sliced(parts: tuple[Part, ...], start: int, count: int) -> Iterator[Part]:
    for part in parts:
        first, last = max(start, 0), min(start + count, part.channels)
        if first < last:
            yield part._replace(start=part.start + first, channels=last - first)
        start -= part.channels
