"""A classifier's top-1 and top-5 accuracy."""

import math
import re
from pathlib import Path

from trtx.errors import Place, TrtxError, suggest
from trtx.formats import files, finding
from trtx.formats.categories import match, plain
from trtx.formats.manifest import Manifest
from trtx.tasks.classify import Classes

MAX_BYTES = 1 << 28
# Names and classes may both hold spaces and commas, so a row is split after the image's extension.
IMAGE = "(?:" + "|".join(re.escape(suffix) for suffix in sorted(finding.IMAGE_SUFFIXES)) + ")"
_SPLIT = re.compile(rf'({IMAGE})"?[\s,;]+', re.IGNORECASE)


class Accuracy:
    def __init__(self, manifest: Manifest, folder: Path, annotations: Path | None) -> None:
        names = _listed(folder, annotations) if annotations else _by_folder(folder)
        classes = _classes(manifest, sorted(set(names.values())), annotations or folder)
        self._truths = {path: classes[name] for path, name in names.items()}
        self.paths = list(names)
        self._images = self._first = self._among_five = 0

    def add(self, path: Path, size: tuple[int, ...] | None, result: Classes) -> None:
        truth, best = self._truths[path], result.classes.tolist()
        self._images += 1
        self._first += truth == best[0]
        self._among_five += truth in best[:5]

    def summary(self) -> dict[str, float | None]:
        return {"top1": self._first / self._images, "top5": self._among_five / self._images}


def _classes(manifest: Manifest, names: list[str], place: Path) -> dict[str, int]:
    """Each name's class. Names are labels, or else class numbers, or else in the classes' order."""
    count = manifest.classes or math.prod(manifest.outputs[0].shape[1:])
    labels = [plain(label) for label in manifest.labels or ()]
    if not {plain(name) for name in names} <= set(labels) and all(re.fullmatch(r"\d{1,9}", n) for n in names):
        if (highest := max(map(int, names))) >= count:
            raise TrtxError(
                f"has class {highest}, but the engine's are 0 to {count - 1}",
                "number the classes from 0, or give their labels",
                place=place,
            )
        return {name: int(name) for name in names}
    spellings = list({plain(name): name for name in names}.values())
    positions = match(manifest.labels, count, spellings, place)
    classes = {plain(spellings[position]): index for index, position in positions.items()}
    for name in names:
        if plain(name) not in classes:
            raise TrtxError(f"the engine has no class {name!r}", suggest(name, labels), place=place)
    return {name: classes[plain(name)] for name in names}


def _by_folder(folder: Path) -> dict[Path, str]:
    names = {}
    for path in finding.images_in(folder):
        if path.is_dir():
            raise TrtxError("cannot be listed", "check its permissions", place=path)
        if path.parent == folder:
            raise TrtxError(
                "is in no class's folder",
                "put each image in a sub-folder named for its class, or give --annotations",
                place=path,
            )
        names[path] = path.relative_to(folder).parts[0]
    if not names:
        raise TrtxError("holds no images", "give a folder with a sub-folder for each class", place=folder)
    return names


def _listed(folder: Path, annotations: Path) -> dict[Path, str]:
    names: dict[Path, str] = {}
    lines = enumerate(files.read_text(annotations, MAX_BYTES).splitlines(), 1)
    for row, (number, line) in enumerate((number, line.strip()) for number, line in lines if line.strip()):
        place = Place(str(annotations), number)
        parts = _SPLIT.split(line, maxsplit=1)
        if len(parts) != 3 or not (name := parts[2].strip('",; ')):
            if row == 0 and not re.search(IMAGE, line, re.IGNORECASE):  # the columns' titles
                continue
            raise TrtxError("is not an image and its class", "write rows such as `cat.jpg 281`", place=place)
        path = folder / (parts[0].removeprefix('"') + parts[1]).replace("\\", "/")
        if names.setdefault(path, name) != name:
            raise TrtxError(f"{path.name} is already of class {names[path]}", "keep one row", place=place)
    if not names:
        raise TrtxError("lists no images", "write rows such as `cat.jpg 281`", place=annotations)
    return names
