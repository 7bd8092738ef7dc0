"""Merges the parallel convolutions of a RepVGG block into one, as upstream does before it deploys."""

from dataclasses import replace

import numpy as np

from trtx.compiler.passes.chains import ConvChain, conv_chains
from trtx.compiler.passes.rewrite import Rewrite
from trtx.graph import Graph, ops


def merge_branches(graph: Graph) -> Graph:
    """Replaces the sum of two convolutions of one tensor with one whose kernel is the sum of theirs."""
    rewrite = Rewrite(graph)
    linear = {chain.nodes[-1].name: chain for chain in conv_chains(rewrite) if chain.activation is None}
    for node in graph.nodes:
        chains = [linear[x] for x in node.inputs if x in linear and len(rewrite.readers[x]) == 1]
        if node.op == ops.Elementwise("add") and len(chains) == 2:
            small, large = sorted(chains, key=lambda chain: chain.op.weight.size)
            if {x.dtype for x in (*small.nodes, *large.nodes)} == {node.dtype} and _fits_inside(small, large):
                (weight, bias), (inner, shift) = large.folded(graph.values), small.folded(graph.values)
                margins = [(a - b) // 2 for a, b in zip(weight.shape, inner.shape, strict=True)]
                weight, name = weight + np.pad(inner, [(n, n) for n in margins]), f"{node.name}#merged"
                op = replace(
                    large.op,
                    weight=rewrite.parameter(f"{name}.weight", weight),
                    bias=rewrite.parameter(f"{name}.bias", bias + shift),
                )
                rewrite.add(node.name, op, rewrite.nodes[large.conv.inputs[0]], like=node)
        rewrite.keep(node)
    return rewrite.graph()


def _fits_inside(small: ConvChain, large: ConvChain) -> bool:
    """Tells whether the small kernel reads the pixels at the centre of the large one."""
    a, b = small.op, large.op
    if small.conv.inputs != large.conv.inputs or a.weight.shape[:2] != b.weight.shape[:2]:
        return False
    growth = np.subtract(b.weight.shape[2:], a.weight.shape[2:])
    margins = 2 * np.subtract([b.before, b.after], [a.before, a.after])
    same_steps = (a.stride, a.dilation) == (b.stride, b.dilation) and a.dilation == (1, 1)
    return same_steps and bool((growth >= 0).all() and (margins == growth).all())
