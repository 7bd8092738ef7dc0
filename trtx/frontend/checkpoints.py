"""Keeps the files that are made from a checkpoint, `best.pt`, in a folder beside it, `best.trtx`.

They are made again on every run, so that they are never stale. The importer guards the user's edits to the
YAML. A .wts has no room for a stamp, so a receipt beside it tells whether it was edited.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from trtx import weights
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.importer.pretrained.naming import Name

log = logging.getLogger(__name__)


class _Receipt(BaseModel):
    """What a .wts was made from, and what it held when it was written."""

    checkpoint: str  # relative to the folder
    checkpoint_sha256: str | None  # None for a published one, which is in the cache
    wts_sha256: str | None


def folder_of(checkpoint: Path) -> Path:
    """Returns the checkpoint's folder of files, which is in the working folder if its own is read-only."""
    parent = checkpoint.parent if os.access(checkpoint.parent, os.W_OK) else Path()
    return parent / f"{checkpoint.stem}.trtx"


def imported(checkpoint: Path, trust: bool, use: Sequence[Path]) -> Path:
    """Imports the checkpoint, and returns its config."""
    from trtx.importer.checkpoint.importing import import_checkpoint  # which other models need not wait for

    folder = folder_of(checkpoint)
    if _refresh(
        folder / "weights.wts", checkpoint, lambda: import_checkpoint(checkpoint, folder, use, trust)
    ):
        log.info("imported %s into %s, where you can edit config.yaml and netdef.yaml", checkpoint, folder)
    return folder / "config.yaml"


def imported_from_darknet(named: Path, weight_file: Path | None) -> tuple[Path, Path]:
    """Imports a Darknet model, named by its .cfg or its weights, and returns its config and those weights."""
    from trtx.importer.darknet import finding, importing

    cfg, found = finding.pair(named, weight_file)
    folder = folder_of(found)
    if _refresh(folder / "weights.wts", found, lambda: importing.import_darknet(cfg, found, folder)):
        log.info(
            "imported %s and %s into %s, where you can edit config.yaml and netdef.yaml", cfg, found, folder
        )
    return folder / "config.yaml", found


def imported_by_name(name: Name, use: Sequence[Path], size: object) -> Path:
    """Imports a model of transformers or timm, and returns its config."""
    from trtx.importer.pretrained.importing import import_pretrained

    folder = folder_of(name.path.with_name(f"{name.path.name}.trtx"))  # a dot in its name starts no suffix
    if _refresh(folder / "weights.wts", name.weight_file, lambda: import_pretrained(name, folder, use, size)):
        log.info("imported %s into %s, where you can edit config.yaml and netdef.yaml", name, folder)
    return folder / "config.yaml"


def exported(checkpoint: Path) -> Path:
    """Converts the checkpoint's weights for a netdef that exists already, and returns the .wts."""
    wts = folder_of(checkpoint) / "exported.wts"
    _refresh(wts, checkpoint, lambda: weights.export(checkpoint, wts))
    return wts


def warn_if_stale(wts: Path) -> None:
    """Warns if this .wts was made from a checkpoint that has changed since."""
    if wts.parent.suffix == ".trtx" and (receipt := _read_receipt(wts)):
        checkpoint = Path(os.path.normpath(wts.parent / receipt.checkpoint))
        if _sha256(checkpoint) not in (None, receipt.checkpoint_sha256):
            log.warning(
                "%s has changed since %s was made; name it instead for its new weights", checkpoint, wts
            )


def _refresh(wts: Path, checkpoint: Path, write: Callable[[], object]) -> bool:
    """Calls `write`, unless that would lose the user's edits to the .wts. Returns whether it did."""
    digest, receipt, found = _sha256(checkpoint), _read_receipt(wts), _sha256(wts)
    relative = os.path.relpath(checkpoint, wts.parent)
    if found is not None and (receipt is None or found != receipt.wts_sha256):
        # A published model has no hash here, and is known by its name.
        if receipt is None or (digest or relative) != (receipt.checkpoint_sha256 or receipt.checkpoint):
            raise TrtxError(
                f"was edited or is your own, and the weights now in {checkpoint} would replace it",
                "move this file away, and run the command again",
                place=wts,
            )
        log.warning("%s keeps your edits, since %s is unchanged", wts, checkpoint)
        return False
    write()
    receipt = _Receipt(checkpoint=relative, checkpoint_sha256=digest, wts_sha256=_sha256(wts))
    files.write_bytes(_receipt_path(wts), receipt.model_dump_json(indent=1).encode() + b"\n")
    return True


def _receipt_path(wts: Path) -> Path:
    return wts.with_name(f"{wts.name}.receipt")


def _read_receipt(wts: Path) -> _Receipt | None:
    try:
        return _Receipt.model_validate_json(files.read_text(_receipt_path(wts), 1 << 16))
    except (TrtxError, ValidationError):
        return None


def _sha256(path: Path) -> str | None:
    if not files.is_file(path):
        return None
    digest = hashlib.sha256()
    with files.reading(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
