"""Finds the computations that FP16 is known to break, from the graph's structure and weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from trtx.graph import Graph, Node, dims, ops

HALF_MAX = float(np.finfo(np.float16).max)
# Above this, FP16's steps are wider than 1, and a softmax changes severalfold with each.
MAX_HALF_SCORE = 2048

_LAYOUT = (ops.Shuffle, ops.Slice, ops.Concat)
# These hold no weights and use no tensor cores, so FP32 costs them little.
_LIGHT = (
    *_LAYOUT, ops.Elementwise, ops.Activation, ops.Reduce, ops.Softmax, ops.Gather, ops.Where, ops.Constant,
)  # fmt: skip
_BOUNDED = ("sigmoid", "hardsigmoid", "tanh", "relu6")


class Paths:
    """Follows a graph's floats forwards and backwards, through the nodes for which FP32 is cheap."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in node.inputs:
                self._readers[name].append(node)

    def sources(self, node: Node) -> list[Node]:
        return [self.graph.by_name[name] for name in node.inputs]

    def readers(self, node: Node) -> list[Node]:
        return self._readers[node.name]

    def before(self, node: Node, stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
        """Returns the light nodes that lead to this one. A path ends with a node at which `stop` holds."""
        return _reached(node, self.sources, stop)

    def after(self, node: Node, stop: Callable[[Node], bool]) -> list[Node]:
        return _reached(node, self.readers, stop)


def _reached(
    start: Node, neighbours: Callable[[Node], list[Node]], stop: Callable[[Node], bool]
) -> list[Node]:
    found, waiting = dict[str, Node](), [start]
    while waiting:
        for node in neighbours(waiting.pop()):
            if node.name not in found and node.type == "float" and isinstance(node.op, _LIGHT):
                found[node.name] = node
                waiting += [] if stop(node) else [node]
    return list(found.values())


def _is_kind(node: Node, *kinds: str) -> bool:
    return getattr(node.op, "kind", None) in kinds


def _is_bounded(node: Node) -> bool:
    return _is_kind(node, *_BOUNDED) or isinstance(node.op, ops.Softmax)


def _constant_values(graph: Graph, node: Node) -> np.ndarray | None:
    """Returns a float constant's values, unless it is another node or has no weights yet."""
    is_constant = isinstance(node.op, ops.Constant) and node.type == "float"
    return graph.values.get(node.op.parameters[0].name) if is_constant else None


def norms(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields a norm that is written in pieces. A square overflows from 256, and a small epsilon becomes 0."""
    if not isinstance(node.op, ops.Reduce) or not _is_kind(node, "sum", "mean"):
        return
    (square,) = paths.sources(node)
    if not (_is_kind(square, "pow") or (_is_kind(square, "mul") and len(set(square.inputs)) == 1)):
        return
    yield from (node, square)
    centred = paths.sources(square)[0]
    if _is_kind(centred, "sub") and _is_kind(mean := paths.sources(centred)[1], "mean"):
        yield from (centred, mean)

    def is_statistic(x: Node) -> bool:
        return dims.volume(x.shape) == dims.volume(node.shape)

    for later in paths.after(node, lambda x: not is_statistic(x)):
        yield later
        if _is_kind(later, "sub") and is_statistic(later):  # the mean's square, in E[x * x] - E[x] * E[x]
            yield from filter(is_statistic, paths.before(later, lambda x: isinstance(x.op, ops.Reduce)))


def large_constants(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields a constant that FP16 would make infinite, and what follows until a function bounds it."""
    values = _constant_values(paths.graph, node)
    if values is not None and np.abs(values).max() > HALF_MAX:
        yield from (node, *paths.after(node, _is_bounded))


def inverse_sigmoids(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields log(x / (1 - x)), from x's origin to the next sigmoid. FP16 rounds x to 1 from 0.9998."""
    if _is_kind(node, "log"):
        before = paths.before(node)
        if any(_is_kind(x, "sub") and isinstance(paths.sources(x)[0].op, ops.Constant) for x in before):
            yield from (*before, node, *paths.after(node, _is_bounded))


def sampling_positions(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields a grid_sample and the arithmetic of its grid. FP16 has only 2,048 steps from 0.5 to 1."""
    if isinstance(node.op, ops.GridSample):
        grid = paths.sources(node)[1]
        yield node
        if isinstance(grid.op, _LIGHT):
            yield from (grid, *paths.before(grid))


def top_k_scores(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields a top-k and its scores, from the layer that gives them. In FP16 many of them would tie."""
    if isinstance(node.op, ops.TopK) and node.op.k > 1:
        path = [node, *paths.before(node)]
        yield from path
        yield from (x for each in path for x in paths.sources(each) if isinstance(x.op, ops.Linear))


def attention_scores(paths: Paths, node: Node) -> Iterator[Node]:
    """Yields attention's product of queries and keys up to its softmax, unless it is known to be small.

    FP32 there rules out TensorRT's fused attention, so it is worth proving that FP16 will do.
    """
    if not isinstance(node.op, ops.Softmax):
        return
    path = [node, *paths.before(node, _is_bounded)]
    for product in (x for each in path for x in paths.sources(each) if isinstance(x.op, ops.MatMul)):
        operands = paths.sources(product)
        if all(_is_convolved(paths, x) for x in operands):
            continue
        if not math.prod(_l2_bound(paths, x) for x in operands) <= MAX_HALF_SCORE:
            following = {x.name for x in paths.after(product, _is_bounded)}
            yield from (product, *(x for x in path if x.name in following))


def _is_convolved(paths: Paths, node: Node) -> bool:
    """Tells whether a convolution or a batch norm projects this, as in a YOLO, whose scores stay small."""
    while isinstance(node.op, _LAYOUT) or _is_kind(node, "mul"):
        node = paths.sources(node)[0]
    return isinstance(node.op, ops.Conv | ops.Scale)


def _l2_bound(paths: Paths, node: Node) -> float:
    """Returns a bound on the L2 norm of one token's vector, for any input, or infinity if none is known.

    A LayerNorm's result has a bounded norm before its weights, and a matrix stretches a vector by at most its
    largest singular value.
    """
    values, sources = paths.graph.values, paths.sources(node)
    if any(parameter.name not in values for parameter in node.op.parameters):
        return math.inf
    match node.op:
        case ops.Shuffle() | ops.Slice():
            return _l2_bound(paths, sources[0])
        case ops.Elementwise("mul") if (factor := _constant_values(paths.graph, sources[1])) is not None:
            return _l2_bound(paths, sources[0]) * float(np.abs(factor).max())
        case ops.Linear(weight, bias) if isinstance(norm := sources[0].op, ops.LayerNorm):
            matrix = values[weight.name].reshape(weight.shape).astype(np.float64)
            gain, shift = (values[parameter.name].ravel() for parameter in norm.parameters)
            offset = matrix @ shift + (values[bias.name].ravel() if bias else 0)
            matrix = matrix * gain
            stretch = math.sqrt(max(np.linalg.eigvalsh(matrix.T @ matrix)[-1], 0))
            return stretch * math.sqrt(len(gain)) + float(np.linalg.norm(offset))
    return math.inf


Rule = Callable[[Paths, Node], Iterable[Node]]
RULES: tuple[Rule, ...] = (
    norms, large_constants, inverse_sigmoids, sampling_positions, top_k_scores, attention_scores,
)  # fmt: skip


def needing_fp32(graph: Graph) -> set[str]:
    """Returns the names of the nodes that the rules keep in FP32."""
    paths = Paths(graph)
    kept = {x.name for node in graph.nodes for rule in RULES for x in rule(paths, node)}
    # An output is FP32 anyway, so its last light steps, such as from boxes to pixels, round nothing kept.
    tails: set[str] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, _LIGHT) and all(x.name in tails for x in paths.readers(node)):
            tails.add(node.name)
    for output in (graph.by_name[name] for name in graph.outputs.values() if name in tails):
        tail = [x for x in (output, *paths.before(output, lambda x: x.name not in tails)) if x.name in tails]
        if any(not kept.isdisjoint((x.name, *x.inputs)) for x in tail):
            kept.update(x.name for x in tail)
    return kept
