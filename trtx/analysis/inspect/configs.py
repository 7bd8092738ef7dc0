"""A config as a table of blocks. It needs no weights, TensorRT or GPU."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from trtx.compiler import tensorrt as builder
from trtx.compiler.backend import Backend
from trtx.compiler.model import Model
from trtx.compiler.optimising import optimise
from trtx.compiler.tensorrt.primitives import with_unknowns
from trtx.graph import Node, dims, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia import nvinfer

DEFAULT_VERSION = nvinfer.Version(False, "10.3")


@dataclass(frozen=True)
class CallSummary:
    name: str
    kind: str
    call: str


@dataclass(frozen=True)
class BlockSummary:
    name: str
    place: str
    reads: tuple[str, ...]  # other blocks
    shape: tuple[int, ...]  # -1 where it is chosen at run time
    parameters: int
    flops: int
    tensorrt: list[CallSummary]


@dataclass(frozen=True)
class ConfigReport:
    model: str
    netdef: str
    task: str | None
    precision: str
    tensorrt: str  # the version whose calls are listed
    parameters: int
    flops: int
    outputs: dict[str, tuple[int, ...]]
    blocks: list[BlockSummary]


def of_config(model: Model, version: nvinfer.Version = DEFAULT_VERSION) -> ConfigReport:
    """Lists the blocks, with shapes and counts as written, and the calls that follow the passes."""
    graph, backend = model.graph, Backend(version)
    channels_last = model.config.settings.tuning.channels_last
    calls, members = defaultdict(list), defaultdict(list)
    for step in builder.lower(optimise(model, backend), version, channels_last=channels_last).steps:
        calls[step.node.block].append(CallSummary(step.name, step.method, str(step)))
    for node in graph.nodes:
        members[node.block].append(node)
    blocks = []
    for name, nodes in members.items():
        sources = (graph.by_name[source].block for node in nodes for source in node.inputs)
        blocks.append(
            BlockSummary(
                name,
                str(nodes[0].origin[-1]),
                tuple(source for source in dict.fromkeys(sources) if source != name),
                with_unknowns(nodes[-1].shape),
                sum(map(parameters, nodes)),
                sum(flops(model, node) for node in nodes),
                calls[name],
            )
        )
    return ConfigReport(
        model.config.name,
        str(model.config.netdef_path),
        model.task,
        backend.precision(model),
        str(version),
        sum(block.parameters for block in blocks),
        sum(block.flops for block in blocks),
        {name: with_unknowns(graph.by_name[n].shape) for name, n in graph.outputs.items()},
        blocks,
    )


def parameters(node: Node) -> int:
    """Counts parameters as PyTorch does, without batch norm's statistics, anchors or literal numbers."""
    match node.op:
        case ops.Scale(weight=weight, bias=bias):
            return weight.size + bias.size
        case YoloDecode(head="anchor"):
            return 0
    return sum(p.size for p in node.op.parameters if "/constant" not in p.name)


def flops(model: Model, node: Node) -> int:
    """Counts one image's operations: two for each multiplication in a convolution or a matrix product."""
    graph, (_, opt, _) = model.graph, model.profiles[0]

    def sizes(shape: dims.Shape) -> tuple[int, ...]:
        return dims.evaluate(shape, opt)

    match node.op:
        case ops.Conv(weight=weight) | ops.Linear(weight=weight):
            products = math.prod(sizes(node.shape) + weight.shape[1:])
        case ops.Deconv(weight=weight):
            products = math.prod(sizes(graph.by_name[node.inputs[0]].shape) + weight.shape[1:])
        case ops.MatMul():
            products = math.prod(sizes(node.shape)) * sizes(graph.by_name[node.inputs[0]].shape)[-1]
        case _:
            return 0
    return 2 * products // sizes(graph.inputs[0].shape)[0]
