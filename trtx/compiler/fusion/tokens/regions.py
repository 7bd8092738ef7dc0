"""Finds the regions of a graph: connected layers on tokens, which one plugin layer can compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trtx.compiler.fusion.calls import Subgraph
from trtx.compiler.fusion.tokens import constants, patterns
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
    def constant_values(self) -> dict[str, np.ndarray]:
        """The values of what the steps read, other than the inputs and one another's results."""
        read = {name for node in self.steps for name in node.inputs}
        return constants.values(self.graph, read & constants.find(self.graph))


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
    if isinstance(node.op, DeformableAttention):
        return node.inputs[2:]
    return node.inputs if node.op == FromMap() else ()


def _could_be_tokens(node: Node) -> bool:
    is_fixed = all(isinstance(size, int) for size in node.shape[1:])
    return is_fixed and len(node.shape) >= 2 and node.type != "bool"


def _on_tokens(graph: Graph) -> set[str]:
    """Returns the nodes that a token kernel can compute."""
    batch, found, known = graph.inputs[0].shape[0], set[str](), constants.find(graph)

    def is_readable(x: Node, reader: Node) -> bool:
        is_tokens = x.name in found and x.op != ToMap()
        if x.name in known:
            return x.shape[0] in (1, batch) and x.name not in maps_read(reader)
        if x.name in maps_read(reader):
            return not is_tokens
        # A map is no tokens, and kernels hold integers as floats, which is exact for their own indices.
        return is_tokens or (x.shape[0] == batch and len(x.shape) <= 3 and x.type == "float")

    for node in graph.nodes:
        sources = [graph.by_name[name] for name in node.inputs]
        if node.name in known or not all(map(_could_be_tokens, [node, *sources])) or node.shape[0] != batch:
            continue
        is_index = node.op == ops.Item(1) and node.inputs[0] in found
        readable = all(is_readable(x, node) for x in sources)
        if is_index or (readable and _has_kernel(node, sources, graph.values)):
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
        leaving = maps_read(node) if node.name in found else node.inputs
        exits[node.name] = max((exits[x] + (x in found and x in leaving) for x in node.inputs), default=0)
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
    known = constants.find(graph)
    inputs = [name for name in read if name not in known]
    needed = {name for node in collapsed.nodes if node.name not in own for name in node.inputs}
    needed.update(graph.outputs.values())
    # The probe compares a ranking's results in the engine's own order, so it must be able to read that.
    needed.update(node.name for node in graph.ranking_indices.values())
    needed.update([node.name for node in steps if isinstance(node.op, ops.Item) and node.inputs[0] in needed])
    outputs = [node.name for node in steps if node.name in needed]
    covered = graph.ancestors(outputs) - graph.ancestors(inputs)
    return Region(
        collapsed,
        tuple(steps),
        tuple(graph.by_name[name] for name in inputs),
        tuple(graph.by_name[name] for name in outputs),
        tuple(node for node in graph.nodes if node.name in covered),
    )
