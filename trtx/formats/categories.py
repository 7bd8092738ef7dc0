"""Which of a data set's categories each class of an engine stands for."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trtx.errors import TrtxError

log = logging.getLogger(__name__)

_RELABEL = "rebuild with `labels` that are the data set's names"


def plain(name: str) -> str:
    """Normalises a name, so that `Traffic_Light` and `traffic light` are one name."""
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def match(
    labels: Sequence[str] | None, count: int | None, names: Sequence[str], place: Path
) -> dict[int, int]:
    """From a class to its category's position in `names`, which are in the data set's sorted order.

    By name if one side has all the other's names. Otherwise by position, if there are as many of each and no
    name that they share says otherwise. `count` is how many classes there are, where that is known.
    """
    ours, theirs = [plain(label) for label in labels or ()], [plain(name) for name in names]
    shared = set(ours) & set(theirs)
    if ours and ours != theirs and shared in (set(ours), set(theirs)):
        for side in (ours, theirs):
            if twice := [name for name, times in Counter(side).items() if times > 1 and name in shared]:
                raise TrtxError(
                    f"{twice[0]!r} names more than one {'class' if side is ours else 'category'}",
                    "give each a name of its own",
                    place=place,
                )
        positions = {name: position for position, name in enumerate(theirs)}
        return {index: positions[name] for index, name in enumerate(ours) if name in shared}
    if count is not None and count != len(names):
        unknown = next((name for name in names if plain(name) not in shared), None)
        raise TrtxError(
            f"its {len(names)} categories cannot be matched to the engine's {count} classes",
            f"no class is called {unknown!r}" if unknown else "",
            _RELABEL,
            place=place,
        )
    for index, (label, name) in enumerate(zip(ours, theirs, strict=False)):
        if label != name and shared & {label, name}:
            raise TrtxError(
                "its categories match the engine's classes neither by name nor by order",
                f"class {index} is {label!r}, and the category in that position is {name!r}",
                _RELABEL,
                place=place,
            )
    if ours != theirs:
        log.info("%s: the engine's labels are not these, so classes are matched in sorted order", place)
    return {index: index for index in range(len(names))}
