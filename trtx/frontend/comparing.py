"""Probes a model, for `trtx.compare` and `trtx probe`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from trtx.analysis import probe
from trtx.analysis.probe.upstream import TrustedCheckpoint
from trtx.compiler import config
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.finding import is_checkpoint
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
    a checkpoint (with `trust`), tensors by layer name, an .npz or a folder. `layers` are names or globs to
    read; the engine is then cut after the last of them. The model and the other keywords are those of
    `trtx.build`.
    """
    against = permitted(against, trust)
    model = resolve(config_name, settings, trust=trust, use=use)
    options: dict[str, Any] = {"layers": layers, "tolerance": tolerance, "backend": backend, "device": device}
    return probe.compare(model.source, source, against, **options, **model.overrides)


def permitted(against: Any, trust: bool) -> Any:
    """Returns what to compare with. A checkpoint is refused unless its code is trusted."""
    if not (isinstance(against, str | Path) and is_checkpoint(against)):
        return against
    if not trust:
        raise TrtxError(
            "comparing with a checkpoint runs its code",
            "if you trust it, add --trust (in Python, trust=True); or give its tensors in an .npz",
            place=against,
        )
    return TrustedCheckpoint(files.locate(against))
