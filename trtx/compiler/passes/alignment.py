"""Pads what is concatenated for an FP16 convolution to multiples of 8 channels.

Tensor cores read 8 channels at once, and multiply those past a tensor's last by zero weights. TensorRT 8.6
does not write them when it copies an input into a concatenation. They then hold whatever was in that memory,
and 0 times NaN is NaN. The padding added here repeats a real channel, so it is finite if the tensor is.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trtx.compiler.passes.chains import conv_chains
from trtx.compiler.passes.rewrite import Rewrite, Steps
from trtx.graph import Graph, Node, dims, ops

VECTOR = 8


class Padded(NamedTuple):
    """A tensor with extra channels, which stands in for the original."""

    node: Node
    channels: np.ndarray  # for each of its channels, the original's that it holds

    @property
    def positions(self) -> np.ndarray:
        """Where each of the original's channels first appears."""
        return np.unique(self.channels, return_index=True)[1]


def align_concats(graph: Graph) -> Graph:
    """Rewrites each channel concatenation whose unwritten padding a convolution could read."""
    while unsafe := unsafe_concats(graph):  # a convolution added here may itself read one
        graph = _aligned(graph, unsafe)
    return graph


def unsafe_concats(graph: Graph) -> list[Node]:
    """Counts the inputs' padding too, since their other readers may be given a view of the concatenation."""
    nodes, convolved = graph.pruned().nodes, set[str]()
    for node in reversed(nodes):
        if _mixes_channels(node):
            convolved.update(node.inputs)
        elif node.name in convolved:
            convolved.update(name for name in node.inputs if _passes_padding_on(node, graph.by_name[name]))
    unaligned = {node.name for node in nodes if node.name in convolved and _is_unaligned(node)}
    return [
        node
        for node in nodes
        if node.op == ops.Concat(1)
        and node.dtype == "float16"
        and not unaligned.isdisjoint((node.name, *node.inputs))
    ]


def _mixes_channels(node: Node) -> bool:
    op = node.op
    is_depthwise = isinstance(op, ops.Conv) and op.groups == node.shape[1] > 1 and op.weight.shape[1] == 1
    return isinstance(op, ops.Conv | ops.Deconv) and node.dtype == "float16" and not is_depthwise


def _passes_padding_on(node: Node, source: Node) -> bool:
    same_channels = len(node.shape) == len(source.shape) and node.shape[:2] == source.shape[:2]
    return node.dtype == "float16" and (same_channels or isinstance(node.op, ops.Slice))


def _is_unaligned(node: Node) -> bool:
    is_map = node.type == "float" and len(node.shape) == 4
    return is_map and isinstance(node.shape[1], int) and node.shape[1] % VECTOR != 0


def _is_plain_conv(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.dtype == "float16"


def _width(node: Node) -> int:
    return dims.fixed(node.shape[1], "the channel count")


def _padded_channels(node: Node) -> np.ndarray:
    return np.pad(np.arange(_width(node)), (0, -_width(node) % VECTOR), "edge")


def _aligned(graph: Graph, concats: Collection[Node]) -> Graph:
    rewrite, padded = Rewrite(graph), dict[str, Padded]()
    inputs = {name for concat in concats for name in concat.inputs if _is_unaligned(graph.by_name[name])}
    widened = {
        node.name
        for chain in conv_chains(rewrite)
        if chain.nodes[-1].name in inputs and _is_plain_conv(chain.conv)
        for node in chain.nodes
    }
    for node in graph.nodes:
        if _is_plain_conv(node) and node.inputs[0] in padded:
            node = _reading(rewrite, node, padded[node.inputs[0]])
        if node.name in widened:
            x = rewrite.nodes[node.inputs[0]] if _is_plain_conv(node) else padded[node.inputs[0]].node
            padded[node.name] = _widen(rewrite, node, x)
        elif node in concats:
            padded[node.name] = _join(rewrite, node, [padded.get(name) for name in node.inputs])
        rewrite.keep(node)
    return rewrite.graph()


def _reading(rewrite: Rewrite, conv: Node, x: Padded) -> Node:
    """Returns the convolution with `x` as its input, and zero weights for the padding."""
    assert isinstance(conv.op, ops.Conv)
    filters, _, *kernel = conv.op.weight.shape
    weight = np.zeros((filters, len(x.channels), *kernel))
    weight[:, x.positions] = rewrite.values[conv.op.weight.name].reshape(conv.op.weight.shape)
    op = replace(conv.op, weight=rewrite.parameter(f"{conv.name}#spread.weight", weight))
    return replace(conv, op=op, inputs=(x.node.name,))


def _widen(rewrite: Rewrite, node: Node, x: Node) -> Padded:
    """Has a convolution, or its batch norm or activation, compute the padding too, which costs no layer."""
    name, channels = f"{node.name}#widened", _padded_channels(node)
    wide = rewrite.add(name, rewrite.with_channels(name, node.op, channels), x, like=node)
    rewrite.add(node.name, ops.Slice.along(wide.shape, 1, 0, node.shape[1]), wide, like=node)
    return Padded(wide, channels)


def _join(rewrite: Rewrite, concat: Node, given: Sequence[Padded | None]) -> Padded:
    """Concatenates the padded inputs. Those that are not given are padded by a 1x1 convolution."""
    steps, parts, channels, start = Steps(rewrite, concat, "aligned"), [], [], 0
    for index, (name, part) in enumerate(zip(concat.inputs, given, strict=True)):
        x = rewrite.nodes[name]
        part = part or Padded(x, _padded_channels(x))
        if _is_unaligned(part.node):
            parts.append(steps.add(_picking(rewrite, f"{concat.name}#pad{index}", x, part.channels), x))
        else:
            parts.append(part.node)
        channels.append(start + part.channels)
        start += _width(x)
    whole = Padded(steps.add(concat.op, *parts), np.concatenate(channels))
    narrowing = _picking(rewrite, f"{concat.name}#unpad", whole.node, whole.positions)
    rewrite.add(concat.name, narrowing, whole.node, like=concat)
    return whole


def _picking(rewrite: Rewrite, name: str, x: Node, channels: np.ndarray) -> ops.Conv:
    """Returns the convolution that copies these channels of `x`. Unlike a copy, it writes its own padding."""
    return ops.Conv(rewrite.parameter(name, np.eye(_width(x))[channels, :, None, None]))
