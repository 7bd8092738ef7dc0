"""The op of a chain's fused kernel, and the plugin layer that it becomes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtx.compiler.fusion import source
from trtx.compiler.fusion.calls import FusedCall
from trtx.compiler.fusion.chains import Group
from trtx.compiler.fusion.schedules import Schedule
from trtx.graph import Parameter, Shape, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.plugins import Format, Launch, LayerSpec, Output, Size, Use
from trtx.nvidia.plugins.fused import FUSED_BLOCK
from trtx.nvidia.plugins.spec import MAX_BATCH

WEIGHTS_ALIGNMENT = 256


@dataclass(frozen=True)
class Variant:
    schedule: Schedule
    cubin: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class Fused(FusedCall):
    """A group's kernel, compiled for one or more batches. A run takes the one whose batch is nearest."""

    group: Group = field(repr=False)
    variants: Mapping[int, Variant]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for node in self.group.nodes for parameter in node.op.parameters)

    def use(self, inputs: Sequence[Shape], values: ops.Values, half: bool) -> Use:
        return self.spec(values).use(FUSED_BLOCK)

    def spec(self, values: ops.Values) -> LayerSpec:
        decode = self.group.outputs[0].op
        table = values[decode.table.name] if isinstance(decode, YoloDecode) and decode.table else None
        batches = sorted(self.variants)
        ends = [math.isqrt(low * high) for low, high in itertools.pairwise(batches)]
        offsets: dict[bytes, int] = {}  # variants often lay their weights out alike
        launches = []
        for batch, after, last in zip(batches, [-1, *ends], [*ends, MAX_BATCH], strict=True):
            packed = source.weights(self.group, self.variants[batch].schedule, values, table)
            packed += bytes(-len(packed) % WEIGHTS_ALIGNMENT)
            offset = offsets.setdefault(packed, sum(map(len, offsets)))
            launch = launch_of(self.group, self.variants[batch])
            launches.append(replace(launch, weights_offset=offset, batches=(after + 1, last)))
        return spec_of(self.group, launches, b"".join(offsets))


def launch_of(group: Group, variant: Variant) -> Launch:
    """The grid has a row for each image, and in it each chain's blocks in turn."""
    blocks = Size.of(0)
    for chain, tiling in zip(group.chains, variant.schedule.tilings, strict=True):
        height, width = (
            Size.input(chain.largest.input, axis) * (1 + chain.largest.upsampled) for axis in (2, 3)
        )
        rows, columns = (
            height.ceil_div(tiling.height << chain.depth),
            width.ceil_div(tiling.width << chain.depth),
        )
        blocks += rows * columns * tiling.slices
    threads, shared = 32 * variant.schedule.block.warps, variant.schedule.shared_bytes(group)
    return Launch(variant.cubin, (blocks, Size.input(0, 0)), threads, shared, dependent=True)


def spec_of(group: Group, launches: Iterable[Launch], weights: bytes) -> LayerSpec:
    inputs = [node.shape for node in group.inputs]
    layout = Format.FLOAT if group.decode else Format.HALF_CHANNELS_LAST
    outputs = (Output(layout, tuple(Size.of(size, inputs) for size in node.shape)) for node in group.outputs)
    return LayerSpec((Format.HALF_CHANNELS_LAST,), tuple(outputs), tuple(launches), weights=weights)
