"""Searches for the quickest kernels: the cost model proposes, and timings on the GPU decide."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from trtx.compiler.fusion.chains import Group
from trtx.compiler.fusion.layer import Variant
from trtx.compiler.fusion.partition import Partitions
from trtx.compiler.fusion.schedules import Schedule, Workload
from trtx.compiler.fusion.workers import Workers

# Takes a kernel, the sizes to run it at and its estimate, and returns microseconds.
Timer = Callable[[Group, Variant, Mapping[str, int], float], float]

SLACKS = (0.15, 0.1, 0.05)  # for each round: how much quicker than its estimate a group may turn out
FIRST_LOOK = 2  # schedules timed for every promising group
CLOSE_LOOK = 12  # and for each group that is chosen


class Tuner:
    """Tunes a graph's kernels at one batch and size. With no timer, it goes by the cost model alone."""

    def __init__(self, symbols: Mapping[str, int], workers: Workers, timer: Timer | None) -> None:
        self._symbols, self._workers, self._timer = dict(symbols), workers, timer
        self._workloads: dict[tuple[tuple[str, ...], bool], Workload] = {}
        self._measured: dict[tuple[Group, Workload], dict[Schedule, float]] = defaultdict(dict)
        self._correction = 1.0  # of the cost model, on this GPU

    def prepare(self, partitions: Partitions) -> None:
        """Starts to compile the first round's kernels, so that the caller can do something else meanwhile."""
        self._plan(partitions.groups)
        if self._timer:
            self._compile(partitions.promising(self.microseconds, SLACKS[0]), FIRST_LOOK)

    def search(self, partitions: Partitions) -> list[Group]:
        self._plan(partitions.groups)
        for slack in SLACKS if self._timer else ():
            self.measure(partitions.promising(self.microseconds, slack), FIRST_LOOK)
        self.measure(partitions.best(self.microseconds), CLOSE_LOOK)
        chosen = partitions.best(self.microseconds)
        self.measure(chosen, FIRST_LOOK)
        return chosen

    def measure(self, groups: Sequence[Group], count: int) -> None:
        """Times each group's first `count` schedules."""
        self._plan(groups)
        if self._timer is None:
            return
        for group, estimate, schedule in self._compile(groups, count):
            times = self._measured[self._key(group)]
            if schedule not in times:
                variant = Variant(schedule, self._workers.cubin(group, schedule).result())
                times[schedule] = self._timer(group, variant, self._symbols, estimate)
        ratios = [
            min(list(times.values())[:FIRST_LOOK]) / self._workers.shortlist(*key).result()[0][0]
            for key, times in self._measured.items()
            if times
        ]
        self._correction = statistics.median(ratios or [1.0])

    def microseconds(self, group: Group) -> float:
        """Returns a group's best time so far, or else its estimate, which is infinite if no tile fits."""
        if times := self._measured[self._key(group)]:
            return min(times.values())
        shortlist = self._shortlist(group)
        return self._correction * shortlist[0][0] if shortlist else math.inf

    def schedule(self, group: Group) -> Schedule | None:
        if times := self._measured[self._key(group)]:
            return min(times, key=times.__getitem__)
        return next((schedule for _, schedule in self._shortlist(group)), None)

    def _key(self, group: Group) -> tuple[Group, Workload]:
        """Equal blocks of one size share a key, and so are timed once."""
        place = group.names, group.decode is not None
        if place not in self._workloads:
            self._workloads[place] = Workload.of(group, self._symbols)
        return group, self._workloads[place]

    def _shortlist(self, group: Group) -> list[tuple[float, Schedule]]:
        return self._workers.shortlist(*self._key(group)).result()

    def _plan(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self._workers.shortlist(*self._key(group))

    def _compile(self, groups: Iterable[Group], count: int) -> list[tuple[Group, float, Schedule]]:
        trials = [(group, *entry) for group in groups for entry in self._shortlist(group)[:count]]
        for group, _, schedule in trials:
            self._workers.cubin(group, schedule)
        return trials
