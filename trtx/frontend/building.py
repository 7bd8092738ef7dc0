"""Builds a model, for `trtx.build` and `trtx build` alike."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from trtx.compiler import config
from trtx.compiler.backend import Backend
from trtx.compiler.building import build_config, prepare
from trtx.formats import files
from trtx.formats.manifest import Engine
from trtx.frontend.checking import build_checked, check_without_reference, warn_of_unwritten_memory
from trtx.frontend.resolving import Resolved, resolve

log = logging.getLogger(__name__)


def build(
    config_name: config.Source,
    /,
    output: str | Path | None = None,
    *,
    backend: Literal["auto", "tensorrt", "cpu"] = "auto",
    target: str | None = None,
    device: int = 0,
    check: bool = True,
    trust: bool = False,
    use: str | Path | Iterable[str | Path] = (),
    **settings: Any,
) -> Engine:
    """Builds a checkpoint, a config (a path or a shipped name), a Network or an ONNX model.

    `output` also saves the engine. On a GPU, `check` compares it with the reference, and raises if they
    disagree. `trust` lets a checkpoint's own code run, and `use` names files of blocks for its unknown
    classes. Other keywords override the config's keys and the netdef's params: `weights="best.wts"`,
    `classes=3`.
    """
    chosen = Backend.choose(backend, target, device)
    path = None if output is None else files.locate(output)
    return build_resolved(resolve(config_name, settings, trust=trust, use=use), chosen, path, check)


def build_resolved(resolved: Resolved, backend: Backend, output: Path | None, check: bool = True) -> Engine:
    """Builds the model, checks it on a GPU, and then saves the engine if `output` is given."""
    if backend.driver is None or resolved.config.settings.onnx:
        engine = build_config(resolved.config, backend, output)
        if check and backend.driver is not None:
            check_without_reference(engine, backend.device)
        elif check and backend.version is not None:
            log.info("not checked: --target runs nothing here")
    else:
        engine = build_checked(resolved, prepare(resolved.config, backend, output), backend, check)
    if check and backend.driver is not None:
        warn_of_unwritten_memory(engine, backend.driver)
    return engine if output is None else engine.save(output)
