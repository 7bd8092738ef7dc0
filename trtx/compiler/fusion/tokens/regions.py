"""Finds the regions of a graph: connected layers on tokens, which one plugin layer can compute."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trtx.compiler.fusion.calls import Subgraph
from trtx.compiler.fusion.tokens import patterns
from trtx.compiler.fusion.tokens.patterns import Attention, DeformableAttention, FromMap, Projection, ToMap
from trtx.compiler.passes.fp32_rules import HALF_MAX
from trtx.graph import Graph, Node, ops
from trtx.nvidia.plugins.spec import CUBIN_INPUTS, CUBIN_OUTPUTS

# Each block of threads reads all of a layer's weights, so TensorRT's matrix products suit larger layers.
MAX_WEIGHTS = 256 * 2048
MAX_REDUCED = 2048  # values in one norm, softmax or reduction, which a warp holds in registers
MAX_RANKED_FEATURES = 128  # a top-k within a token compares every pair
MAX_RANKED_TOKENS = 2**17
MAX_SELECTED_TOKENS = 1024


@dataclass(frozen=True, eq=False)
class Region(Subgraph):
    """`steps` are its nodes with their patterns collapsed, and `graph` holds those and all that they read."""

    graph: Graph
    steps: tuple[Node, ...]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    covered: tuple[Node, ...]  # the graph's own nodes, with no pattern collapsed

    @property
    def nodes(self) -> list[Node]:
        return list(self.covered)

    @cached_property
    def constants(self) -> dict[str, np.ndarray]:
        """The values of what the steps read, other than the inputs and one another's results."""
        read = {name for node in self.steps for name in node.inputs}
        nodes = [self.graph.by_name[name] for name in read & patterns.constants(self.graph)]
        found = {x.name: self.graph.values[x.op.value.name] for x in nodes if isinstance(x.op, ops.Constant)}
        if computed := [node.name for node in nodes if node.name not in found]:
            from trtx import reference  # PyTorch takes seconds to import

            needed = self.graph.ancestors(computed)
            graph = replace(self.graph, nodes=tuple(x for x in self.graph.nodes if x.name in needed))
            found |= reference.run(replace(graph, outputs={name: name for name in computed}), {})
        return found


def find(graph: Graph) -> Iterator[Region]:
    """Yields the regions that hold attention, and whose layers are small enough to gain."""
    graph = graph.pruned()
    collapsed = patterns.collapsed(graph)
    for steps in _connected(collapsed, _on_tokens(collapsed)):
        sizes = [node.op.linear.weight.size for node in steps if isinstance(node.op, Projection)]
        attends = any(isinstance(node.op, Attention | DeformableAttention) for node in steps)
        if attends and max(sizes, default=0) <= MAX_WEIGHTS:
            region = _region(graph, collapsed, steps)
            if 0 < len(region.inputs) <= CUBIN_INPUTS and len(region.outputs) <= CUBIN_OUTPUTS:
                yield region


def maps_read(node: Node) -> tuple[str, ...]:
    """Returns the inputs that are maps, and not tokens."""
    return (
        node.inputs[2:] if isinstance(node.op, DeformableAttention) else node.inputs * (node.op == FromMap())
    )


def _on_tokens(graph: Graph) -> set[str]:
    """Returns the nodes that a token kernel can compute."""
    batch, found, constants = graph.inputs[0].shape[0], set[str](), patterns.constants(graph)

    def is_readable(x: Node, reader: Node) -> bool:
        if len(x.shape) < 2 or not all(isinstance(size, int) for size in x.shape[1:]) or x.type == "bool":
            return False
        is_tokens = x.name in found and x.op != ToMap()
        if x.name in constants:
            return x.shape[0] in (1, batch) and x.name not in maps_read(reader)
        if x.name in maps_read(reader):
            return not is_tokens
        # A map is no tokens, and kernels hold integers as floats, which is exact for their own indices.
        return is_tokens or (x.shape[0] == batch and len(x.shape) <= 3 and x.type == "float")

    for node in graph.nodes:
        sources = [graph.by_name[name] for name in node.inputs]
        if (
            node.name not in constants
            and len(node.shape) >= 2
            and node.shape[0] == batch
            and all(isinstance(size, int) for size in node.shape[1:])
            and all(is_readable(x, node) for x in sources)
            and (
                node.inputs[0] in found
                if node.op == ops.Item(1)
                else _has_kernel(node, sources, graph.values)
            )
        ):
            found.add(node.name)
    return found


def _has_kernel(node: Node, sources: Sequence[Node], values: ops.Values) -> bool:
    if not sources or node.dtype == "int8":
        return False
    x = sources[0]
    last, length = len(x.shape) - 1, x.shape[-1]
    assert isinstance(length, int)
    reducible = last >= 2 and length <= MAX_REDUCED
    match node.op:
        case Projection(linear):
            # An FP32 weight is the sum of two FP16 ones, but the tokens must be FP16 already.
            exact = x.dtype == "float16" and np.abs(values[linear.weight.name]).max() <= HALF_MAX
            return last == 2 and (node.dtype == "float16" or exact)
        case ops.LayerNorm():
            return reducible
        case ops.Softmax(axis) | ops.Reduce("sum" | "mean" | "max" | "min", (axis,)):
            return reducible and axis == last
        case ops.TopK(k, axis, largest=True) if axis == last == 1:
            return k <= MAX_SELECTED_TOKENS and length <= MAX_RANKED_TOKENS
        case ops.TopK(_, axis, largest=True):
            return axis == last and length <= MAX_RANKED_FEATURES
        case ops.Slice(start, _, step):
            whole_batch = start[0] == 0 and (step[0] == 1 or x.shape[0] == 1)
            return whole_batch and all(isinstance(first, int) for first in start)
        case ops.Elementwise():
            return node.type == "float"
        case ops.Concat(axis):
            return axis > 0
        case ops.Activation() | ops.Shuffle(first=None, second=None) | ops.Gather(axis=1) | ops.Cast("float"):
            return True
    return isinstance(node.op, Attention | DeformableAttention | FromMap | ToMap)


def _connected(graph: Graph, found: set[str]) -> list[list[Node]]:
    """Groups neighbouring nodes, such that no path leaves a group and comes back to it."""
    exits: dict[str, int] = {}  # the most times that a path to the node has left the found ones
    groups: dict[str, set[str]] = {}
    for node in graph.nodes:

        def leaves(name: str, node: Node = node) -> bool:
            return name in found and (node.name not in found or name in maps_read(node))

        exits[node.name] = max((exits[name] + leaves(name) for name in node.inputs), default=0)
        if node.name in found:
            joined = (
                groups[name] for name in node.inputs if name in found and exits[name] == exits[node.name]
            )
            group = {node.name}.union(*joined)
            groups |= dict.fromkeys(group, group)
    members: dict[int, list[Node]] = {}
    for node in graph.nodes:
        if node.name in found:
            members.setdefault(id(groups[node.name]), []).append(node)
    return list(members.values())


def _region(graph: Graph, collapsed: Graph, steps: Sequence[Node]) -> Region:
    own = {node.name for node in steps}
    read = dict.fromkeys(name for node in steps for name in node.inputs if name not in own)
    constants = patterns.constants(graph)
    inputs = [name for name in read if name not in constants]
    needed = {name for node in collapsed.nodes if node.name not in own for name in node.inputs}
    needed.update(graph.outputs.values())
    # The probe compares a ranking's results in the engine's own order, so it must be able to read that.
    needed.update(node.name for node in graph.ranking_indices.values())
    needed.update([node.name for node in steps if isinstance(node.op, ops.Item) and node.inputs[0] in needed])
    outputs = [node.name for node in steps if node.name in needed]
    covered = graph.ancestors(outputs) - graph.ancestors(inputs)

    def nodes(names: Sequence[str], known: Mapping[str, Node]) -> tuple[Node, ...]:
        return tuple(known[name] for name in names)

    return Region(
        collapsed,
        tuple(steps),
        nodes(inputs, graph.by_name),
        nodes(outputs, graph.by_name),
        tuple(node for node in graph.nodes if node.name in covered),
    )
