"""Writes an import's folder, and builds the error for a module that cannot be imported."""

import hashlib
import logging
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from trtx import weights
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.weights.reader import is_finite, refuse_not_finite

log = logging.getLogger(__name__)

_STAMP = "# Imported by trtx, which overwrites this file only while it is unedited: "
_SHOWN = 24  # children in a skeleton


def write_model(
    folder: Path,
    netdef_text: str,
    config: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    metadata: weights.Metadata | None = None,
) -> Path:
    """Write netdef.yaml, weights.wts and config.yaml, and return the config's path.

    A file that the user edited is kept if the import would write what it wrote before. If it would write
    something else, the import is refused and no file changes.
    """
    settings = {"config": 1, "netdef": "netdef.yaml", "weights": "weights.wts", **config}
    if not arrays:
        del settings["weights"]
    # Without allow_unicode, YAML escapes whatever it might read back differently.
    plain = all(map(str.isprintable, map(str, settings.get("labels") or ())))
    config_text = yaml.safe_dump(
        settings, sort_keys=False, default_flow_style=None, allow_unicode=plain, width=110
    )
    if config_text.startswith("{"):  # nothing is nested
        config_text = yaml.safe_dump(settings, sort_keys=False)
    texts = {folder / "netdef.yaml": netdef_text, folder / "config.yaml": config_text}
    for path in texts:
        files.check_writable(path)
    if arrays:
        files.check_output(folder / "weights.wts", (), "weight file", "folder")
    texts = {path: text for path, text in texts.items() if _may_replace(path, text)}
    with np.errstate(over="ignore"):
        broken = [name for name, array in arrays.items() if not is_finite(np.asarray(array, np.float32))]
    refuse_not_finite(broken, folder)
    shapes = {name: array.shape for name, array in arrays.items()}
    with files.replacing(*texts) as drafts:
        for draft, text in zip(drafts, texts.values(), strict=True):
            draft.write(f"{_stamp(text)}\n{text}".encode())
        described = (metadata or weights.Metadata()).model_copy(update={"shapes": shapes})
        if arrays:
            weights.write(folder / "weights.wts", arrays, described)
    return folder / "config.yaml"


def move_model(draft: Path, folder: Path) -> None:
    """Move what `write_model` wrote in `draft` into `folder`, with the same care for the user's edits."""
    texts = {name: files.read_text(draft / name, 16 << 20) for name in ("netdef.yaml", "config.yaml")}
    for name in texts:
        files.check_writable(folder / name)
    files.check_output(folder / "weights.wts", (), "weight file", "folder")
    kept = [name for name, text in texts.items() if not _may_replace(folder / name, text.partition("\n")[2])]
    with files.refusing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(draft.iterdir()):
            if path.name not in kept:
                shutil.move(path, folder / path.name)


def _stamp(text: str) -> str:
    return _STAMP + hashlib.sha256(text.encode()).hexdigest()[:12]


def _may_replace(path: Path, text: str) -> bool:
    if not files.is_file(path):
        return True
    stamp, _, old = files.read_text(path, 16 << 20).replace("\r\n", "\n").partition("\n")
    if stamp == _stamp(old):
        return True
    if stamp == _stamp(text):
        log.warning("%s keeps your edits, since the model that it describes is unchanged", path)
        return False
    raise TrtxError(
        "was edited or is your own, and this import would replace it",
        "import into another folder, or move this file away",
        place=path,
    )


def printable(text: str) -> str:
    """Escape text from a checkpoint, if need be, so that it fits on one line of a message."""
    return text if text.isprintable() else ascii(text)


def block_name(class_name: str) -> str:
    """Return the name of the block for a class: `models.common.my_block` gives My_block."""
    name = re.sub(r"\W", "_", class_name.rpartition(".")[2], flags=re.ASCII).lstrip("_0123456789")
    return name[:1].upper() + name[1:] or "Block"


def unknown_module(
    path: str,
    class_name: str,
    children: Mapping[str, str] | Iterable[str],
    remedy: str = "save that as blocks.yaml, finish it, and import again with --use blocks.yaml",
) -> TrtxError:
    """Return the error for an unknown class, with the skeleton of a block for the user to finish.

    `children` holds the names of the module's children, each with its call where that is known.
    """
    calls = dict(children) if isinstance(children, Mapping) else dict.fromkeys(children, "")
    return TrtxError(
        f"{path or 'the model'} is a {printable(class_name)}, and trtx does not know what that computes",
        "write its forward() as a block, with one line for each child:",
        "netdef: 1",
        "define:",
        *skeleton(class_name, calls),
        remedy,
    )


def skeleton(class_name: str, calls: Mapping[str, str], argument: str = "x") -> list[str]:
    """Return the lines of an unfinished block, given the call of each child where that is known."""
    lines = [f"    {printable(name)}: {call or '...'}" for name, call in list(calls.items())[:_SHOWN]]
    if len(calls) > _SHOWN:
        lines.append(f"    # and {len(calls) - _SHOWN} more")
    return [f"  {block_name(class_name)}({argument}):", *lines, "    out: ..."]
