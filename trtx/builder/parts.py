"""Cuts a network into small ones, which have TensorRT time the same kernels as the whole."""

from dataclasses import fields, replace

from trtx.graph import Graph, Node, Parameter, ops

_TIMED = (ops.Conv, ops.Deconv, ops.Linear, ops.MatMul)


def parts(graph: Graph) -> list[Graph]:
    """One for each convolution or product, with the layers up to the next, less those that repeat another.

    Parts with a convolution that no earlier one has come first, since the rest find most timings stored.
    """
    groups: list[list[Node]] = []
    for node in graph.nodes:
        if node.inputs and type(node.op).__module__ == ops.__name__:  # plugins time nothing
            if isinstance(node.op, _TIMED) or not groups:
                groups.append([])
            groups[-1].append(node)
    distinct: dict[object, Graph] = {}
    leading: dict[object, Graph] = {}
    for group in groups:
        part = _part(graph, {node.name for node in group})
        distinct.setdefault(tuple(_likeness(node, part) for node in part.nodes), part)
        leading.setdefault(_likeness(group[0], graph), part)
    return sorted(distinct.values(), key=lambda part: part not in leading.values())


def _likeness(node: Node, graph: Graph) -> object:
    """A layer less its name and its weights, on which no timing depends."""
    settings = (getattr(node.op, field.name) for field in fields(node.op))
    unnamed = tuple(value.shape if isinstance(value, Parameter) else value for value in settings)
    return type(node.op), unnamed, node.dtype, tuple(graph.by_name[name].shape for name in node.inputs)


def _part(graph: Graph, names: set[str]) -> Graph:
    # A layer that writes into a concatenation is timed with that tensor's strides, so it comes along.
    names = names | {n.name for n in graph.nodes if isinstance(n.op, ops.Concat) and names & set(n.inputs)}
    # So do the Q and DQ on both sides, without which a layer would not be timed in INT8.
    taken = {name for node in graph.nodes if node.name in names for name in node.inputs}
    names |= {
        node.name
        for node in graph.nodes
        if isinstance(node.op, ops.Quantize) and (node.name in taken or node.inputs[0] in names)
    }
    inside = [node for node in graph.nodes if node.name in names and node.inputs]
    own = {node.name for node in inside}
    read = dict.fromkeys(name for node in inside for name in node.inputs)
    edges = [_as_input(graph.by_name[name]) for name in read if name not in own]
    needed = {name for node in graph.nodes if node.name not in own for name in node.inputs}
    outputs = {node.name: node.name for node in inside if node.name in needed or node.name not in read}
    return Graph((*edges, *inside), outputs, values=graph.values).pruned()


def _as_input(node: Node) -> Node:
    return (
        node if not node.inputs else replace(node, op=ops.Input(node.shape), inputs=(), dtype=node.float_type)
    )
