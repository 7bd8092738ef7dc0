"""The netdefs, configs and label lists that ship with trtx. Their names work wherever a path does."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from trtx.errors import TrtxError, suggest
from trtx.formats import files

Kind = Literal["netdef", "config", "labels"]

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the two folders inside the package; a checkout has them beside it.
ROOT = _PACKAGE if (_PACKAGE / "netdefs").is_dir() else _PACKAGE.parent
_FOLDERS: dict[Kind, tuple[str, str]] = {
    "netdef": ("netdefs", ".yaml"),
    "config": ("configs", ".yaml"),
    "labels": ("configs/labels", ".txt"),
}


@cache
def shipped(kind: Kind) -> Mapping[str, Path]:
    folder, suffix = _FOLDERS[kind]
    paths = sorted((ROOT / folder).rglob(f"*{suffix}"))
    return {path.relative_to(ROOT / folder).as_posix().removesuffix(suffix): path for path in paths}


def is_shipped(file: str | Path) -> bool:
    """Says whether a netdef or a config is trtx's own, so that its values are defaults, not the user's."""
    return any(Path(file).absolute().is_relative_to(ROOT / folder) for folder, _ in _FOLDERS.values())


def find(kind: Kind, name: str | Path, folder: Path = Path(), place: object = None) -> Path:
    """Finds the file that `name` means: one of the user's, relative to `folder`, or else a shipped one."""
    shipped_folder, suffix = _FOLDERS[kind]
    for path in (files.locate(name, folder), files.locate(f"{name}{suffix}", folder)):
        if files.is_file(path):
            return path
    known = shipped(kind)
    bare = Path(name).as_posix().lower().removeprefix(f"{shipped_folder}/").removesuffix(suffix)
    if bare in known:
        return known[bare]
    hints = [suggest(bare, known)]
    if kind == "config":
        hints.append("for any other YOLO, give its checkpoint to `trtx build` or `trtx import`")
        hints.append("`trtx list` shows the shipped configs")
    raise TrtxError(f"no file or shipped {kind} is named {name}", *hints, place=place)
