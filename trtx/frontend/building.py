"""Builds a model, for `trtx.build` and `trtx build` alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from trtx.compiler import config
from trtx.compiler.backend import Backend
from trtx.compiler.building import build_config
from trtx.formats import files
from trtx.formats.manifest import Engine
from trtx.frontend.resolving import Resolved, resolve


def build(
    config_name: config.Source,
    /,
    output: str | Path | None = None,
    *,
    backend: Literal["auto", "tensorrt", "cpu"] = "auto",
    target: str | None = None,
    device: int = 0,
    trust: bool = False,
    use: str | Path | Iterable[str | Path] = (),
    **settings: Any,
) -> Engine:
    """Builds a checkpoint, a config (a path or a shipped name), a Network or an ONNX model.

    `output` also saves the engine. `trust` lets a checkpoint's own code run, and `use` names files of blocks
    for its unknown classes. Other keywords override the config's keys and the netdef's params:
    `weights="best.wts"`, `classes=3`.
    """
    chosen = Backend.choose(backend, target, device)
    path = None if output is None else files.locate(output)
    return build_resolved(resolve(config_name, settings, trust=trust, use=use), chosen, path)


def build_resolved(resolved: Resolved, backend: Backend, output: Path | None) -> Engine:
    """Builds the model, and saves the engine if `output` is given."""
    return build_config(resolved.config, backend, output)
