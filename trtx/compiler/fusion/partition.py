"""Cuts a graph's stages into the groups that take least time in all: a shortest path through their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trtx.compiler.fusion.chains import Candidates, Group

Times = Callable[[Group], float]  # microseconds; infinite for a group that cannot run

_SHUNNED = 1e7  # longer than any kernel takes


class Span(NamedTuple):
    """Stages from `start` to before `end`, as one kernel or, with no group, left to TensorRT."""

    start: int
    end: int
    group: Group | None


class Partitions:
    """`native` gives the microseconds that TensorRT takes for each stage, and for the head's decoding.

    Without it, everything is fused that can be.
    """

    def __init__(self, candidates: Candidates, native: Mapping[str, float] | None = None) -> None:
        self._native = native or dict.fromkeys([*candidates.stages, "decoding"], _SHUNNED)
        self._decoding = sum(time for name, time in self._native.items() if name not in candidates.stages)
        self._options: list[tuple[Group | None, list[str], list[Span]]] = []
        for head in (None, *candidates.heads()):
            order = [name for name in candidates.order if head is None or name not in head.names]
            spans = [Span(index, index + 1, None) for index in range(len(order))]
            spans += map(Span._make, candidates.runs(order))
            self._options.append((head, order, sorted(spans, key=lambda span: span.start)))

    @property
    def groups(self) -> list[Group]:
        heads = [head for head, _, _ in self._options]
        return [
            group for group in (*heads, *(s.group for _, _, spans in self._options for s in spans)) if group
        ]

    def best(self, times: Times) -> list[Group]:
        return min(self._paths(times), key=lambda path: path[0])[1]

    def promising(self, times: Times, slack: float) -> list[Group]:
        """The groups that would be in the best partition if they were `slack` of their time quicker."""
        best = min(total for total, _ in self._paths(times))
        found = []
        for head, order, spans in self._options:
            before, _ = self._forward(order, spans, times)
            after = [math.inf] * len(order) + [times(head) if head else self._decoding]
            for span in reversed(spans):
                after[span.start] = min(after[span.start], self._time(span, order, times) + after[span.end])
            totals = [(head, after[0])]
            totals += [(s.group, before[s.start] + self._time(s, order, times) + after[s.end]) for s in spans]
            # A head that is promising needs the best groups before it, though they may not be so without it.
            allowed = max(best, after[0]) if head and after[0] <= best + slack * times(head) else best
            allowed += 1e-3  # the two sums are rounded differently
            found += [group for group, total in totals if group and total - slack * times(group) <= allowed]
        return found

    def _time(self, span: Span, order: Sequence[str], times: Times) -> float:
        return times(span.group) if span.group else self._native[order[span.start]]

    def _forward(
        self, order: Sequence[str], spans: Sequence[Span], times: Times
    ) -> tuple[list[float], dict[int, Span]]:
        """The least time up to each position, and the span that ends there on that path."""
        totals, last = [0.0] + [math.inf] * len(order), {}
        for span in spans:
            if (total := totals[span.start] + self._time(span, order, times)) < totals[span.end]:
                totals[span.end], last[span.end] = total, span
        return totals, last

    def _paths(self, times: Times) -> Iterator[tuple[float, list[Group]]]:
        for head, order, spans in self._options:
            totals, last = self._forward(order, spans, times)
            groups, end = [head], len(order)
            while end:
                groups.append(last[end].group)
                end = last[end].start
            total = totals[-1] + (times(head) if head else self._decoding)
            yield total, [group for group in reversed(groups) if group]
