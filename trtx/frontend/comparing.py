"""Probes a model, for `trtx.compare`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from trtx.analysis import probe
from trtx.compiler import config
from trtx.frontend.resolving import resolve


def compare(
    config_name: config.Source,
    source: Any,
    /,
    against: Any = None,
    *,
    layers: str | Iterable[str] = (),
    tolerance: float | None = None,
    backend: Literal["auto", "tensorrt", "cpu"] = "auto",
    device: int = 0,
    trust: bool = False,
    use: str | Path | Iterable[str | Path] = (),
    **settings: Any,
) -> probe.Report:
    """Compares a model's engine, its passes and, if given, your own model with the reference.

    `source` is an image, a tensor, a file of either, "fill:0.5" or "noise:7". `against` is an nn.Module,
    tensors by layer name, an .npz or a folder. `layers` are names or globs to read; the engine is then cut
    after the last of them. The model and the other keywords are those of `trtx.build`.
    """
    model = resolve(config_name, settings, trust=trust, use=use)
    options = {"layers": layers, "tolerance": tolerance, "backend": backend, "device": device}
    return probe.compare(model.source, source, against, **options, **model.overrides)
