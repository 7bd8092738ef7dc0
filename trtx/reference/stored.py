"""The CPU engine's file: a safetensors file of the weights, with the graph as JSON in its metadata."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from trtx.errors import Place, TrtxError
from trtx.graph import Graph, Layer, Node, Op, make_node
from trtx.graph.feeds import Feed
from trtx.nvidia.plugins import BuiltInCall, LibraryCall
from trtx.reference.migration import RETIRED, Migration
from trtx.reference.plugin_calls import no_reference

FORMAT = "2"


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def dumps(graph: Graph) -> bytes:
    for node in graph.nodes:
        if isinstance(node.op, LibraryCall):
            raise no_reference(node.op, *node.origin[:1])
    nodes = [
        {
            "name": node.name,
            "op": type(node.op).__name__,
            "settings": _adapter(type(node.op)).dump_python(node.op, mode="json"),
            "inputs": node.inputs,
            "origin": [(place.file, place.line) for place in node.origin[:1]],
            "block": node.block,
            "dtype": node.dtype,
        }
        for node in graph.nodes
    ]
    layers = {name: layer.node for name, layer in graph.layers.items()}
    described = json.dumps({"nodes": nodes, "outputs": dict(graph.outputs), "layers": layers})
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in graph.values.items()}
    return safetensors.numpy.save(arrays, {"trtx_cpu_engine": FORMAT, "graph": described})


def loads(data: bytes) -> Graph:
    # safetensors gives the metadata of files only; in bytes it follows its own 8-byte length.
    try:
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        version = metadata["trtx_cpu_engine"]
    except (ValueError, KeyError, TypeError) as error:
        raise TrtxError("the plan is not a CPU engine", "rebuild it with `trtx build`") from error
    if version not in ("1", FORMAT):
        raise TrtxError("this CPU engine comes from a newer trtx", "upgrade trtx, or rebuild the engine")
    described = json.loads(metadata["graph"])
    kinds = {kind.__name__: kind for kind in (*Op.__subclasses__(), *BuiltInCall.__subclasses__(), Feed)}
    nodes: dict[str, Node] = {}
    values = safetensors.numpy.load(data)
    for entry in described["nodes"]:
        inputs, origin = [nodes[name] for name in entry["inputs"]], tuple(Place(*x) for x in entry["origin"])
        like = Node(entry["name"], Op(), (), (), origin, entry["block"], entry["dtype"])
        if entry["op"] in RETIRED:
            op, inputs = Migration(like, nodes, values).replacement(entry["op"], entry["settings"], *inputs)
        else:
            op = _adapter(kinds[entry["op"]]).validate_python(entry["settings"])
        nodes[like.name] = replace(make_node(like.name, op, inputs, origin, like.block), dtype=like.dtype)
    layers = {name: Layer(node) for name, node in described["layers"].items()}
    return Graph(tuple(nodes.values()), described["outputs"], layers, values)
