"""Chains: stages that one kernel can compute together, and the ways to cut a graph into them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from trtx.compiler.fusion.calls import Subgraph
from trtx.compiler.fusion.stages import Finder, Part, Stage
from trtx.graph import Graph, Node, Parameter, dims
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.plugins.spec import CUBIN_INPUTS, CUBIN_OUTPUTS

MAX_STAGES = 12


@dataclass(frozen=True)
class Load:
    """A tile that is read from one of the kernel's inputs."""

    name: str
    input: int
    input_channels: int
    start: int
    channels: int
    upsampled: bool


@dataclass(frozen=True)
class Chain:
    """What a thread block computes. Its tensors are numbered, so that blocks of one shape are equal.

    A tensor's level says how often its sides have been halved, from the chain's largest.
    """

    loads: tuple[Load, ...]
    stages: tuple[Stage, ...]
    levels: tuple[tuple[str, int], ...]
    stored: tuple[str, ...]  # the stages that are the kernel's outputs
    maps: tuple[str, ...] = ()  # the stages that are decoded: one level of a YOLO head

    @cached_property
    def level(self) -> dict[str, int]:
        return dict(self.levels)

    @cached_property
    def depth(self) -> int:
        return max(self.level.values())

    @cached_property
    def channels(self) -> dict[str, int]:
        """Each tensor's channels, padded to a multiple of 8."""
        tensors: tuple[Load | Stage, ...] = (*self.loads, *self.stages)
        return {tensor.name: -(-tensor.channels // 8) * 8 for tensor in tensors}

    @cached_property
    def sliceable(self) -> frozenset[str]:
        """The tensors whose channels can be shared out among blocks, since no stage here mixes them."""
        whole = set(self.maps)
        for stage in reversed(self.stages):
            whole |= {part.tensor for part in stage.sources if not stage.pool}
            for part in stage.reads:
                if stage.name in whole or part.channels != self.channels[part.tensor]:
                    whole.add(part.tensor)
        return frozenset(self.channels.keys() - whole)

    @cached_property
    def lifetimes(self) -> dict[str, tuple[int, int]]:
        """For each tensor in shared memory, the stage that writes it and the last that reads it."""
        born = {load.name: 0 for load in self.loads} | {stage.name: i for i, stage in enumerate(self.stages)}
        dies = {part.tensor: index for index, stage in enumerate(self.stages) for part in stage.reads}
        dies |= dict.fromkeys(self.maps, len(self.stages))
        return {name: (born[name], last) for name, last in dies.items()}

    @cached_property
    def widest_readers(self) -> dict[str, Stage]:
        """For each tensor that is convolved, the convolution with the largest window."""
        convolutions = sorted(
            (stage for stage in self.stages if not stage.pool), key=lambda stage: stage.taps
        )
        return {part.tensor: stage for stage in convolutions for part in stage.sources}

    @cached_property
    def strided(self) -> frozenset[str]:
        """The tensors that are convolved only with a stride of 2."""
        dense = {part.tensor for stage in self.stages if stage.stride == 1 for part in stage.sources}
        return frozenset(self.widest_readers.keys() - dense)

    @cached_property
    def _hash(self) -> int:
        return hash((self.loads, self.stages, self.stored, self.maps))

    def __hash__(self) -> int:
        return self._hash  # the search looks chains up many thousands of times

    @property
    def largest(self) -> Load:
        """A load at level 0, whose input gives the chain its size."""
        return next(load for load in self.loads if self.level[load.name] == 0)


@dataclass(frozen=True)
class Group(Subgraph):
    """What one kernel computes: a chain, or a chain for each level of a head, and then its decoding."""

    chains: tuple[Chain, ...]
    decode: YoloDecode | None = None
    inputs: tuple[Node, ...] = field(default=(), compare=False)
    outputs: tuple[Node, ...] = field(default=(), compare=False)
    names: tuple[str, ...] = field(default=(), compare=False)  # of its stages in the graph

    @property
    def nodes(self) -> list[Node]:
        """The graph's nodes that the kernel computes."""
        computed = [node for chain in self.chains for stage in chain.stages for node in stage.nodes]
        return list({node.name: node for node in (*computed, *self.outputs)}.values())


class Candidates:
    """Every group that a graph offers. `order` lists its stages so that those of a chain are neighbours."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.pruned()
        self._finder = Finder(self.graph)
        self.stages = self._finder.stages
        self._ancestors: dict[str, frozenset[str]] = {}  # the stages that each node depends on
        for node in self.graph.nodes:
            self._ancestors[node.name] = frozenset().union(
                *(self._ancestors[name] | ({name} & self.stages.keys()) for name in node.inputs)
            )
        self._readers = self._find_readers()
        self.order = self._depth_first()

    def _find_readers(self) -> dict[str, set[str]]:
        """For each tensor, the stages and other nodes that need it in memory. An output is read by ""."""
        readers: dict[str, set[str]] = defaultdict(set)
        for name in self.graph.outputs.values():
            readers[name].add("")
        for node in reversed(self.graph.nodes):
            if node.name in self.stages:
                needed = [part.tensor for part in self.stages[node.name].reads]
            else:
                needed = list(node.inputs) if readers[node.name] else []
            for name in needed:
                readers[name].add(node.name)
        return readers

    def _depth_first(self) -> list[str]:
        order: list[str] = []
        waiting = list(self.stages)
        while waiting:
            ready = [name for name in waiting if self._ancestors[name].isdisjoint(waiting)]
            position = {name: index for index, name in enumerate(order)}
            order.append(
                max(ready, key=lambda name: max(map(position.__getitem__, self._ancestors[name]), default=-1))
            )
            waiting.remove(order[-1])
        return order

    def runs(self, order: Sequence[str]) -> Iterator[tuple[int, int, Group]]:
        """Each run of neighbouring stages that makes a chain, with its start and its end."""
        for start in range(len(order)):
            for end in range(start + 1, min(start + MAX_STAGES, len(order)) + 1):
                if group := self.group(order[start:end]):
                    yield start, end, group

    def group(self, names: Sequence[str]) -> Group | None:
        """These stages as one kernel, if they can be."""
        stored = [name for name in names if self._readers[name] - set(names)]
        inputs: list[str] = []
        chain = self._chain(names, inputs, stored)
        if chain is None or len(inputs) > CUBIN_INPUTS or len(stored) > CUBIN_OUTPUTS:
            return None
        return Group((chain,), None, self._nodes(inputs), self._nodes(stored), tuple(names))

    def heads(self) -> Iterator[Group]:
        """A YOLO head's decoding with its last convolutions, then with those before them too, and so on."""
        decoders = [node for node in self.graph.nodes if isinstance(node.op, YoloDecode)]
        if len(decoders) != 1 or len(set(decoders[0].inputs)) != len(decoders[0].inputs):
            return
        node, op = decoders[0], decoders[0].op
        assert isinstance(op, YoloDecode)
        if any(name not in self.stages or self._readers[name] != {node.name} for name in node.inputs):
            return
        maps = [node.inputs[level :: len(op.strides)] for level in range(len(op.strides))]
        towers = [set(names) for names in maps]
        for _ in range(3):
            inputs: list[str] = []
            ordered = [[name for name in self.order if name in tower] for tower in towers]
            chains = [self._chain(names, inputs, (), own) for names, own in zip(ordered, maps, strict=True)]
            whole = tuple(chain for chain in chains if chain and not chain.depth)
            if len(whole) < len(chains) or len(inputs) > CUBIN_INPUTS:
                return
            unnamed = replace(op, table=op.table and Parameter("", op.table.shape))
            names = tuple(name for tower in ordered for name in tower)
            yield Group(whole, unnamed, self._nodes(inputs), (node,), names)
            grown = [
                tower | {name for name in self.stages if self._readers[name] <= tower} for tower in towers
            ]
            if any(tower == larger for tower, larger in zip(towers, grown, strict=True)):
                return
            towers = grown

    def _nodes(self, names: Sequence[str]) -> tuple[Node, ...]:
        return tuple(self.graph.by_name[name] for name in names)

    def _chain(
        self, names: Sequence[str], inputs: list[str], stored: Sequence[str], maps: Sequence[str] = ()
    ) -> Chain | None:
        """Adds the tensors that the chain reads to `inputs`."""
        loads: dict[Part, Load] = {}
        numbered = {name: f"t{index}" for index, name in enumerate(names)}
        sides = {numbered[name]: self.graph.by_name[name].shape[2:] for name in names}
        stages: list[Stage] = []

        def read(part: Part) -> Part:
            if part.tensor in numbered:
                return part._replace(tensor=numbered[part.tensor])
            if part not in loads:
                if part.tensor not in inputs:
                    inputs.append(part.tensor)
                _, channels, *size = self.graph.by_name[part.tensor].shape
                name, total = f"in{len(loads)}", dims.fixed(channels, "the channel count")
                loads[part] = Load(name, inputs.index(part.tensor), total, *part[1:])
                sides[name] = tuple(side * (1 + part.upsampled) for side in size)
            return Part(loads[part].name, 0, part.channels)

        for name in names:
            stage = self.stages[name]
            for part in stage.reads:
                if (
                    part.upsampled
                    if part.tensor in numbered
                    else self._ancestors[part.tensor] & numbered.keys()
                ):
                    return None  # it would need another block's results, or TensorRT's layers in between
            sources, residual = tuple(map(read, stage.sources)), stage.residual and read(stage.residual)
            stages += _separated(replace(stage, name=numbered[name], sources=sources, residual=residual))
        levels = _levels(stages, [numbered[name] for name in maps])
        if levels is None:
            return None
        if len({(levels[name], size) for name, size in sides.items()}) != len(set(levels.values())):
            return None  # 13 and 14 pixels both halve to 7
        return Chain(
            tuple(loads.values()),
            tuple(stages),
            tuple(levels.items()),
            tuple(numbered[name] for name in stored),
            tuple(numbered[name] for name in maps),
        )


def _separated(stage: Stage) -> list[Stage]:
    """A large max-pool reads less as one along the rows and one along the columns."""
    if not stage.pool or stage.stride > 1 or min(stage.kernel) < 4:
        return [stage]
    rows = replace(stage, name=f"{stage.name}_rows", kernel=(1, stage.kernel[1]), before=(0, stage.before[1]))
    source = Part(rows.name, 0, stage.channels)
    return [rows, replace(stage, sources=(source,), kernel=(stage.kernel[0], 1), before=(stage.before[0], 0))]


def _levels(stages: Sequence[Stage], maps: Sequence[str]) -> dict[str, int] | None:
    """Each tensor's level, or None if the stages fall apart or disagree."""
    edges = [(part.tensor, stage.name, stage.stride // 2) for stage in stages for part in stage.sources]
    edges += [(stage.residual.tensor, stage.name, 0) for stage in stages if stage.residual]
    edges += [(maps[0], name, 0) for name in maps[1:]]
    levels = {stages[0].name: 0}
    for _ in edges:
        for source, result, step in edges:
            if source in levels:
                levels.setdefault(result, levels[source] + step)
            elif result in levels:
                levels[source] = levels[result] - step
    for source, result, step in edges:
        if source not in levels or levels.get(result) != levels[source] + step:
            return None
    return {name: level - min(levels.values()) for name, level in levels.items()}
