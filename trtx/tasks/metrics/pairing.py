"""Finds each image's ground truth, where that is a file of its own in another folder."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import finding

log = logging.getLogger(__name__)

# What Cityscapes, DIV2K and others put after the name that an image and its ground truth share.
_ENDING = re.compile(
    r"(_leftImg8bit|_gt(Fine|Coarse)_labelTrainIds|_?x[2348]|[_-](lr|hr|gt|rgb|image|mask|label|depth))$",
    re.IGNORECASE,
)


def paired(images: Path, folder: Path | None, suffixes: Collection[str], what: str) -> dict[Path, Path]:
    """Returns each image's file in `folder`, matched by path, or else by name, or else without endings."""
    if folder is None or not folder.is_dir():
        raise TrtxError(
            f"this task is scored against a folder of {what}",
            "give --annotations that folder, with each file named as its image is",
            place=folder,
        )
    truths = [
        path
        for path in sorted(folder.rglob("[!.]*"))
        if path.suffix.lower() in suffixes and not (images in path.parents and folder in images.parents)
    ]
    found = finding.images_in(images, folder if images in folder.parents else None)
    if folder.resolve() == images.resolve():
        raise TrtxError("is the folder of the images too", f"keep the {what} in another", place=folder)
    keys: Sequence[Callable[[Path], object]] = (
        lambda path: (path.parent, path.stem),
        lambda path: (path.parent, _ENDING.sub("", path.stem)),
        lambda path: path.stem,
        lambda path: _ENDING.sub("", path.stem),
    )
    pairs: dict[Path, Path] = {}
    for key in keys:
        by_key, taken = defaultdict(list), set(pairs.values())
        for truth in truths:
            if truth not in taken:
                by_key[key(truth.relative_to(folder))].append(truth)
        for image in found:
            if image not in pairs and (matches := by_key.get(key(image.relative_to(images)))):
                if len(matches) > 1:
                    raise TrtxError(f"fits both {matches[0]} and {matches[1]}", "keep one", place=image)
                pairs[image] = matches[0]
    if not pairs:
        raise TrtxError(
            f"holds no {what} named as the images in {images} are",
            f"name each as its image, with one of {', '.join(sorted(suffixes))}",
            place=folder,
        )
    if alone := [image for image in found if image not in pairs]:
        log.warning("%d of %d images have no ground truth, such as %s", len(alone), len(found), alone[0])
    return dict(sorted(pairs.items()))


def check_same_size(truth: Sequence[int], found: Sequence[int], place: Path) -> None:
    if tuple(truth[:2]) != tuple(found[:2]):
        raise TrtxError(
            f"is {truth[1]} wide and {truth[0]} high, and its image's result is {found[1]} by {found[0]}",
            "give ground truth of that size",
            place=place,
        )
