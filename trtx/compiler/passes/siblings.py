"""Joins convolutions that read one tensor, and parts those whose result is only ever sliced.

Both work on a unit: a convolution with the batch norm and activation that follow it. Its channels
are independent of each other, so units can be joined or parted along them with no change in value.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from trtx.compiler.passes.rewrite import Rewrite
from trtx.graph import Graph, Node, Op, Parameter, dims, ops


def merge_siblings(graph: Graph) -> Graph:
    """One wider unit for those that differ only in their weights: C3's two 1x1, a head's two towers."""
    rewrite = Rewrite(graph)
    groups: dict[object, list[list[Node]]] = defaultdict(list)
    for unit in _units(rewrite):
        if unit[0].dtype != "int8":  # there they would share a scale, and run slower too
            groups[unit[0].inputs, tuple((_settings(node.op), node.dtype) for node in unit)].append(unit)
    by_first = {units[0][0].name: units for units in groups.values() if len(units) > 1}
    for node in graph.nodes:
        if node.name in by_first:
            _merge(rewrite, by_first[node.name])
        rewrite.keep(node)
    return rewrite.graph()


def split_slices(graph: Graph) -> Graph:
    """A unit for each channel slice, such as the two halves of C2f's first, so that none is copied."""
    rewrite = Rewrite(graph)
    by_last = {unit[-1].name: unit for unit in _units(rewrite)}
    for node in graph.nodes:
        rewrite.keep(node)
        readers = rewrite.readers[node.name]
        if node.name in by_last and readers and all(_is_channel_slice(reader, node) for reader in readers):
            for reader in readers:
                _split(rewrite, by_last[node.name], reader)
    return rewrite.graph()


def _units(rewrite: Rewrite) -> list[list[Node]]:
    units = []
    for node in rewrite.source.pruned().nodes:
        # What one of these passes has made, the other must not undo.
        if isinstance(node.op, ops.Conv) and node.op.groups == 1 and "#" not in node.name:
            unit = [node]
            for kind in (ops.Scale, ops.Activation):
                readers = rewrite.readers[unit[-1].name]
                if len(readers) == 1 and isinstance(readers[0].op, kind):
                    unit.append(readers[0])
            units.append(unit)
    return units


def _parameters(op: Op) -> dict[str, Parameter]:
    settings = {field.name: getattr(op, field.name) for field in fields(op)}
    return {name: value for name, value in settings.items() if isinstance(value, Parameter)}


def _settings(op: Op) -> Op:
    """The op, less its weights' names and its number of channels."""
    return replace(op, **{name: Parameter("", p.shape[1:]) for name, p in _parameters(op).items()})


def _merge(rewrite: Rewrite, units: Sequence[list[Node]]) -> None:
    x = rewrite.nodes[units[0][0].inputs[0]]
    for stage in zip(*units, strict=True):
        name = f"{stage[0].name}#merged"
        joined = {
            key: rewrite.parameter(
                f"{name}.{key}",
                np.concatenate([rewrite.values[_parameters(node.op)[key].name] for node in stage]),
            )
            for key in _parameters(stage[0].op)
        }
        x = rewrite.add(name, replace(stage[0].op, **joined), x, like=stage[0])
        start = 0
        for node in stage:
            rewrite.add(node.name, ops.Slice.along(x.shape, 1, start, node.shape[1]), x, like=node)
            start += dims.fixed(node.shape[1], "the channel count")


def _is_channel_slice(reader: Node, source: Node) -> bool:
    op = reader.op
    return isinstance(op, ops.Slice) and op == ops.Slice.along(source.shape, 1, op.start[1], op.size[1])


def _split(rewrite: Rewrite, unit: list[Node], part: Node) -> None:
    assert isinstance(part.op, ops.Slice)
    channels = slice(part.op.start[1], part.op.start[1] + dims.fixed(part.shape[1], "the channel count"))
    x = rewrite.nodes[unit[0].inputs[0]]
    for node in unit:
        name = f"{node.name}#{channels.start}-{channels.stop}"
        taken = {
            key: rewrite.parameter(f"{name}.{key}", rewrite.values[parameter.name][channels])
            for key, parameter in _parameters(node.op).items()
        }
        x = rewrite.add(name, replace(node.op, **taken), x, like=node)
    rewrite.add(part.name, ops.Shuffle(), x, like=part)
