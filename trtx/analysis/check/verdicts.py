"""What a check found, as figures and as text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from trtx.analysis.difference import Difference, difference
from trtx.errors import CheckError, TrtxError, lack_of_memory
from trtx.tasks.pairs import Pair


class UncheckedError(Exception):
    """Says why an engine cannot be checked, which is no fault of the engine's."""


@contextmanager
def running_engine() -> Iterator[None]:
    """Makes a failure to load or run the engine fail the check, unless memory was lacking."""
    try:
        yield
    except (TrtxError, MemoryError) as error:
        if lack_of_memory(error):
            raise UncheckedError("there is not enough memory to run the engine") from error
        raise CheckError("the new engine does not run", *str(error).splitlines()) from error


@dataclass(frozen=True)
class Distance:
    """How far the engine is from the reference in one of the task's pairs."""

    name: str
    difference: Difference
    relative: float
    unit: str | None

    @staticmethod
    def of(pair: Pair) -> "Distance":
        apart = scaled = difference(pair.actual, pair.expected, "rms", equal_nan=True)
        if pair.scale is not None and not apart.problem:
            with np.errstate(invalid="ignore"):  # infinities, which are known to match
                errors = np.nan_to_num((pair.actual - pair.expected) / pair.scale)
            scaled = difference(errors, np.zeros_like(errors), "rms")
        return Distance(pair.name, apart, scaled.relative, pair.unit)

    def __str__(self) -> str:
        if self.difference.problem:
            return f"{self.name} ({self.difference.problem})"
        if self.unit is None:
            return f"{self.name} {100 * self.relative:.2g}%"
        return f"{self.name} {self.difference.max_abs:.3g} {self.unit}".rstrip().replace(" %", "%")


@dataclass(frozen=True)
class Verdict:
    subject: str  # what was fed, and what was found in it
    source: str  # the same input, for `trtx probe`
    distances: Sequence[Distance]
    wrong: Sequence[Distance] = ()
    rounded: Sequence[Distance] = ()  # beyond the tolerance, but so is a simulation of the precision
    overflows: bool = False  # the simulation gives NaN or infinity too, so no plugin is to blame


def listed(distances: Sequence[Distance]) -> str:
    return ", ".join(map(str, distances))
