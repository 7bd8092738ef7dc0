"""A plugin on the CPU is its author's reference function."""

import torch
from torch import Tensor

from trtx.errors import TrtxError
from trtx.graph import Graph
from trtx.nvidia.plugins import LibraryCall, PluginCall
from trtx.reference.primitives import Context, compute


def load_references(graph: Graph, place: object) -> None:
    """Runs the plugin files that a CPU engine holds, so that a refusal comes before any work."""
    for node in graph.nodes:
        if isinstance(node.op, PluginCall):
            node.op.script.plugins(place)


def no_reference(op: LibraryCall, place: object = None) -> TrtxError:
    return TrtxError(
        f"{op.kind} is from a compiled library, so it cannot run on the CPU",
        "build with TensorRT; for the CPU, a probe or calibration, cut or replace its layer",
        place=place,
    )


@compute.register
def _plugin_call(op: PluginCall, context: Context, *inputs: Tensor) -> Tensor:
    return torch.from_numpy(op.plugin.compute([x.numpy() for x in inputs], dict(op.settings), context.shape))


@compute.register
def _library_call(op: LibraryCall, context: Context, *inputs: Tensor) -> Tensor:
    raise no_reference(op)
