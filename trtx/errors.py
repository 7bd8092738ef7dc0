"""The one exception that users see, and the places in their files that it points at."""

import difflib
import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class TrtxError(Exception):
    """Bad input or a missing requirement. The command line prints it, with no traceback, and exits 2.

    It reads `place: cause`, then one indented line for each hint. The last hint is the remedy.
    """

    def __init__(self, cause: str, *hints: str, place: object = None) -> None:
        super().__init__(cause, *hints)
        self.cause = cause
        self.hints = tuple(hint for hint in hints if hint)
        self.place = place

    def __str__(self) -> str:
        first = self.cause if self.place is None else f"{self.place}: {self.cause}"
        return "\n  ".join([first, *self.hints])


class CheckError(TrtxError):
    """A new engine disagrees with the reference, gives NaN or does not run. The command line exits 1."""


# How PyTorch, OpenCV, C++, a new thread and the loader of libraries each say it, in errors of other types.
_NO_MEMORY = re.compile(
    r"can(no|')t allocate memory|not enough memory|out of memory|insufficient memory|bad_alloc"
    r"|can't start new thread|failed to map segment",
    re.IGNORECASE,
)


def lack_of_memory(error: BaseException, place: object = None) -> TrtxError | None:
    """The message for a library's error, if its cause is that memory ran out."""
    numbered = isinstance(error, OSError) and error.errno == errno.ENOMEM
    if not (isinstance(error, MemoryError) or numbered or _NO_MEMORY.search(str(error))):
        return None
    return TrtxError(
        "there is not enough memory",
        " ".join(str(error).split())[:300],
        "close other programs or raise the memory limit; or use a smaller model, image, --size or --batch",
        place=place,
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for a misspelt name: the nearest known ones, or else a sample of them."""
    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=3, cutoff=0.6)
    if near:
        return f"did you mean {' or '.join(by_lower_case[match] for match in near)}?"
    if not names:
        return ""
    return f"choose from {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}"
