"""Cuts a region into kernels, and decides where each of its tensors is kept.

A block of threads takes a few tokens through a kernel's steps. A step that reads other tokens, as attention
reads every key, must wait for the other blocks, and so begins a new kernel.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trtx.compiler.fusion.tokens.patterns import Attention, FromMap, Projection, ToMap
from trtx.compiler.fusion.tokens.regions import Region, maps_read
from trtx.graph import Node, Op, dims, ops

ROWS = (64, 32, 16)  # how many tokens a block may take; the tensor cores multiply 16 at once
SELECTION_BYTES = 1040  # of shared memory for a top-k across tokens, beside 8 for each candidate
_ALIGNMENT = 256
_VIEWS = (ops.Shuffle, ops.Slice, ops.Concat, ops.Cast, FromMap, ToMap)
_POINTWISE = (ops.Elementwise, ops.Activation, ops.Gather)


@dataclass(frozen=True)
class Operand(Op):
    """Copies a projection's input into a tile as FP16, with zeros up to a multiple of 16 features."""


class Tile(NamedTuple):
    """A block's tokens of one tensor, in shared memory. Both numbers are bytes."""

    offset: int
    pitch: int


@dataclass(frozen=True)
class Kernel:
    tokens: int
    rows: int
    steps: tuple[Node, ...]
    tiles: dict[str, Tile]
    shared_bytes: int


def sizes(node: Node) -> list[int]:
    """Returns the sizes after the batch, with the tokens first."""
    found = [dims.fixed(size, "a token kernel's size") for size in node.shape[1:]]
    return [found[1] * found[2], found[0]] if node.op == ToMap() else found


def features(node: Node) -> int:
    return math.prod(sizes(node)[1:])


def item_bytes(node: Node) -> int:
    return np.dtype(node.data_type).itemsize


def candidates(k: int) -> int:
    """Returns how many tokens a top-k may sort. With some to spare, it need not find the exact k-th value."""
    return k + k // 4


class Program:
    """`stored` results are computed once. Any other is a formula, which its reader computes as it reads."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.nodes = dict(region.graph.by_name)  # to which `Operand`s are added
        self.stored = self._find_stored()
        self._phases = self._find_phases()
        outputs = {node.name for node in region.outputs}
        passed_on = {name for steps in self._phases for name in self._read(steps) - {x.name for x in steps}}
        self.workspace: dict[str, int] = {}  # the offsets, within one image's share
        self.workspace_bytes = 0
        for node in region.steps:
            if node.name in passed_on - outputs:
                self.workspace[node.name] = self.workspace_bytes
                self.workspace_bytes += _aligned(math.prod(sizes(node)) * item_bytes(node))

    def kernels(self, batch: int, multiprocessors: int, shared_bytes: int) -> list[Kernel] | None:
        """Returns the kernels in the order that they run, or None if one lacks the shared memory."""
        chosen = []
        for phase in self._phases:
            steps = tuple(self._with_operands(phase))
            options = (self._kernel(steps, rows) for rows in ROWS)
            fitting = [kernel for kernel in options if kernel.shared_bytes <= shared_bytes]
            if not fitting:
                return None
            # More rows share each weight that a block fetches, but fewer blocks leave the GPU idle.
            busy = (x for x in fitting if batch * x.tokens / x.rows > multiprocessors / 2)
            chosen.append(next(busy, fitting[-1]))
        return chosen

    def _find_stored(self) -> set[str]:
        steps = self.region.steps
        stored = {node.name for node in self.region.outputs}
        stored.update(name for node in steps if isinstance(node.op, Attention) for name in node.inputs[1:])
        uses: Counter[str] = Counter()
        for node in reversed(steps):
            if not isinstance(node.op, _VIEWS) and not (
                isinstance(node.op, _POINTWISE) and uses[node.name] < 2
            ):
                stored.add(node.name)
            for name in node.inputs:
                uses[name] += 1 if node.name in stored else uses[node.name]
        return stored & {node.name for node in steps}

    def _find_phases(self) -> list[list[Node]]:
        """Puts each stored result into the first kernel that can compute it."""
        own: Counter[str] = Counter()  # the first phase in which a block can read its own tokens of a tensor
        whole: Counter[str] = Counter()  # and that in which it can read them all
        phases: dict[tuple[int, int], list[Node]] = {}
        for node in self.region.steps:
            phase = own[node.name] = max(
                (whole if self._reads_other_tokens(node, index) else own)[name]
                for index, name in enumerate(node.inputs)
            )
            if node.name in self.stored:
                phases.setdefault((phase, sizes(node)[0]), []).append(node)
                whole[node.name] = phase + 1
            else:
                whole[node.name] = max(whole[name] for name in node.inputs)
        return [phases[key] for key in sorted(phases)]

    def _reads_other_tokens(self, node: Node, index: int) -> bool:
        source = self.nodes[node.inputs[index]]
        if source.name in maps_read(node) or sizes(source)[0] != sizes(node)[0]:
            return True
        match node.op:
            case Attention():
                return index > 0
            case ops.Gather() | ops.TopK(axis=1):
                return index == 0
            case ops.Slice(start, _, step):
                return (start[1], step[1]) != (0, 1)
        return False

    def _read(self, nodes: Sequence[Node]) -> set[str]:
        """Returns the stored results that these nodes read, directly or through formulas."""
        formulas = {node.name for node in self.region.steps} - self.stored
        found: set[str] = set()
        waiting = [name for node in nodes if not isinstance(node.op, ops.Item) for name in node.inputs]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.nodes[name].inputs if name in formulas else ()
        return found - formulas

    def _with_operands(self, phase: Sequence[Node]) -> Iterator[Node]:
        """Gives each projection a tile that the tensor cores can read."""
        ready = {x.name: x.name for x in phase if x.dtype == "float16" and features(x) % 16 == 0}
        for node in phase:
            if not isinstance(node.op, Projection):
                yield node
                continue
            x = self.nodes[node.inputs[0]]
            if x.name not in ready:
                shape = (*x.shape[:2], _aligned(features(x), 16))
                name = ready[x.name] = f"{x.name}#operand"
                self.nodes[name] = Node(name, Operand(), (x.name,), shape, dtype="float16")
                yield self.nodes[name]
            yield replace(node, inputs=(ready[x.name],))

    def _kernel(self, steps: tuple[Node, ...], rows: int) -> Kernel:
        """Gives a tile to each result that a later step reads, in the first gap that is free until then."""
        last_use = {name: index for index, node in enumerate(steps) for name in self._read([node])}
        selected = [node.op.k for node in steps if isinstance(node.op, ops.TopK) and node.op.axis == 1]
        reserved = end = _aligned(SELECTION_BYTES + 8 * candidates(max(selected))) if selected else 0
        tiles: dict[str, Tile] = {}
        for index, step in enumerate(steps):
            for node in results_of(step, steps):
                if node.name not in last_use:
                    continue
                # An odd number of 16-byte vectors puts neighbouring tokens into different banks.
                pitch = _aligned(features(node) * item_bytes(node), 16) | 16
                offset = reserved
                for tile in sorted(tile for name, tile in tiles.items() if last_use[name] >= index):
                    if tile.offset < offset + rows * pitch:
                        offset = tile.offset + rows * tile.pitch
                tiles[node.name] = Tile(offset, pitch)
                end = max(end, offset + rows * pitch)
        return Kernel(sizes(steps[0])[0], rows, steps, tiles, end)


def results_of(step: Node, steps: Sequence[Node]) -> list[Node]:
    """Returns what a step writes. A top-k writes its indices too, so their own step writes nothing."""
    if isinstance(step.op, ops.Item):
        return []
    return [step, *(node for node in steps if isinstance(node.op, ops.Item) and node.inputs == (step.name,))]


def _aligned(size: int, multiple: int = _ALIGNMENT) -> int:
    return size + -size % multiple
