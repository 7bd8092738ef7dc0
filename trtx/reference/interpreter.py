"""Walks a graph. FP16 is simulated: a node computes in FP32 on rounded inputs, and its result is rounded."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from trtx.graph import Graph, Node, Parameter, dims, ops
from trtx.reference import end2end, plugin_calls  # noqa: F401  (they enter their functions in the table)
from trtx.reference.primitives import Context, compute

_SUMMING = (ops.Conv, ops.Deconv, ops.Linear, ops.MatMul)
Rankings = Mapping[str, np.ndarray]  # indices, by the name of the TopK that is to give them


def run(
    graph: Graph, inputs: Mapping[str, np.ndarray], noise: float = 0, rankings: Rankings | None = None
) -> dict[str, np.ndarray]:
    """Returns the graph's outputs, as float32, int32 or bool arrays."""
    wanted = set(graph.outputs.values())
    computed = results(graph.pruned(), inputs, noise, rankings)
    found = {node.name: x for node, x in computed if node.name in wanted}
    return {name: found[node].contiguous().numpy() for name, node in graph.outputs.items()}


def results(
    graph: Graph, inputs: Mapping[str, np.ndarray], noise: float = 0, rankings: Rankings | None = None
) -> Iterator[tuple[Node, torch.Tensor]]:
    """Yields each node with its first result. None is held longer than later nodes need it.

    `noise` is the relative size of random errors to add to each sum of products, as another order of
    summing would. It shows how far the network magnifies rounding. With another run's `rankings`,
    what is gathered keeps that run's order, and so can be compared with it.
    """
    random = torch.Generator().manual_seed(0)
    symbols: dict[str, int] = {}
    last_reader = {name: node.name for node in graph.nodes for name in node.inputs}
    live: dict[str, tuple[torch.Tensor, ...]] = {}
    for node in graph.nodes:
        computed: torch.Tensor | tuple[torch.Tensor, ...]
        if isinstance(node.op, ops.Input):
            symbols |= dims.solve(node.op.size, inputs[node.name].shape)
            dtype = np.int32 if node.type == "int32" else np.float32
            computed = torch.from_numpy(np.array(ops.folded(inputs[node.name], node.op.fold), dtype))
        elif isinstance(node.op, ops.Item):
            computed = live[node.inputs[0]][node.op.index]
        elif rankings and node.name in rankings and isinstance(node.op, ops.TopK):
            indices = torch.tensor(rankings[node.name], dtype=torch.int64)
            computed = live[node.inputs[0]][0].gather(node.op.axis, indices), indices.int()
        else:
            computed = _compute(graph, node, [live[name][0] for name in node.inputs], symbols)
            if noise and isinstance(node.op, _SUMMING) and isinstance(computed, torch.Tensor):
                computed = computed * (1 + noise * torch.randn(computed.shape, generator=random))
        values = tuple(_rounded(x, node) for x in (computed if isinstance(computed, tuple) else [computed]))
        if node.name in last_reader:
            live[node.name] = values
        for name in node.inputs:
            if last_reader[name] == node.name:
                live.pop(name, None)
        yield node, values[0]


def _compute(
    graph: Graph, node: Node, inputs: list[torch.Tensor], symbols: dict[str, int]
) -> torch.Tensor | tuple[torch.Tensor, ...]:
    def weight(parameter: Parameter) -> torch.Tensor:
        values = np.require(graph.values[parameter.name], np.float32, ["C", "W"])
        return _rounded(torch.from_numpy(values).reshape(parameter.shape), node)

    shape = dims.evaluate(node.shape, symbols)
    context = Context(graph.values, weight, shape, symbols, node.dtype == "int8", *node.origin[:1])
    return compute(node.op, context, *(_rounded(x, node) for x in inputs))


def _rounded(value: torch.Tensor, node: Node) -> torch.Tensor:
    return value.half().float() if node.dtype == "float16" and value.is_floating_point() else value
