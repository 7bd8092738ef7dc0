"""The op of a region's kernels, and the search for all such ops that a graph can have on a GPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trtx.compiler.fusion.calls import FusedCall
from trtx.compiler.fusion.cost import Gpu
from trtx.compiler.fusion.tokens import regions, source
from trtx.compiler.fusion.tokens.patterns import ToMap
from trtx.compiler.fusion.tokens.program import Kernel, Program
from trtx.graph import Graph, Node, Shape, ops
from trtx.nvidia.plugins import Format, Launch, LayerSpec, Output, Size, Use
from trtx.nvidia.plugins.fused import FUSED_BLOCK

Compile = Callable[[list[str]], Iterable[bytes]]  # from sources to cubins

_FORMATS = {"float16": Format.HALF, "float32": Format.FLOAT, "int32": Format.INT32}


@dataclass(frozen=True, eq=False)
class FusedTokens(FusedCall):
    group: regions.Region = field(repr=False)
    spec: LayerSpec = field(repr=False)

    def use(self, inputs: Sequence[Shape], values: ops.Values, half: bool) -> Use:
        return self.spec.use(FUSED_BLOCK)


class Scheduled(NamedTuple):
    program: Program
    kernels: list[Kernel]


def programs(graph: Graph, batch: int, gpu: Gpu) -> Iterator[Scheduled]:
    """Yields each region that fits the GPU, with kernels that suit this batch and serve any."""
    for program in map(Program, regions.find(graph)):
        if kernels := program.kernels(batch, gpu.multiprocessors, gpu.shared_bytes):
            yield Scheduled(program, kernels)


def compiled(scheduled: Scheduled, compile_all: Compile) -> FusedTokens:
    program, kernels = scheduled
    region = program.region
    shapes = [node.shape for node in region.inputs]
    images = Size.of(region.outputs[0].shape[0], shapes)
    texts, weights = zip(*(source.write(program, kernel) for kernel in kernels), strict=True)
    offsets = itertools.accumulate([0, *map(len, weights)])
    launches = (
        Launch(
            cubin, (-(-x.tokens // x.rows), images), 32 * source.WARPS, x.shared_bytes, offset, dependent=True
        )
        for x, cubin, offset in zip(kernels, compile_all(list(texts)), offsets, strict=False)
    )
    maps = {name for node in region.steps for name in regions.maps_read(node)}
    maps.update(node.name for node in region.steps if node.op == ToMap())

    def layout(node: Node) -> Format:
        return Format.HALF_CHANNELS_LAST if node.name in maps else _FORMATS[node.data_type]

    outputs = (Output(layout(x), tuple(Size.of(size, shapes) for size in x.shape)) for x in region.outputs)
    spec = LayerSpec(
        tuple(map(layout, region.inputs)),
        tuple(outputs),
        tuple(launches),
        images * program.workspace_bytes,
        b"".join(weights),
    )
    return FusedTokens(region, spec)
