"""The share of images whose text is read exactly."""

import re
import unicodedata
from pathlib import Path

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
    texts: dict[Path, str] = {}
    lines = enumerate(files.read_text(annotations, MAX_BYTES).splitlines(), 1)
    for row, (number, line) in enumerate((number, line.strip()) for number, line in lines if line.strip()):
        place = Place(str(annotations), number)
        if not (match := _ROW.fullmatch(line)):
            if row == 0:  # the columns' titles
                continue
            raise TrtxError("is not an image and its text", _REMEDY, place=place)
        name, tab, text = match.groups()
        if not tab and len(text) > 1 and text[0] == text[-1] == '"':  # as CSV and ICDAR quote it
            text = re.sub(r'["\\]"', '"', text[1:-1])
        path = folder / name.replace("\\", "/")
        if texts.setdefault(path, text) != text:
            raise TrtxError(f"{path.name} already reads {texts[path]}", "keep one row", place=place)
    return texts
