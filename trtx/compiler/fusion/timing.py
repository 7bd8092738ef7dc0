"""Times kernels and whole engines on the GPU, as they will run: inside a CUDA graph."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from trtx.compiler.fusion import layer, source
from trtx.compiler.fusion.chains import Group
from trtx.compiler.fusion.cost import Gpu
from trtx.compiler.fusion.layer import Variant
from trtx.graph import Node, dims
from trtx.nvidia.cuda import Driver, Stream, machine
from trtx.nvidia.engines.plan import Context, Plan
from trtx.nvidia.plugins import Format
from trtx.nvidia.plugins.fused import FUSED_BLOCK
from trtx.nvidia.plugins.launch import Launcher, Operand

_ALIGNMENT = 512


def describe_gpu(driver: Driver, device: int) -> Gpu:
    found = machine.capacity(device)
    bytes_a_cycle = 0.8 * found.bytes_a_second / found.hertz / found.multiprocessors  # what a kernel attains
    return Gpu(
        driver.architecture, found.multiprocessors, found.shared_bytes, bytes_a_cycle, found.hertz / 1e6
    )


class KernelTimer:
    """Runs kernels on zeros. Use it inside `driver.current()`."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._stream = driver, driver.stream()
        self._memory = driver.allocate(0)

    def microseconds(
        self, group: Group, variant: Variant, symbols: Mapping[str, int], estimate: float
    ) -> float:
        # Each launch has its own copy of the code, since in an engine no kernel finds its code in the cache.
        count = min(max(round(300 / estimate), 3), 16)
        launches = [layer.launch_of(group, variant)] * count
        spec = layer.spec_of(group, launches, bytes(source.weights_size(group)))
        launcher = Launcher(self._driver, FUSED_BLOCK, spec)
        operands = self._operands([*group.inputs, *group.outputs], symbols)
        inputs, outputs = operands[: len(group.inputs)], operands[len(group.inputs) :]
        graph = self._driver.capture(lambda stream: launcher(inputs, outputs, stream), self._stream)
        return 1000 * min(_milliseconds(self._driver, graph, self._stream) for _ in range(3)) / count

    def _operands(self, nodes: Sequence[Node], symbols: Mapping[str, int]) -> list[Operand]:
        shapes = [dims.evaluate(node.shape, symbols) for node in nodes]
        offsets = [0]
        for batch, channels, *rest in shapes:
            size = batch * (channels + 7) * math.prod(rest) * (2 if len(rest) == 2 else 4)
            offsets.append(offsets[-1] + size + -size % _ALIGNMENT)
        if offsets[-1] > self._memory.size:
            self._memory = self._driver.allocate(0)  # frees the old buffer first
            self._memory = self._driver.allocate(offsets[-1])
        return [
            Operand(
                self._memory.pointer + offset, shape, Format(Format.HALF_CHANNELS_LAST * (len(shape) == 4))
            )
            for offset, shape in zip(offsets, shapes, strict=False)
        ]


def engine_milliseconds(plans: Sequence[Plan], shapes: Mapping[str, tuple[int, ...]]) -> list[float]:
    """Times engines in turn, so that a change in the GPU's clock falls on them all."""
    driver = plans[0].driver
    stream = driver.stream()
    contexts = [Context(plan, shapes, plan.scratch(), stream) for plan in plans]
    for context in contexts:
        context.enqueue(stream)  # TensorRT cannot capture a context's first run
    driver.synchronize(stream)
    graphs = [driver.capture(context.enqueue, stream) for context in contexts]
    rounds = [[_milliseconds(driver, graph, stream) for graph in graphs] for _ in range(25)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _milliseconds(driver: Driver, work: Callable[[Stream], None], stream: Stream) -> float:
    work(stream)  # keeps the GPU busy while the timed run is enqueued
    return driver.time(work, stream)
