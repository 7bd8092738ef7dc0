"""Moves a space-to-depth step into the letterbox, where it costs nothing.

Tensor cores pad a first convolution's 3 channels to 8. With 2x2 pixels folded into 12 channels, padded to
16, the same convolution has stride 1 and reads half the memory.
"""

from dataclasses import replace

import numpy as np

from trtx.compiler.passes.rewrite import Rewrite
from trtx.graph import Graph, dims, ops


def fold_stem(graph: Graph) -> Graph:
    """Folds 2x2 pixels into channels, if an even-sized image feeds just one convolution, of stride 2."""
    image = graph.inputs[0]
    readers = [node for node in graph.nodes if image.name in node.inputs]
    if len(graph.inputs) > 1 or len(readers) != 1 or image.name in graph.outputs.values():
        return graph
    conv, op = readers[0], readers[0].op
    if not isinstance(op, ops.Conv) or (op.stride, op.dilation, op.groups) != ((2, 2), (1, 1), 1):
        return graph
    if any(coefficient % 2 for side in image.shape[2:] for _, coefficient in dims.terms(side)):
        return graph

    # Zeros round the kernel line it up with the squares.
    margins = [(pad % 2, (pad + side) % 2) for pad, side in zip(op.before, op.weight.shape[2:], strict=True)]
    weight = ops.folded(np.pad(graph.values[op.weight.name], [(0, 0), (0, 0), *margins]), 2)
    before = (op.before[0] + 1) // 2, (op.before[1] + 1) // 2
    below, right = (
        dims.fixed(
            conv.shape[axis] - 1 + weight.shape[axis] - before[axis - 2] - image.shape[axis] // 2, "padding"
        )
        for axis in (2, 3)
    )
    if min(below, right) < 0:
        return graph

    rewrite = Rewrite(graph)
    x = rewrite.add(image.name, ops.Input(image.shape, fold=2), like=image)
    parameter = rewrite.parameter(f"{op.weight.name}#folded", weight)
    rewrite.add(
        conv.name,
        replace(op, weight=parameter, stride=(1, 1), before=before, after=(below, right)),
        x,
        like=conv,
    )
    for node in graph.nodes:
        rewrite.keep(node)
    return rewrite.graph()
