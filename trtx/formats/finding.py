"""Finds the images, videos and tensors that a path, a folder or a glob stands for."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from operator import attrgetter
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files, tensorfile

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
    # Whether or not this OpenCV decodes these, they are photographs, which must not be passed over silently.
    | {".avif", ".gif", ".heic", ".heif"}
)
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mxf", ".ogv", ".webm", ".wmv"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mpeg", ".mpg", ".mts", ".ts", ".y4m"}
)
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".safetensors", ".ckpt")
MODEL_SUFFIXES = frozenset({*CHECKPOINT_SUFFIXES, ".cfg", ".onnx", ".yaml", ".yml"})  # what a build takes
_ARRAY_SUFFIXES = frozenset({*tensorfile.SUFFIXES, ".npz"})
_BRACKETS = "in a glob, [abc] stands for one of those characters; write [[] for a bracket itself"


def is_image(path: Path) -> bool:
    return _suffix(path.name) in IMAGE_SUFFIXES


def _suffix(name: str) -> str:
    """Returns a name's extension in lower case. It is asked of every file, and pathlib's is slow."""
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""


def is_tensor(path: Path) -> bool:
    return _suffix(path.name) in tensorfile.SUFFIXES


def is_array(path: Path) -> bool:
    """Tells whether the file holds one tensor or several."""
    return _suffix(path.name) in _ARRAY_SUFFIXES


def is_video(path: Path) -> bool:
    return _suffix(path.name) in VIDEO_SUFFIXES


def is_checkpoint(path: str | Path) -> bool:
    return _suffix(Path(path).name) in CHECKPOINT_SUFFIXES


def find(name: str | Path, outside: Path | None = None, *, anything: bool = False) -> list[Path]:
    """Lists the files that a name stands for. A file that is named outright is taken whatever it is.

    A search does not descend into `outside`, where results are written. With `anything`, a glob matches
    videos and archives of tensors too.
    """
    path = files.locate(name)
    if is_folder := os.path.isdir(path):  # noqa: PTH112
        found = images_in(path, outside)
    elif os.path.lexists(path) or _fixed_part(path) == path:
        return [path]
    else:
        hits = list(matches(path, outside))
        kinds = (is_image, is_array, is_video) if anything else (is_image, is_tensor)
        folders = set(filter(os.path.isdir, hits))
        matched = [match for match in hits if match not in folders and any(kind(match) for kind in kinds)]
        for folder in folders:
            if folders.isdisjoint(folder.parents):
                matched += images_in(folder, outside)
        found = sorted(dict.fromkeys(matched), key=attrgetter("parts"))
    if not found:
        raise TrtxError(
            "holds no images" if is_folder else "matches no images",
            "check the path; images are known by their extensions, such as .jpg and .png",
            "to run a folder's videos, name them, as in FOLDER/*.mp4" if anything and is_folder else "",
            _BRACKETS if not is_folder and "[" in str(path.relative_to(_fixed_part(path))) else "",
            place=name,
        )
    return found


def _fixed_part(pattern: Path) -> Path:
    """Returns a glob's start, before any wildcard. Brackets in an existing folder's name are literal."""
    fixed = Path()
    for part in pattern.parts:
        if "*" in part or "?" in part or ("[" in part and not os.path.isdir(fixed / part)):  # noqa: PTH112
            break
        fixed /= part
    return fixed


def matches(pattern: Path, outside: Path | None = None) -> Iterator[Path]:
    """Expands a glob, leaving out what its wildcards reach through the folder `outside`."""
    root = _fixed_part(pattern)
    escaped = Path(glob.escape(str(root)), pattern.relative_to(root))
    closed = os.path.realpath(outside) if outside else None

    @cache
    def is_closed(path: Path) -> bool:
        below = len(path.parts) > len(root.parts)
        return below and (is_closed(path.parent) or os.path.realpath(path) == closed)

    for match in map(Path, glob.iglob(str(escaped), recursive=True)):  # noqa: PTH207
        if not (closed and is_closed(match if match.is_dir() else match.parent)):
            yield match


def images_in(folder: Path, outside: Path | None = None) -> list[Path]:
    """Lists the images in a folder and those below it, sorted."""
    return list(_walk(folder, {os.path.realpath(path) for path in (folder, outside) if path}))


def _walk(folder: Path, closed: set[str]) -> Iterator[Path]:
    """Walks a folder in order, following every link except one that would make a cycle."""
    for entry in _visible(folder):
        if entry.is_dir():
            if not os.access(entry, os.R_OK | os.X_OK):
                yield Path(entry)  # reading it fails, so it is reported in its turn and the rest still run
            elif (real := os.path.realpath(entry)) not in closed:
                yield from _walk(Path(entry), closed | {real})
        # A dangling link is listed too, so that it is reported; never a pipe, which would block.
        elif _suffix(entry.name) in IMAGE_SUFFIXES and (entry.is_file() or not os.path.exists(entry)):  # noqa: PTH110
            yield folder / entry.name


def _visible(folder: Path) -> Iterable[os.DirEntry[str]]:
    """Lists a folder by name, without its hidden entries, such as the `._photo.jpg` that macOS leaves."""
    try:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if entry.name[0] != "."), key=attrgetter("name"))
    except OSError as error:
        raise TrtxError(f"cannot be listed: {error.strerror}", "check the path", place=folder) from error
