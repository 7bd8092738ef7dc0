"""Pads the maps that FP16 convolutions read to multiples of 8 channels.

Tensor cores read 8 channels at once, and multiply those past a map's last by zero weights. TensorRT 8.6 does
not always write them where a map is sliced or concatenated. They then hold whatever was in that memory, and
0 times NaN is NaN. The padding added here repeats a real channel, so it is finite if the map is.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trtx.compiler.passes.chains import conv_chains
from trtx.compiler.passes.rewrite import Rewrite, Steps
from trtx.compiler.passes.siblings import is_channel_slice
from trtx.graph import Graph, Node, Parameter, dims, ops

VECTOR = 8


class Padded(NamedTuple):
    """A map with extra channels, which stands in for the original."""

    node: Node
    channels: np.ndarray  # for each of its channels, the original's that it holds

    @property
    def positions(self) -> np.ndarray:
        """Where each of the original's channels first appears."""
        return np.unique(self.channels, return_index=True)[1]


def pad_channels(graph: Graph) -> Graph:
    """Gives a convolution extra filters, and carries their channels on to the convolutions that read them."""
    rewrite, padded = Rewrite(graph), dict[str, Padded]()
    wanted, concats = _maps_to_pad(graph.pruned())
    orders = _filter_orders(rewrite, wanted)
    for node in graph.nodes:
        steps, given = Steps(rewrite, node, "padded"), [padded.get(name) for name in node.inputs]
        found = None
        if _is_ungrouped_conv(node) and given[0]:
            node = _pad_weights(rewrite, node, given[0])
        if node.name in concats:
            found = _pad_concat(steps, given)
        elif given and given[0] and is_channel_slice(node, rewrite.nodes[node.inputs[0]]):
            found = _pad_slice(steps, given[0], node.name in wanted)
        elif node.name in wanted and _is_ungrouped_conv(node) and isinstance(node.op, ops.Conv):
            channels = orders.get(node.name, _padded_indices(node))
            if len(channels) != _width(node):
                found = _widen(rewrite, node, channels, [rewrite.nodes[node.inputs[0]]])
        elif node.name in wanted and _is_channelwise(node):
            found = _propagate(steps, padded)
        if found:
            padded[node.name] = found
            _unpad(steps, found)
        rewrite.keep(node)
    return rewrite.graph() if padded else graph


def _maps_to_pad(graph: Graph) -> tuple[set[str], set[str]]:
    """Returns the maps whose padding a convolution would read, and the concatenations to rewrite.

    An input of a concatenation counts like the whole, since its other readers may get a view into that.
    """
    paddable, wanted, concats = set[str](), set[str](), set[str]()
    for node in graph.nodes:
        sources = _channel_sources(graph, node)
        if _is_ungrouped_conv(node) or _is_concat(node) or (sources and paddable.issuperset(sources)):
            paddable.add(node.name)
    count = -1
    while count < len(wanted) + len(concats):
        count = len(wanted) + len(concats)
        for node in reversed(graph.nodes):
            if _is_ungrouped_conv(node):
                wanted.update(node.inputs)
            elif _is_concat(node):
                if any(x in wanted and _width(graph.by_name[x]) % VECTOR for x in (node.name, *node.inputs)):
                    concats.add(node.name)
                    wanted.update(node.inputs)
            elif node.name in wanted and node.name in paddable:
                wanted.update(_channel_sources(graph, node))
    return wanted, concats


def _channel_sources(graph: Graph, node: Node) -> list[str]:
    """Returns the inputs whose channels become the node's, one for one, but for constants and broadcasts."""
    if _is_channelwise(node):
        whole = (x for name in node.inputs if (x := graph.by_name[name]).shape[1] == node.shape[1])
        return [x.name for x in whole if not _constant_value(graph, x)]
    is_slice = _is_fp16_map(node) and any(is_channel_slice(node, graph.by_name[x]) for x in node.inputs)
    return list(node.inputs) if is_slice else []


def _constant_value(graph: Graph, node: Node) -> Parameter | None:
    """Returns the weight that the node holds, perhaps reshaped, as PReLU's slopes are."""
    match node.op:
        case ops.Constant(value=value):
            return value
        case ops.Shuffle(first=None, second=None):
            return _constant_value(graph, graph.by_name[node.inputs[0]])
    return None


def _filter_orders(rewrite: Rewrite, wanted: set[str]) -> dict[str, np.ndarray]:
    """Orders the filters of each convolution that is only ever sliced, so that each slice has its padding."""
    orders = {}
    for chain in conv_chains(rewrite):
        last, readers = chain.nodes[-1], rewrite.readers[chain.nodes[-1].name]
        if last.name in wanted and readers and all(is_channel_slice(reader, last) for reader in readers):
            windows = sorted({tuple(_slice_indices(reader)) for reader in readers})
            if len(set().union(*windows)) == _width(last):
                orders[chain.conv.name] = np.concatenate(windows)
    return orders


def _is_fp16_map(node: Node) -> bool:
    is_map = node.type == "float" and len(node.shape) == 4 and isinstance(node.shape[1], int)
    return is_map and node.dtype == "float16"


def _is_concat(node: Node) -> bool:
    return _is_fp16_map(node) and node.op == ops.Concat(1)


def _is_ungrouped_conv(node: Node) -> bool:
    return _is_fp16_map(node) and isinstance(node.op, ops.Conv | ops.Deconv) and node.op.groups == 1


def _is_channelwise(node: Node) -> bool:
    match node.op:
        case _ if not _is_fp16_map(node):
            return False
        case ops.Conv(groups=groups, weight=weight):
            return groups > 1 and weight.shape[:2] == (groups, 1)
        case ops.Reduce(axes=axes, keep=keep):
            return keep and 1 not in axes
        case ops.Scale() | ops.Activation() | ops.Elementwise() | ops.Pool() | ops.Resize() | ops.Pad():
            return True
    return node.op == ops.Shuffle()


def _width(node: Node) -> int:
    return dims.fixed(node.shape[1], "the channel count")


def _padded_indices(node: Node) -> np.ndarray:
    return np.pad(np.arange(_width(node)), (0, -_width(node) % VECTOR), "edge")


def _slice_indices(part: Node) -> np.ndarray:
    """Returns the channels of a slice's input that make the slice and its padding."""
    assert isinstance(part.op, ops.Slice)
    return dims.fixed(part.op.start[1], "the channel count") + _padded_indices(part)


def _pad_weights(rewrite: Rewrite, node: Node, x: Padded) -> Node:
    """Returns the convolution with `x` as its input, and zero weights for the padding."""
    assert isinstance(node.op, ops.Conv | ops.Deconv)
    axis = int(isinstance(node.op, ops.Conv))
    weight = rewrite.values[node.op.weight.name].reshape(node.op.weight.shape).swapaxes(0, axis)
    spread = np.zeros((len(x.channels), *weight.shape[1:]), np.float32)
    spread[x.positions] = weight
    parameter = rewrite.parameter(f"{node.name}#spread.weight", spread.swapaxes(0, axis))
    return replace(node, op=replace(node.op, weight=parameter), inputs=(x.node.name,))


def _widen(rewrite: Rewrite, node: Node, channels: np.ndarray, inputs: list[Node]) -> Padded:
    """Has the node compute these channels, which costs no further layer."""
    name = f"{node.name}#padded"
    op = rewrite.with_channels(name, node.op, channels)
    if isinstance(op, ops.Conv) and op.groups > 1:
        op = replace(op, groups=len(channels))
    return Padded(rewrite.add(name, op, *inputs, like=node), channels)


def _propagate(steps: Steps, padded: dict[str, Padded]) -> Padded | None:
    """Applies a channelwise node to padded inputs, if all that give it channels are padded."""
    rewrite, node = steps.rewrite, steps.node
    sources = _channel_sources(rewrite.source, node)
    if not sources or any(name not in padded for name in sources):
        return None
    channels, inputs = padded[sources[0]].channels, []
    for x in (rewrite.source[name] for name in node.inputs):
        if x.name in sources:
            inputs.append(_reorder(steps, padded[x.name], channels))
        elif x.shape[1] == node.shape[1] and (value := _constant_value(rewrite.source, x)):
            shape = [dims.fixed(size, "a weight's size") for size in x.shape]
            inputs.append(steps.constant(rewrite.values[value.name].reshape(shape)[:, channels]))
        else:
            inputs.append(rewrite.nodes[x.name])
    return _widen(rewrite, node, channels, inputs)


def _reorder(steps: Steps, x: Padded, channels: np.ndarray) -> Node:
    """Returns `x` with its padding where `channels` has it."""
    if np.array_equal(x.channels, channels):
        return x.node
    return _select_channels(steps, x.node, x.positions[channels])


def _pad_slice(steps: Steps, x: Padded, wanted: bool) -> Padded | None:
    window, channels = _slice_indices(steps.node), _padded_indices(steps.node)
    for start in range(0, len(x.channels), VECTOR):
        if np.array_equal(x.channels[start : start + len(window)], window):
            return Padded(steps.part(x.node, 1, start, len(window)), channels)
    return Padded(_select_channels(steps, x.node, x.positions[window]), channels) if wanted else None


def _pad_concat(steps: Steps, given: list[Padded | None]) -> Padded:
    parts, channels, start = [], [], 0
    for name, part in zip(steps.node.inputs, given, strict=True):
        x = steps.rewrite.nodes[name]
        if part is None:
            own = _padded_indices(x)
            part = Padded(_select_channels(steps, x, own) if _width(x) % VECTOR else x, own)
        parts.append(part.node)
        channels.append(start + part.channels)
        start += _width(x)
    return Padded(steps.add(ops.Concat(1), *parts), np.concatenate(channels))


def _select_channels(steps: Steps, x: Node, channels: np.ndarray) -> Node:
    """Copies these channels of `x` with a 1x1 convolution, where nothing before it can give them."""
    return steps.add(ops.Conv(steps.parameter(np.eye(_width(x))[channels, :, None, None])), x)


def _unpad(steps: Steps, x: Padded) -> None:
    """Gives the node's own name to the real channels, for probes and for readers that take no padding."""
    runs = np.split(x.positions, np.flatnonzero(np.diff(x.positions) != 1) + 1)
    parts = [steps.part(x.node, 1, int(run[0]), len(run)) for run in runs]
    op = ops.Concat(1) if len(parts) > 1 else ops.Shuffle()
    steps.rewrite.add(steps.node.name, op, *parts, like=steps.node)
