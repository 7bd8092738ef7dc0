"""Which FP16 nodes must go without a pin, because TensorRT 8.6 would find no kernel for them with one.

A pin is a precision constraint: `ILayer.precision`, under the flag OBEY_PRECISION_CONSTRAINTS.
"""

from trtx.graph import Graph, Node, ops
from trtx.nvidia.plugins import BuiltInCall


def unpinned(graph: Graph, int8: bool) -> set[str]:
    """Returns the nodes that get no FP16 pin: from INT8, or a DETR's tokens, up to the next convolution.

    Where a pinned sigmoid would reach those tokens, it returns every node.
    """
    # TensorRT 8.6 mistypes the tokens of a sampling decoder if FP16 pins lie among its FP32 ones.
    samples = any(isinstance(node.op, ops.GridSample) for node in graph.nodes)
    found, constants = set[str](), set[str]()
    for node in graph.nodes:
        if not isinstance(node.op, ops.Input) and constants.issuperset(node.inputs):
            constants.add(node.name)
        if isinstance(node.op, ops.Conv):
            # TensorRT 8.6 finds no kernel for a pinned stem that reads an unfolded image and feeds a Q.
            follows = int8 and graph.by_name[node.inputs[0]].shape[1] in (1, 2, 3, 4)
        else:
            follows = not found.isdisjoint(node.inputs)
        if follows or node.dtype == "int8" or (samples and _is_tokens(node) and node.name not in constants):
            found.add(node.name)
    if not samples:
        return found
    found |= constants
    return set(graph.by_name) if _pinned_sigmoid_reaches_tokens(graph, found) else found


def _is_tokens(node: Node) -> bool:
    """Takes all that is not an NCHW feature map for a transformer's tokens."""
    return len(node.shape) != 4


def _pinned_sigmoid_reaches_tokens(graph: Graph, exempt: set[str]) -> bool:
    """Tells whether TensorRT would compile an FP16 sigmoid together with the decoder, as in D-FINE.

    Its graph compiler, Myelin, takes all that lies between convolutions as one ForeignNode. In 8.6 it then
    uses the FP16 sigmoid's constant 1 for the boxes' FP32 sigmoid too, and refuses the mixed types.
    """
    reached = set[str]()
    for node in graph.nodes:
        is_sigmoid = isinstance(node.op, ops.Activation) and node.op.kind in ("sigmoid", "silu")
        if is_sigmoid and node.dtype == "float16" and node.name not in exempt:
            reached.add(node.name)
        elif not isinstance(node.op, ops.Conv | BuiltInCall) and not reached.isdisjoint(node.inputs):
            if _is_tokens(node):
                return True
            reached.add(node.name)
    return False
