"""Writes a pretrained model's netdef, config and weights, once they are seen to compute what it does."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from trtx.analysis import probe
from trtx.compiler import config
from trtx.errors import TrtxError
from trtx.formats import catalog, files
from trtx.importer.output import move_model, write_model
from trtx.importer.pretrained import hugging_face, timm_models
from trtx.importer.pretrained.loaded import Loaded, Shipped, explaining
from trtx.importer.pretrained.naming import Name
from trtx.importer.traced.importing import trace_into

log = logging.getLogger(__name__)


def import_pretrained(name: Name, folder: Path, use: Sequence[Path] = (), size: Any = None) -> Path:
    """Import the model, and return its config's path. A failure leaves the folder as it was.

    `size` is the build's, in any form that a config takes, since a traced netdef may hold for only one.
    """
    if len(use) > 1:
        raise TrtxError("this model takes one --use", "put the blocks in one file", place=name)
    sizes = config.load(catalog.shipped("netdef")["mlp"], {"size": size}).shapes[0].size
    files.check_writable(folder / "config.yaml")
    parent = files.existing_parent(folder.resolve())
    with tempfile.TemporaryDirectory(".partial", ".trtx-", parent) as scratch:
        # The netdef holds a relative path to `use`, so then the draft must lie as deep as the folder.
        parts = folder.resolve().relative_to(parent).parts
        draft = Path(scratch, *(parts[1:] if use else parts))
        try:
            _write(_load(name), draft, use[0].absolute() if use else None, sizes[1] if sizes else None)
        except TrtxError as error:
            raise _about(name, error, draft) from error
        move_model(draft, folder)
    return folder / "config.yaml"


def _load(name: Name) -> Loaded:
    if name.kind == "timm":
        return timm_models.load(name)
    stated = hugging_face.read_config(name)
    return timm_models.load(name) if timm_models.describes_one(stated) else hugging_face.load(name, stated)


def _write(model: Loaded, folder: Path, use: Path | None, size: tuple[int, int] | None) -> None:
    settings = {key: value for key, value in model.settings.items() if value is not None}
    stated = model.shape[1:]
    height, width = size or stated
    example = torch.randn(1, model.shape[0], height, width, generator=torch.Generator().manual_seed(0))
    remedy = "give a --size that it takes, such as the one it was trained at"
    if size and size != stated:
        remedy = f"its own size is {stated[0]}x{stated[1]}; leave out --size, or give one that it takes"
    with explaining(f"does not take a {height}x{width} image", remedy), torch.no_grad():
        layers = list(model.module(example))
    log.info("writing the netdef, and comparing it with the library's model")
    if model.shipped:
        path = _write_shipped(model.shipped, folder, settings | {"size": f"{height}x{width}"})
        expected = probe.Deferred(lambda: model.module(example))
        report = probe.compare(path, example, expected, layers=layers, backend="cpu", precision="fp32")
        if report.first_divergence:
            raise TrtxError(
                f"does not compute what the netdef {model.shipped.netdef} does",
                *report.verdict(),
                "load it in Python, and give it to trtx.from_module",
            )
    else:
        trace_into(folder, model.module, [example], settings, use)


def _write_shipped(shipped: Shipped, folder: Path, settings: Mapping[str, Any]) -> Path:
    text = catalog.shipped("netdef")[shipped.netdef].read_text(encoding="utf-8")
    arrays = {key: torch.atleast_1d(x.detach().float()).numpy() for key, x in shipped.weights.items()}
    return write_model(folder, text, {"params": dict(shipped.params), **settings}, arrays)


def _about(name: Name, error: TrtxError, draft: Path) -> TrtxError:
    """Restate an error for a user who gave a name, and who has neither the module nor the draft."""
    hints = [
        "to keep the files and correct them, give the model to trtx.from_module"
        if hint.startswith("the files are kept")
        else hint.replace("use='blocks.yaml'", "--use blocks.yaml").replace(f"{draft}{os.sep}", "")
        for hint in error.hints
    ]
    is_own = error.place is None or str(draft) in str(error.place)
    return TrtxError(error.cause, *hints, place=name if is_own else error.place)
