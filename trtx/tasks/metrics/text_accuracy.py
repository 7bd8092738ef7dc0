"""The share of images whose text is read exactly."""

import csv
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trtx.errors import Place, TrtxError
from trtx.formats import files, finding
from trtx.formats.manifest import Manifest
from trtx.tasks.metrics.accuracy import IMAGE, MAX_BYTES
from trtx.tasks.text import Reading

# An image's name, then a tab, a comma or a space. The text itself may start with a comma or hold any of them.
_ROW = re.compile(rf'"?(.*?{IMAGE})"?(?:(\t)|\s*[,;]\s*|\s+|$)(.*)', re.IGNORECASE)
_REMEDY = "give --annotations a file of rows such as `word.png Hello`, or put word.gt.txt beside word.png"


class TextAccuracy:
    """`alphanumeric` compares only letters and digits, in any case, as the benchmarks of scene text do."""

    def __init__(self, manifest: Manifest, images: Path, annotations: Path | None) -> None:
        if not manifest.labels:
            raise TrtxError(f"{manifest.model} has no alphabet", "give its config `labels`, and rebuild")
        self._truths = _listed(images, annotations) if annotations else _beside(images)
        if not self._truths:
            raise TrtxError("holds no image's text", _REMEDY, place=annotations or images)
        self.paths = list(self._truths)
        self._images = self._exact = self._alphanumeric = 0

    def add(self, path: Path, size: tuple[int, ...] | None, result: Reading) -> None:
        truth, found = (unicodedata.normalize("NFC", x).strip() for x in (self._truths[path], result.text))
        self._images += 1
        self._exact += truth == found
        self._alphanumeric += _alphanumeric(truth) == _alphanumeric(found)

    def summary(self) -> dict[str, float | None]:
        return {"exact": self._exact / self._images, "alphanumeric": self._alphanumeric / self._images}


def _alphanumeric(text: str) -> str:
    return "".join(letter for letter in text.casefold() if unicodedata.category(letter)[0] in "LMN")


def _beside(folder: Path) -> dict[Path, str]:
    texts = {}
    for image in finding.images_in(folder):
        path = next(filter(files.is_file, map(image.with_suffix, (".gt.txt", ".txt"))), None)
        if path is None:
            raise TrtxError("has no text beside it", _REMEDY, place=image)
        texts[image] = files.read_text(path, MAX_BYTES)
    return texts


def _listed(folder: Path, annotations: Path) -> dict[Path, str]:
    lines = enumerate(files.read_text(annotations, MAX_BYTES).splitlines(), 1)
    rows = [(Place(str(annotations), number), line) for number, line in lines if line.strip(",; \t")]
    has_titles = rows and not _ROW.fullmatch(rows[0][1].strip())
    split = _by_columns(*rows.pop(0)) if has_titles else _split
    texts: dict[Path, str] = {}
    for place, line in rows:
        name, text = split(place, line)
        path = folder / name.replace("\\", "/")
        if texts.setdefault(path, text) != text:
            raise TrtxError(f"{path.name} already reads {texts[path]}", "keep one row", place=place)
    return texts


def _split(place: Place, line: str) -> tuple[str, str]:
    """Returns a row's image, and all that follows it as the text."""
    if not (match := _ROW.fullmatch(line.strip())):
        raise TrtxError("is not an image and its text", _REMEDY, place=place)
    name, tab, text = match.groups()
    if not tab and len(text) > 1 and text[0] == text[-1] == '"':  # as CSV and ICDAR quote it
        text = re.sub(r'["\\]"', '"', text[1:-1])
    return name, text


def _by_columns(place: Place, titles: str) -> Callable[[Place, str], tuple[str, str]]:
    """Returns what splits a row of the table with these titles. A column that has none is passed over."""
    if not (delimiter := next((mark for mark in "\t;," if mark in titles), None)):
        return _split

    def cells(place: Place, line: str) -> list[str]:
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        try:
            return next(csv.reader([line], delimiter=delimiter, quoting=quoting, skipinitialspace=True))
        except csv.Error as error:
            raise TrtxError(f"is not a table's row: {error}", _REMEDY, place=place) from error

    named = cells(place, titles)
    columns = [index for index, title in enumerate(named) if title.strip()]
    if len(columns) != 2:
        remedy = "keep two: an image's name, and its text"
        raise TrtxError(f"gives titles to {len(columns)} columns", remedy, place=place)

    def split(place: Place, line: str) -> tuple[str, str]:
        row = cells(place, line) + [""] * len(named)
        if any(row[len(named) :]):
            raise TrtxError(
                "has more cells than titles", f"quote a text that holds `{delimiter}`", place=place
            )
        first, second = (row[index].strip() for index in columns)
        for name, text in ((first, second), (second, first)):
            if finding.is_image(Path(name)):
                return name, text
        raise TrtxError("is not an image and its text", _REMEDY, place=place)

    return split
