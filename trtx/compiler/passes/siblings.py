"""Merges convolutions that read one tensor, and splits those whose result is only ever sliced.

Both work on a chain: a convolution with the batch norm and activation that follow it. Its channels
are independent of each other, so chains can be merged or split along them with no change in value.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trtx.compiler.passes.chains import conv_chains
from trtx.compiler.passes.rewrite import Rewrite, parameters_by_field
from trtx.graph import Graph, Node, Op, Parameter, dims, ops

Chain = tuple[Node, ...]


def merge_siblings(graph: Graph) -> Graph:
    """Merges chains that differ only in their weights, such as C3's two 1x1, into one wider chain."""
    rewrite = Rewrite(graph)
    groups: dict[object, list[Chain]] = defaultdict(list)
    for chain in _chains(rewrite):
        if chain[0].dtype != "int8":  # there they would share a scale, and run slower too
            groups[chain[0].inputs, tuple((_settings(node.op), node.dtype) for node in chain)].append(chain)
    by_first = {chains[0][0].name: chains for chains in groups.values() if len(chains) > 1}
    for node in graph.nodes:
        if node.name in by_first:
            _merge(rewrite, by_first[node.name])
        rewrite.keep(node)
    return rewrite.graph()


def split_slices(graph: Graph) -> Graph:
    """Gives each channel slice, such as either half in C2f, its own chain, so that none is copied."""
    rewrite = Rewrite(graph)
    by_last = {chain[-1].name: chain for chain in _chains(rewrite)}
    for node in graph.nodes:
        rewrite.keep(node)
        readers = rewrite.readers[node.name]
        if node.name in by_last and readers and all(is_channel_slice(reader, node) for reader in readers):
            for reader in readers:
                _split(rewrite, by_last[node.name], reader)
    return rewrite.graph()


def _chains(rewrite: Rewrite) -> list[Chain]:
    """Returns the netdef's own ungrouped chains, so that neither pass undoes the other."""
    chains = conv_chains(rewrite)
    return [chain.nodes for chain in chains if chain.op.groups == 1 and not chain.conv.is_generated]


def _settings(op: Op) -> Op:
    """Returns the op without its weights' names and its number of channels."""
    return replace(op, **{name: Parameter("", p.shape[1:]) for name, p in parameters_by_field(op).items()})


def _merge(rewrite: Rewrite, chains: Sequence[Chain]) -> None:
    x = rewrite.nodes[chains[0][0].inputs[0]]
    for stage in zip(*chains, strict=True):
        name = f"{stage[0].name}#merged"
        joined = {
            key: rewrite.parameter(
                f"{name}.{key}",
                np.concatenate([rewrite.values[parameters_by_field(node.op)[key].name] for node in stage]),
            )
            for key in parameters_by_field(stage[0].op)
        }
        x = rewrite.add(name, replace(stage[0].op, **joined), x, like=stage[0])
        start = 0
        for node in stage:
            rewrite.add(node.name, ops.Slice.along(x.shape, 1, start, node.shape[1]), x, like=node)
            start += dims.fixed(node.shape[1], "the channel count")


def is_channel_slice(reader: Node, source: Node) -> bool:
    op = reader.op
    return isinstance(op, ops.Slice) and op == ops.Slice.along(source.shape, 1, op.start[1], op.size[1])


def _split(rewrite: Rewrite, chain: Chain, part: Node) -> None:
    assert isinstance(part.op, ops.Slice)
    start, count = (dims.fixed(sizes[1], "the channel count") for sizes in (part.op.start, part.shape))
    channels = slice(start, start + count)
    x = rewrite.nodes[chain[0].inputs[0]]
    for node in chain:
        name = f"{node.name}#{channels.start}-{channels.stop}"
        x = rewrite.add(name, rewrite.with_channels(name, node.op, channels), x, like=node)
    rewrite.add(part.name, ops.Shuffle(), x, like=part)
