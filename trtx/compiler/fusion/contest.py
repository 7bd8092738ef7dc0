"""Times whole engines against the one with no fused kernels, and picks the one to keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtx.compiler.fusion.choice import Choice
from trtx.formats.manifest import Engine

MIN_GAIN = 1.03  # less is within the noise between two builds, and not worth a plugin

# Gives each engine's milliseconds, in a row for each profile.
Timer = Callable[[Sequence[Engine]], list[list[float]]]


class Contest:
    def __init__(self, unfused: Engine, build: Callable[[Choice], Engine], timer: Timer) -> None:
        self._build, self._timer = build, timer
        self._choices, self._engines = [Choice()], [unfused]

    def enter(self, choice: Choice, with_tokens: bool) -> None:
        """Builds a choice of chains, with token kernels and then without, unless that cannot win.

        TensorRT takes a minute or more to compile a DETR's decoder, and seconds for an engine without it.
        """
        if with_tokens:
            self._add(choice.model_copy(update={"tokens": True}))
            rows = self._timer([self._engines[0], self._engines[-1]])
            saved = choice.saved_milliseconds
            # Its share of the unfused time, at its worst profile, against what the chains alone should leave.
            if saved is not None and MIN_GAIN / _gains(rows)[1] < 1 - saved / rows[0][0]:
                return
        if choice != Choice():
            self._add(choice)

    def winner(self) -> tuple[Choice, Engine]:
        rows = self._timer(self._engines)
        gains = _gains(rows)
        best = gains.index(max(gains)) if max(gains) >= MIN_GAIN else 0
        measured = {"milliseconds": rows[0][best], "unfused_milliseconds": rows[0][0]}
        return self._choices[best].model_copy(update=measured), self._engines[best]

    def _add(self, choice: Choice) -> None:
        self._choices.append(choice)
        self._engines.append(self._build(choice))


def _gains(rows: Sequence[Sequence[float]]) -> list[float]:
    """Returns how many times quicker each engine is than the first, at the profile where it gains least."""
    return [min(row[0] / row[index] for row in rows) for index in range(len(rows[0]))]
