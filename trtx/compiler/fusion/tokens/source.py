"""Writes a token kernel as calls of tokens.cu's templates, and packs the weights that it reads."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from trtx.compiler.fusion import packing
from trtx.compiler.fusion.source import CALL, library
from trtx.compiler.fusion.tokens import formulas
from trtx.compiler.fusion.tokens.patterns import Attention, DeformableAttention, Projection
from trtx.compiler.fusion.tokens.program import (
    SELECTION_BYTES,
    Kernel,
    Program,
    candidates,
    features,
    item_bytes,
    results_of,
    sizes,
)
from trtx.compiler.fusion.tokens.regions import maps_read
from trtx.graph import Node, Parameter, ops

WARPS = 16
_TYPES = {"float16": "Half", "float32": "float", "int32": "int"}
_ALIGNMENT = 128


class Source(NamedTuple):
    text: str  # which ptx.cu must precede
    weights: bytes


def write(program: Program, kernel: Kernel) -> Source:
    writer = _Writer(program, kernel)
    for node in kernel.steps:
        if results := results_of(node, kernel.steps):
            writer.step(node, results)
    lines = [
        f"constexpr unsigned WARPS = {WARPS}, ROWS = {kernel.rows}, SELECTION_BYTES = {SELECTION_BYTES};",
        CALL,
        *(library(f"tokens/{name}.cu") for name in ("tokens", "attention", "top_k")),
        'extern "C" __global__ void __launch_bounds__(THREADS, 1)',
        "trtx_kernel(const __grid_constant__ Call call) {",
        f"warm_cache(call.weights, {len(writer.weights)});",
        "wait_for_previous_kernel();",
        *writer.lines,
        "}\n",
    ]
    return Source("\n".join(lines), bytes(writer.weights))


class _Writer:
    """Each tensor becomes an object that is called as `x(t, i)`, and is declared when it is first needed."""

    def __init__(self, program: Program, kernel: Kernel) -> None:
        self._program, self._kernel = program, kernel
        self._region, self._values = program.region, program.region.graph.values
        self._formulas = {node.name for node in self._region.steps} - program.stored
        self._maps = {name for node in self._region.steps for name in maps_read(node)}
        self._readers: dict[str, str] = {}
        self.lines: list[str] = []
        self.weights = bytearray()

    def step(self, node: Node, results: list[Node]) -> None:
        sources = self._sources(node)
        x, write = sources[0], self._writer([node])
        length = sizes(x)[-1]
        groups = f"{features(x) // length}, {length}"
        match node.op:
            case Projection(linear):
                parts = 1 if node.dtype == "float16" else 2
                weights = self._packed(self._matrix(linear, parts))
                call = f"project<{features(x) // 16}, {parts}, {features(node)}>({self._reader(x)}, {weights}"
            case ops.LayerNorm(weight, bias, epsilon):
                vectors = ", ".join(f"(const float*)({self._floats(each)})" for each in (weight, bias))
                call = f"layer_norm<{groups}>({self._reader(x)}, {vectors}, float({epsilon!r})"
            case ops.Softmax():
                call = f"softmax<{groups}>({self._reader(x)}"
            case ops.Reduce(kind):
                call = f"reduce<{groups}, {kind.title()}>({self._reader(x)}"
            case ops.TopK(k, axis):
                across = f"select_tokens<{length}, {k}, {candidates(k)}>"
                function = across if axis == 1 else f"select_features<{groups}, {k}>"
                call = f"{function}({self._reader(x)}, {self._writer(results[1:])}"
            case Attention(heads, scale):
                operands = ", ".join(map(self._reader, sources))
                call = f"attend<{heads}, {length // heads}>({operands}, float({scale!r})"
            case DeformableAttention(heads, points, starts):
                levels = [
                    f"Level<{y.shape[2]}, {y.shape[3]}, {start}, {count}, decltype({read})>{{{read}}}"
                    for y, start, count in zip(sources[2:], starts, points, strict=True)
                    for read in [self._reader(y)]
                ]
                operands = ", ".join(map(self._reader, sources[:2]))
                call = f"attend_at_points<{heads}, {features(node) // heads}, {sum(points)}>({operands}"
                write = ", ".join([write, *levels])
            case _:
                call = f"fill<{features(node)}>({self._formula(node)}"
        self.lines += [f"{call}, {write});", "__syncthreads();"]

    def _sources(self, node: Node) -> list[Node]:
        return [self._program.nodes[name] for name in node.inputs]

    def _declared(self, value: str) -> str:
        name = f"x{len(self.lines)}"
        self.lines.append(f"const auto {name} = {value};")
        return name

    def _reader(self, node: Node) -> str:
        if node.name not in self._readers:
            if node.name in self._formulas:
                self._readers[node.name] = self._formula(node)
            elif tile := self._kernel.tiles.get(node.name):
                self._readers[node.name] = self._declared(
                    f"Tile<{_TYPES[node.data_type]}, {tile.offset}, {tile.pitch}>()"
                )
            else:
                memory = self._memory(node)
                assert memory is not None
                self._readers[node.name] = memory
        return self._readers[node.name]

    def _formula(self, node: Node) -> str:
        sources = self._sources(node)
        body = formulas.body(node, sources, [self._reader(x) for x in sources])
        return self._declared(f"[&](unsigned t, unsigned i) -> float {{ {body} }}")

    def _writer(self, nodes: list[Node]) -> str:
        """Declares the function that stores one value wherever these results are kept."""
        statements = []
        for node in nodes:
            if isinstance(node.op, Projection) and node.op.activation:
                statements.append(f"x = {formulas.activated(node.op.activation)};")
            places = (node.name in self._kernel.tiles and self._reader(node), self._memory(node))
            statements += [f"{place}.set(t, i, x);" for place in places if place]
        return self._declared(f"[&](unsigned t, unsigned i, float x) {{ {' '.join(statements)} }}")

    def _memory(self, node: Node) -> str | None:
        """Declares this image's part of a tensor in global memory, if the tensor is kept there."""
        inputs, outputs = ([x.name for x in nodes] for nodes in (self._region.inputs, self._region.outputs))
        element, size = _TYPES[node.data_type], math.prod(sizes(node))
        image_bytes = size * item_bytes(node)
        if (values := self._region.constant_values.get(node.name)) is not None:
            with np.errstate(over="ignore"):
                address = self._packed(values.astype(node.data_type).tobytes())
        elif node.name in inputs:
            address = f"call.inputs[{inputs.index(node.name)}].data"
        elif node.name in outputs:
            address = f"call.outputs[{outputs.index(node.name)}].data"
        elif node.name in self._program.workspace:
            address = f"(char*)call.workspace + {self._program.workspace[node.name]}"
            image_bytes = self._program.workspace_bytes
        else:
            return None
        width = node.shape[1] if node.name in self._maps else features(node)
        stride = 0 if node.shape[0] == 1 else image_bytes
        return self._declared(f"Memory<{element}, {size // width}, {width}>({address}, {stride})")

    def _packed(self, data: bytes) -> str:
        address = f"call.weights + {len(self.weights)}"
        self.weights += data + bytes(-len(data) % _ALIGNMENT)
        return address

    def _floats(self, parameter: Parameter) -> str:
        return self._packed(self._values[parameter.name].astype(np.float32).tobytes())

    def _matrix(self, linear: ops.Linear, parts: int) -> bytes:
        """With two parts, what FP16 rounds off each weight follows as further columns."""
        weight = self._values[linear.weight.name].reshape(linear.weight.shape)
        bias = self._values[linear.bias.name].ravel() if linear.bias else np.zeros(len(weight))
        weight = np.pad(weight, [(0, -size % 16) for size in weight.shape])
        if parts == 2:
            weight = np.hstack([weight, weight - weight.astype(np.float16)])
        return packing.fragments(weight[..., None], np.pad(bias, (0, -len(bias) % 16)), 2)
