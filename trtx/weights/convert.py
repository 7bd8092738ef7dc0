"""Converts a checkpoint, on disk or published, to a .wts and its sidecar."""

import logging
import os
from pathlib import Path

import numpy as np

from trtx.errors import TrtxError, suggest
from trtx.formats import catalog
from trtx.formats.files import beside, check_output
from trtx.formats.finding import CHECKPOINT_SUFFIXES, is_checkpoint
from trtx.weights import download
from trtx.weights.checkpoint import Checkpoint, damage_reported, load
from trtx.weights.metadata import Metadata, Task
from trtx.weights.reader import is_finite, refuse_not_finite
from trtx.weights.wts import write
from trtx.weights.yolo import is_yolo, stated_metadata, with_anchor_entries

log = logging.getLogger(__name__)

# tensorrtx's values for -t, then ours.
KINDS: dict[str, Task] = {
    "detect": "detect",
    "cls": "classify",
    "seg": "segment",
    "pose": "pose",
    "obb": "obb",
    "classify": "classify",
    "segment": "segment",
}


def export(checkpoint: str | Path, output: str | Path | None = None, kind: str | None = None) -> Path:
    """Write the checkpoint as a .wts, and return where. `kind` is the task, for one that doesn't state it."""
    if kind is not None and kind not in KINDS:
        raise TrtxError(f"{kind} is not a type of model", suggest(kind, KINDS))
    source, stem, published = _locate(checkpoint)
    target = _target(output, stem, source)
    loaded = _load_published(published) if published else load(source)
    log.info("read %d tensors from %s%s", len(loaded.arrays), loaded.path, loaded.key and f" ({loaded.key})")
    with damage_reported(loaded.path), np.errstate(over="ignore"):
        arrays = with_anchor_entries(loaded)
        metadata = _imagenet_metadata() if published in download.HUGGING_FACE else stated_metadata(loaded)
        # As float32, since a float64 can overflow on the way.
        broken = [name for name, array in arrays.items() if not is_finite(np.asarray(array, np.float32))]
    refuse_not_finite(broken, loaded.path)
    if kind is not None and metadata.task not in (None, KINDS[kind]):
        log.warning("%s is a %s model, so the type %s is ignored", source, metadata.task, kind)
    if loaded.model is None and any(
        name.endswith(".anchors") and f"{name.removesuffix('anchors')}strides" not in arrays
        for name in arrays
    ):
        log.warning(
            "a state dict lacks the strides that tensorrtx needs; for it, export the whole checkpoint"
        )
    shapes = {name: array.shape for name, array in arrays.items()}
    task = metadata.task or KINDS.get(kind or "")
    update: dict[str, object] = {"shapes": shapes, "task": task}
    if is_yolo(loaded) and not published:
        update["checkpoint"] = os.path.relpath(source.resolve(), target.parent.resolve())
    write(target, arrays, metadata.model_copy(update=update))
    return target


def open_checkpoint(checkpoint: str | Path) -> Checkpoint:
    """Load a checkpoint from disk, or else the published one of that name."""
    source, _, published = _locate(checkpoint)
    return _load_published(published) if published else load(source)


def _locate(checkpoint: str | Path) -> tuple[Path, str, str | None]:
    """Return the path, its stem, and the name to download if there is no such file."""
    given = Path(os.path.expanduser(checkpoint))  # noqa: PTH111 (Path's raises on an unknown user)
    if source := _on_disk(given):
        return source, source.stem, None
    stem = given.stem if is_checkpoint(given) else given.name
    published = download.published_name(stem) if given.parent == Path() else None
    if published is None:
        raise _not_found(given, stem)
    return given, stem, published


def _on_disk(given: Path) -> Path | None:
    candidates = [str(given), *(f"{given}{suffix}" for suffix in CHECKPOINT_SUFFIXES)]
    return next(map(Path, filter(os.path.isfile, candidates)), None)


def _not_found(given: Path, stem: str) -> TrtxError:
    if os.path.isdir(given):  # noqa: PTH112 (Path's raises on a name that is too long)
        return TrtxError("is a folder", "give the .pt, .pth or .safetensors file in it", place=given)
    if download.published_name(stem):
        return TrtxError(
            "no such checkpoint", f"check the path, or give just {stem} to download it", place=given
        )
    return TrtxError(
        "no such checkpoint, and no published one has that name",
        f"check the path; for a download, {suggest(stem, download.NAMES)}",
        place=given,
    )


def _target(output: str | Path | None, stem: str, source: Path) -> Path:
    if output is None:
        output = f"weights{os.sep}"
    target = Path(os.path.expanduser(output))  # noqa: PTH111
    try:
        if target.is_dir() or str(output).endswith(("/", os.sep)):
            target /= f"{stem}.wts"
        is_source = source.exists() and any(
            path.exists() and path.samefile(source) for path in (target, beside(target))
        )
    except OSError as error:
        raise TrtxError(
            f"cannot be written: {error.strerror}", "choose another path", place=target
        ) from error
    if is_source or is_checkpoint(target):
        cause = "is the checkpoint itself" if is_source else "is named like a checkpoint"
        raise TrtxError(f"the output {cause}", "give -o a new name that ends in .wts", place=target)
    check_output(target, (), "weight file", "-o")
    return target


def _load_published(name: str) -> Checkpoint:
    path = download.fetch(name)
    try:
        return load(path)
    except TrtxError as error:
        # A proxy's login page, or a transfer of no stated length that broke off, must not stay in the cache.
        path.resolve().unlink(missing_ok=True)
        raise TrtxError(
            f"the download {error.cause}",
            "check the connection and try again, or fetch the file yourself and give its path",
            place=name,
        ) from error


def _imagenet_metadata() -> Metadata:
    """Describe an ImageNet-1k classifier, whose classes are in the shipped list's order."""
    labels = catalog.shipped("labels").get("imagenet")
    names = tuple(labels.read_text(encoding="utf-8").splitlines()) if labels else None
    return Metadata(labels=names, task="classify", params={"classes": 1000}, size=(224, 224))
