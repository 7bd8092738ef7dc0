"""Which kernels an engine is to have, and the cache that keeps that between builds."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from trtx.compiler.fusion.chains import Candidates, Group
from trtx.compiler.fusion.schedules import Schedule
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Record
from trtx.graph import Graph

log = logging.getLogger(__name__)


class KernelChoice(Record):
    stages: tuple[str, ...]
    decodes: bool
    schedules: dict[int, Schedule]  # by the batch for which each was chosen
    microseconds: float | None = None  # as timed, at the opt batch
    unfused_microseconds: float | None = None  # TensorRT's for the same layers

    def group(self, candidates: Candidates) -> Group:
        if self.decodes:
            return next(head for head in candidates.heads() if head.names == self.stages)
        group = candidates.group(self.stages)
        assert group is not None
        return group


class Choice(Record):
    """With no kernels, it says that TensorRT's own were as quick."""

    kernels: tuple[KernelChoice, ...] = ()
    tokens: bool = False  # whether the graph's regions have token kernels
    fp16_blocks: tuple[str, ...] = ()  # those of an INT8 engine that are quicker fused
    milliseconds: float | None = None  # the whole engine's, at the first profile's opt shapes
    unfused_milliseconds: float | None = None

    @property
    def saved_milliseconds(self) -> float | None:
        """What its chains should save, by their own times, if TensorRT's for the same layers are known."""
        times = [(kernel.unfused_microseconds, kernel.microseconds) for kernel in self.kernels]
        savings = [theirs - ours for theirs, ours in times if theirs is not None and ours is not None]
        return sum(savings) / 1000 if len(savings) == len(times) else None


class ChoiceCache:
    """Keeps a graph's choice for each `build`, and its last one, which is what the probe examines."""

    def __init__(self, graph: Graph, machine: object, build: object) -> None:
        nodes = graph.pruned().nodes
        network = [(node.name, node.inputs, node.dtype, node.shape[1:2]) for node in nodes]
        self._last = files.cache_path("fusion", network, machine, _compiler_source(), suffix=".json")
        exact = [(node.op, node.shape) for node in nodes]
        self._exact = files.cache_path("fusion", self._last.name, exact, build, suffix=".json")

    def exact(self) -> Choice | None:
        return _read(self._exact)

    def last(self) -> Choice | None:
        return _read(self._last)

    def store(self, choice: Choice) -> None:
        try:
            for path in (self._exact, self._last):
                files.write_bytes(path, choice.model_dump_json().encode())
        except (OSError, TrtxError) as error:  # a full or read-only cache must not cost the engine
            log.warning("the choice of fused kernels was not kept: %s", error)


def _read(path: Path) -> Choice | None:
    try:
        return Choice.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


@cache
def _compiler_source() -> Sequence[bytes]:
    """Returns the files that decide what a schedule means, so that an upgrade of trtx times afresh."""
    return [
        path.read_bytes()
        for path in sorted(Path(__file__).parent.rglob("*"))
        if path.suffix in (".py", ".cu")
    ]
