"""Turns the classes that a user asks for, by name or by number, into the numbers that NMS keeps."""

import logging
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from trtx import tasks
from trtx.errors import TrtxError, suggest
from trtx.formats.manifest import Manifest, Postprocess

log = logging.getLogger(__name__)

ClassChoice: TypeAlias = str | int | Iterable[str | int]
_MAX_CLASSES = 1 << 20  # where the engine does not say how many it has
_REMEDY = "give names or numbers, such as person,car or 0,2"


def settings_for(
    manifest: Manifest, *, classes: ClassChoice | None = None, agnostic: bool | None = None, **others: object
) -> Postprocess:
    """Returns the manifest's settings, with those of the user's that are not None."""
    if (classes is not None or agnostic) and not tasks.named(manifest.task).finds_objects:
        name = "agnostic" if classes is None else "classes"
        raise TrtxError(f"`{name}` chooses among objects, and {manifest.model} finds none", "leave it out")
    numbers = None if classes is None else class_numbers(classes, manifest.labels, manifest.classes)
    settings = manifest.postprocess.changed(classes=numbers, agnostic=agnostic, **others)
    if manifest.end2end:
        _check_built_in_limits(manifest, settings)
    return settings


def _check_built_in_limits(manifest: Manifest, settings: Postprocess) -> None:
    """Refuses settings that an end2end engine could obey only after a rebuild."""
    assert manifest.end2end is not None
    finds_objects = tasks.named(manifest.task).finds_objects
    name = "max_objects" if finds_objects else "top"
    wanted = settings.max_objects if finds_objects else min(settings.top, manifest.classes or 1)
    if wanted > manifest.end2end.limit:
        raise TrtxError(
            f"{name} is {wanted}, and the outputs of {manifest.model} hold {manifest.end2end.limit}",
            f"lower it, or rebuild the engine with --set postprocess.{name}={wanted}",
        )
    if finds_objects and settings.iou < 1 and "iou" not in manifest.profiles[0]:
        raise TrtxError(
            f"iou is {settings.iou:g}, and {manifest.model} was built with no NMS", "set iou to 1"
        )


def class_numbers(choice: ClassChoice, labels: Sequence[str] | None, count: int | None) -> tuple[int, ...]:
    """Returns the chosen classes in order. Text may list several, with commas between them."""
    given: Any = choice.tolist() if hasattr(choice, "tolist") else choice
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = tuple(map(_name_or_number, given if several else [given]))
    return _numbers(items, tuple(labels or ()), count or len(labels or ()) or _MAX_CLASSES)


def _name_or_number(item: Any) -> str | int:
    if isinstance(item, str):
        return item
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise TrtxError(f"{item!r} is not a class", _REMEDY)
    return operator.index(item)


@lru_cache(64)  # a queue may be given the same choice with every frame
def _numbers(items: tuple[str | int, ...], labels: tuple[str, ...], count: int) -> tuple[int, ...]:
    numbers: set[int] = set()
    for item in items:
        if isinstance(item, int):
            numbers.add(item)
        else:
            parts = [item] if _labelled(item, labels) else re.split("[,\N{FULLWIDTH COMMA}]", item)
            numbers.update(n for part in parts if part.strip() for n in _read(part.strip(), labels, count))
    if not numbers:
        raise TrtxError("no class is chosen", f"{_REMEDY}; or leave `classes` out, for all")
    if outside := [number for number in numbers if not 0 <= number < count]:
        raise TrtxError(f"there is no class {min(outside)}", f"they are numbered from 0 to {count - 1}")
    return tuple(sorted(numbers))


def _read(text: str, labels: tuple[str, ...], count: int) -> list[int]:
    """Returns the classes that have this name, or else the one of this number."""
    number = int(text) if re.fullmatch(r"-?\d{1,18}", text) else None
    if named := _labelled(text, labels):
        if number is not None and 0 <= number < count and named != [number]:
            log.warning("%s is taken as the name of class %d, and not as a class's number", text, named[0])
        return named
    if number is not None:
        return [number]
    remedy = suggest(text, labels) or "this engine has no labels: give numbers, or rebuild it with `labels`"
    raise TrtxError(f"no class is named {text}", remedy)


def _labelled(text: str, labels: tuple[str, ...]) -> list[int]:
    """Returns the classes of exactly this name, or else those that differ only in letter case or spacing."""

    def plain(name: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())

    exact = [index for index, label in enumerate(labels) if label == text]
    return exact or [index for index, label in enumerate(labels) if plain(label) == plain(text)]
