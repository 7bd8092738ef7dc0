"""Parses a Darknet .cfg into its sections."""

import codecs
import logging
import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from trtx.errors import Place, TrtxError
from trtx.formats import files
from trtx.importer.output import printable

log = logging.getLogger(__name__)

MAX_BYTES = 1_000_000
MAX_NUMBER = 1 << 24
_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}


@dataclass(frozen=True)
class Section:
    kind: str
    place: Place
    options: dict[str, list[tuple[str, Place]]] = field(default_factory=dict)  # each time that a key is given

    def error(self, key: str, cause: str, *hints: str) -> TrtxError:
        """Return an error at a key's line, or at the section's if the key is left out."""
        return TrtxError(cause, *hints, place=self.options[key][0][1] if key in self.options else self.place)

    def text(self, key: str, default: str) -> str:
        """Return a key's first value, which is the one that Darknet reads."""
        (first, _), *others = self.options.get(key, [(default, self.place)])
        for other, place in others:
            if other != first:
                log.warning("%s: %s is given again; as in Darknet, the first value counts", place, key)
        return first

    def numbers(self, key: str) -> list[float]:
        text = self.text(key, "")
        try:
            values = [float(word) for word in text.rstrip(",").split(",")] if text else []
            if all(math.isfinite(value) and abs(value) <= MAX_NUMBER for value in values):
                return values
        except ValueError:
            pass
        raise self.error(
            key, f"{key}={printable(text):.60} is not made of numbers", f"write numbers up to {MAX_NUMBER:,}"
        )

    def integers(self, key: str) -> list[int]:
        values = self.numbers(key)
        if any(value % 1 for value in values):
            raise self.error(key, f"{key} has a fraction", "write whole numbers")
        return [int(value) for value in values]

    def number(self, key: str, default: float) -> float:
        value, *others = self.numbers(key) or [default]
        if others:
            raise self.error(key, f"{key} has several values", "write one number, with a point and no comma")
        return value

    def integer(self, key: str, default: int, minimum: int = 1) -> int:
        value = self.number(key, default)
        if value % 1 or value < minimum:
            raise self.error(key, f"{key} is {value:g}", f"write a whole number, {minimum} or more")
        return int(value)

    def switch(self, key: str) -> bool:
        return bool(self.number(key, 0))


def read(path: Path) -> tuple[Section, list[Section]]:
    """Return the [net] section, and the layers' sections in their order."""
    sections: list[Section] = []
    for number, row in enumerate(re.split(r"\r*\n|\r", _text(path)), 1):
        # Darknet drops every space, wherever it is.
        line, place = "".join(re.split("[#;]", row)[0].split()).lower(), Place(str(path), number)
        key, equals, value = line.partition("=")
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            sections.append(Section(_ALIASES.get(heading[1], heading[1]), place))
        elif sections and equals and not key.startswith("["):
            if value:
                sections[-1].options.setdefault(key, []).append((value, place))
        elif line and not sections:
            page = line.startswith(("<!doctype", "<html"))
            raise TrtxError(
                "is a web page, not a Darknet .cfg" if page else "is not a Darknet .cfg",
                "download the raw file" if page else "one starts with the line [net]",
                place=place,
            )
        elif line:
            raise TrtxError(
                f"`{printable(row.strip()):.60}` is neither [section] nor key=value",
                "join it to the line before, or start it with #",
                place=place,
            )
    if not sections or sections[0].kind != "net":
        raise TrtxError("is not a Darknet .cfg", "one starts with the line [net]", place=path)
    if len(sections) == 1:
        raise TrtxError(
            "is a Darknet .cfg with no layers after [net]",
            "give the whole file that the model was trained with",
            place=path,
        )
    return sections[0], sections[1:]


def _text(path: Path) -> str:
    with files.reading(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TrtxError(f"is larger than the limit of {MAX_BYTES:,} bytes", "is it a .cfg?", place=path)
    # Only comments hold more than ASCII, in whatever encoding their author's editor had.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", "replace")
