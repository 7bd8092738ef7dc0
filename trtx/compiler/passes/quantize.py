"""Makes an FP16 graph explicit INT8: chooses the convolutions, and where tensors are quantised.

TensorRT fuses a Q into the layer before it only if every reader takes the quantised tensor, and moves
INT8 through a concatenation, a max pool, a resize or a slice only if the scale is the same on both sides.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile

import numpy as np

from trtx.compiler.passes.chains import conv_chains
from trtx.compiler.passes.rewrite import Rewrite
from trtx.errors import TrtxError
from trtx.graph import Graph, Node, dims, ops

log = logging.getLogger(__name__)

_VECTOR = 32  # INT8 tensor cores pad channels to a multiple of this


@dataclass(frozen=True)
class TensorScale:
    """Holds what calibration measured of one tensor."""

    scale: float
    means: Sequence[float] = ()  # of each channel, where a convolution reads it


def default_fp16(graph: Graph) -> list[str]:
    """Returns the convolutions that INT8 speeds least, which stay FP16 by default.

    They are those that read an image, and the first blocks for as long as each has a narrow one. The next
    block joins them if it leaves less to quantise. Those blocks are not counted if that would leave nothing.
    """
    images = {node.name for node in graph.inputs if node.shape[1:2] in ((1,), (3,))}
    convolutions = [node for node in graph.nodes if isinstance(node.op, ops.Conv)]

    def is_narrow(node: Node) -> bool:
        sides = node.shape[1], graph.by_name[node.inputs[0]].shape[1]
        return any(dims.fixed(side, "the channel count") < _VECTOR for side in sides)

    def only_shrinks(block: list[Node]) -> bool:
        return len(block) == 1 and isinstance(op := block[0].op, ops.Conv) and min(op.stride) > 1

    blocks = [list(nodes) for _, nodes in groupby(convolutions, lambda node: node.block)]
    first = list(takewhile(lambda block: any(map(is_narrow, block)), blocks))
    if 0 < len(first) < len(blocks) - 1 and only_shrinks(blocks[len(first)]):
        first.append(blocks[len(first)])
    kept = {node.name for block in first for node in block} if len(first) < len(blocks) else set()
    return [node.name for node in convolutions if node.name in kept or node.inputs[0] in images]


def convolutions_within(graph: Graph, globs: Iterable[str]) -> set[str]:
    """Returns the names of the convolutions that the globs cover. A glob that covers none is an error."""
    names = set()
    for glob in globs:
        found = {node.name for node in graph.within([glob]) if isinstance(node.op, ops.Conv)}
        if not found:
            raise TrtxError(f"{glob} holds no convolution", "name a convolution, or a block that has one")
        names |= found
    return names


def to_int8(graph: Graph, keep_fp16: Iterable[str]) -> Graph:
    """Sets the FP16 convolutions that match no glob to INT8. `quantize` must follow."""
    kept = convolutions_within(graph, keep_fp16)
    nodes = tuple(
        replace(node, dtype="int8")
        if isinstance(node.op, ops.Conv) and node.dtype == "float16" and node.name not in kept
        else node
        for node in graph.nodes
    )
    if not any(node.dtype == "int8" for node in nodes):
        log.warning("no convolution is left to run in INT8, so this is FP16; keep_fp16=[] exempts none")
    return replace(graph, nodes=nodes)


def quantize(graph: Graph, scales: Mapping[str, TensorScale] | None) -> Graph:
    """Inserts Quantize nodes before the INT8 convolutions.

    `scales` are keyed by the netdef's layer names. With none, every scale is 1.
    """
    if scales is None:
        scales = dict.fromkeys(graph.by_name, TensorScale(1.0))
    points = _QuantizePoints(graph)
    shared = points.shared_scales({name: each.scale for name, each in scales.items()})
    rewrite = Rewrite(graph)
    for node in graph.nodes:
        inputs = tuple(
            f"{points.source(name).name}#int8" if (node.name, name) in points.reads else name
            for name in node.inputs
        )
        # What an earlier pass left behind, or made in a convolution's likeness, has no quantised input.
        stray = node.dtype == "int8" and inputs == node.inputs
        rewrite.keep(replace(node, inputs=inputs, dtype="float16" if stray else node.dtype))
        if node.name in shared:
            op = ops.Quantize(float(ops.usable_scales(np.array(shared[node.name]))))
            rewrite.add(f"{node.name}#int8", op, node, like=replace(node, dtype="int8"))
    return rewrite.graph()


def without_rounding(graph: Graph) -> Graph:
    """Makes every node compute in FP32, where a Quantize changes nothing."""
    return replace(graph, nodes=tuple(replace(node, dtype="float32") for node in graph.nodes))


def fold_batch_norms(graph: Graph) -> Graph:
    """Folds batch norms into the INT8 convolutions, so that their final weights are the ones quantised."""
    rewrite = Rewrite(graph)
    by_batch_norm = {
        chain.batch_norm.name: chain
        for chain in conv_chains(rewrite)
        if chain.batch_norm and (chain.conv.dtype, chain.batch_norm.dtype) == ("int8", "float16")
    }
    for node in graph.nodes:
        if chain := by_batch_norm.get(node.name):
            name, (weight, bias) = f"{chain.conv.name}#bn", chain.folded(graph.values)
            op = replace(
                chain.op,
                weight=rewrite.parameter(f"{name}.weight", weight),
                bias=rewrite.parameter(f"{name}.bias", bias),
            )
            folded = rewrite.add(name, op, rewrite.nodes[chain.conv.inputs[0]], like=chain.conv)
            rewrite.add(node.name, ops.Shuffle(), folded, like=node)
        rewrite.keep(node)
    return rewrite.graph()


def correct_biases(graph: Graph, scales: Mapping[str, TensorScale]) -> Graph:
    """Cancels, in each INT8 convolution's bias, its weights' rounding error times its input's mean."""
    rewrite = Rewrite(graph)
    for node in graph.pruned().nodes:
        op = node.op
        if isinstance(op, ops.Conv) and node.dtype == "int8" and scales[node.inputs[0]].means:
            means, source = np.array(scales[node.inputs[0]].means), graph.by_name[node.inputs[0]].op
            if isinstance(source, ops.Input):
                square = np.tile(means[None, :, None, None], (source.fold, source.fold))
                means = ops.folded(square, source.fold)
            rounded, _ = ops.quantized_weight(op.weight, graph.values)
            error = (graph.values[op.weight.name].reshape(rounded.shape) - rounded).sum((2, 3))
            shift = (error.reshape(op.groups, -1, error.shape[1]) @ means.reshape(op.groups, -1, 1)).ravel()
            if op.bias is not None:
                shift += graph.values[op.bias.name].ravel()
            node = replace(node, op=replace(op, bias=rewrite.parameter(f"{node.name}#bias", shift)))
        rewrite.keep(node)
    nodes = tuple(rewrite.nodes.get(node.name, node) for node in graph.nodes)
    return replace(graph, nodes=nodes, values=rewrite.values)


def _is_alias(node: Node) -> bool:
    return node.op == ops.Shuffle()


def _only_moves(node: Node) -> bool:
    """Tells whether a node only copies values, and so commutes with quantising."""
    match node.op:
        case ops.Concat() | ops.Slice() | ops.Pool(kind="max") | ops.Resize(mode="nearest"):
            return node.dtype != "float32"
    return False


class _QuantizePoints:
    """Finds which reads are of a quantised tensor, and which tensors must share a scale."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reads: set[tuple[str, str]] = set()  # the reader, and its input
        self._groups: dict[str, set[str]] = {}
        self._movers: set[str] = set()
        nodes = [node for node in graph.pruned().nodes if not _is_alias(node)]
        self._readers: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            for name in node.inputs:
                self._readers[self.source(name).name].add(node.name)
        for name in graph.outputs.values():
            self._readers[self.source(name).name].add("")
        self._depths: dict[str, int] = {}
        for node in graph.nodes:
            self._depths[node.name] = 1 + max((self._depths[name] for name in node.inputs), default=0)

        takers: dict[str, set[str]] = defaultdict(set)  # of each tensor, the readers that can take INT8
        for node in reversed(nodes):
            sources = [self.source(name) for name in node.inputs]
            moving = (
                _only_moves(node)
                and takers[node.name] == self._readers[node.name]
                and not any(isinstance(source.op, ops.Constant) for source in sources)
            )
            for name in node.inputs if moving else self._quantised_inputs(node):
                takers[self.source(name).name].add(node.name)
                self.reads.add((node.name, name))
            if moving:
                self._movers.add(node.name)
                group = set().union(*(self._group(member.name) for member in (node, *sources)))
                self._groups |= dict.fromkeys(group, group)

    def source(self, name: str) -> Node:
        node = self.graph.by_name[name]
        return self.source(node.inputs[0]) if _is_alias(node) else node

    def shared_scales(self, scales: Mapping[str, float]) -> dict[str, float]:
        """Gives each quantised tensor the largest scale among those that feed its group."""
        # A tensor that a pass made is known by the netdef's layers that are now parts of it, or names for it.
        parts = defaultdict(list)
        for node in reversed(self.graph.nodes):
            if node.name in scales:
                parts[node.name] = [scales[node.name]]
            elif not parts[node.name] and (whole := node.name.partition("#")[0]) in scales:
                parts[node.name] = [scales[whole]]
            if _is_alias(node) or isinstance(node.op, ops.Slice):
                parts[node.inputs[0]] += parts[node.name]
        return {
            name: max(scale for member in self._group(name) - self._movers for scale in parts[member])
            for name in {self.source(name).name for _, name in self.reads}
        }

    def _group(self, name: str) -> set[str]:
        return self._groups.get(name, {name})

    def _quantised_inputs(self, node: Node) -> tuple[str, ...]:
        if node.dtype == "float32":
            return ()
        match node.op:
            case ops.Conv() if node.dtype == "int8":
                return node.inputs
            case ops.Elementwise(kind="add"):
                sources = map(self.source, node.inputs)
                if any(x.shape != node.shape or isinstance(x.op, ops.Constant) for x in sources):
                    return ()
                shortcut, branch = sorted(
                    node.inputs, key=lambda name: (self._ends_convolution(name), self._depths[name])
                )
                if self._ends_convolution(branch):
                    # TensorRT fuses a sum into a convolution, whose result then needs no rounding, but not
                    # across an activation. There it would widen the shortcut in a pass of its own.
                    return (shortcut,) if isinstance(self.source(branch).op, ops.Conv) else node.inputs
        return ()

    def _ends_convolution(self, name: str) -> bool:
        """Tells whether this is an INT8 convolution's result, or its activation's, with only one reader."""
        node = self.source(name)
        if len(self._readers[node.name]) > 1:
            return False
        if isinstance(node.op, ops.Activation):
            return self._ends_convolution(node.inputs[0])
        return isinstance(node.op, ops.Conv) and node.dtype == "int8"
