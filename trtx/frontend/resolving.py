"""Turns whatever names a model into a config: a checkpoint, a name, a folder, ONNX or a Network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtx.compiler import config
from trtx.compiler.config import Config, Source
from trtx.errors import TrtxError
from trtx.formats import catalog, files, finding
from trtx.frontend import checkpoints
from trtx.importer.pretrained import naming
from trtx.weights import darknet


@dataclass(frozen=True)
class Resolved:
    """A config, and what `config.load` needs to read it again with further options."""

    config: Config
    source: Source
    overrides: Mapping[str, Any]
    checkpoint: Path | None  # where the weights came from; for a pretrained model, its import's folder

    def default_engine(self) -> Path:
        """Returns where the engine goes if the user does not say: beside the checkpoint or the weights."""
        if self.checkpoint is None:
            weights = self.config.weights_path
            return weights.parent / f"{weights.stem}.engine"
        path = checkpoints.folder_of(self.checkpoint).with_suffix(".engine")
        # Ultralytics' export gives its engine the same name.
        if files.is_file(path) and not files.has_manifest(path):
            raise TrtxError(
                "is in the way, and has no manifest, so trtx did not build it",
                "choose another name with -o, or move this file away",
                place=path,
            )
        return path


def resolve(
    name: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    use: str | Path | Iterable[str | Path] = (),
) -> Resolved:
    """Loads the config that `name` means, first importing a checkpoint, or converting one given as weights.

    `trust` lets the checkpoint's own code run, and `use` holds blocks for classes that trtx does not know.
    """
    given = dict(overrides or {})
    blocks = [files.locate(path) for path in ([use] if isinstance(use, str | Path) else use)]
    source, checkpoint = name, None
    if pretrained := naming.parse(name):
        source = checkpoints.imported_by_name(pretrained, blocks, given.get("size"))
        checkpoint = source.parent
    elif isinstance(name, str | Path) and finding.is_checkpoint(name):
        checkpoint = files.locate(name)
        source = checkpoints.imported(checkpoint, trust, blocks)
    elif blocks:
        raise TrtxError(
            "--use is for a checkpoint", "leave it out, or put the file under the netdef's `use:`"
        )
    elif isinstance(name, str | Path) and darknet.names_a_model(files.locate(name)):
        stated = given.pop("weights", None)
        source, checkpoint = checkpoints.imported_from_darknet(
            files.locate(name), files.locate(stated) if stated else None
        )
    elif isinstance(name, str | Path):
        _refuse_near_miss(name)
    loaded = config.load(source, given)
    if not loaded.settings.onnx and finding.is_checkpoint(loaded.weights_path):
        checkpoint = loaded.weights_path
        given["weights"] = checkpoints.exported(checkpoint)
        loaded = config.load(source, given)
    elif checkpoint is None:
        checkpoints.warn_if_stale(loaded.weights_path)
    return Resolved(loaded, source, given, checkpoint)


def _refuse_near_miss(name: str | Path) -> None:
    """Refuses an engine, `best` for `best.pt`, an import's folder or a Hub name, and says what was meant."""
    if files.is_file(given := files.locate(name)) and files.has_manifest(given):
        raise TrtxError(
            "is an engine, and a model is needed",
            "name its checkpoint or its config; `trtx run` takes the engine",
            place=name,
        )
    try:
        catalog.find("config", name)
    except TrtxError as error:
        meant = [f"{name}{suffix}" for suffix in finding.CHECKPOINT_SUFFIXES] + [Path(name, "config.yaml")]
        if found := [str(path) for path in meant if files.is_file(files.locate(path))]:
            raise TrtxError(error.cause, f"did you mean {' or '.join(found)}?") from None
        if published := naming.without_prefix(name):
            raise TrtxError(error.cause, f"for the model on Hugging Face, write {published}") from None
