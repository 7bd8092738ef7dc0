"""Writes a report's tensors, pictures and page to files."""

import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from trtx.analysis import html
from trtx.analysis.probe import archive, pictures
from trtx.analysis.probe.baseline import Row
from trtx.analysis.probe.report import Report
from trtx.errors import TrtxError
from trtx.formats import files, tensorfile
from trtx.graph import dims, ops
from trtx.tasks.image.frames import has_bands

log = logging.getLogger(__name__)


def picture(report: Report, layer: str, side: int) -> bytes | None:
    tensor = report.tensors[layer]
    if tensor.ndim != 4:
        return None
    if isinstance(report.model.graph[layer].op, ops.Input) and not has_bands(tensor.shape[1]):
        return pictures.input_picture(tensor, report.model.config.settings.preprocess)
    return pictures.feature_maps(tensor, side)


def save(report: Report, folder: Path, suffix: str = ".npy", keep: Collection[Path] = ()) -> None:
    """Writes each layer's tensor, and a PNG of each feature map. It overwrites no file in `keep`."""

    def is_free(path: Path) -> bool:
        if taken := files.is_file(path) and any(map(path.samefile, keep)):
            log.warning("%s was read by this probe, so it is left as it is", path)
        return not taken

    tensors: dict[Path, np.ndarray] = {}
    drawings: dict[Path, bytes] = {}
    for layer, tensor in report.tensors.items():
        if is_free(path := folder / archive.file_name(layer, suffix)):
            files.check_output(path, (), "tensor", "--save")
            as_bytes = tensor.dtype == np.bool_ and suffix == ".tensor"  # which has no booleans
            tensors[path] = tensor.astype(np.uint8) if as_bytes else tensor
        if (drawn := picture(report, layer, 128)) and is_free(path := path.with_suffix(".png")):
            _check_picture(path)
            drawings[path] = drawn
    for path, tensor in tensors.items():
        tensorfile.write(path, tensor)
    for path, drawn in drawings.items():
        files.write_bytes(path, drawn)


def _check_picture(path: Path) -> None:
    """Refuses to overwrite a photograph. An earlier probe's picture has its tensor beside it."""
    files.check_output(path, (), "picture", "--save")
    if files.is_file(path) and not any(files.is_file(path.with_suffix(x)) for x in tensorfile.SUFFIXES):
        cause = "is in the way, and is not a probe's picture"
        raise TrtxError(cause, "choose another --save, or move this file away", place=path)


def write_page(report: Report, path: Path) -> None:
    figures: dict[str, dict[str, str]] = defaultdict(dict)
    rows: dict[str, list[Row]] = defaultdict(list)
    for layer, x in report.statistics.items():
        figures[layer] |= {
            "shape": dims.show(x.shape),
            "range": f"{x.min:.4g} to {x.max:.4g}",
            "mean": f"{x.mean:.4g}",
            "NaN, Inf": f"{x.nan:,}, {x.inf:,}",
        }
    for comparison in report.comparisons:
        for row in comparison.rows:
            apart = row.difference
            rows[row.layer].append(row)
            figures[row.layer][comparison.kind] = (
                apart.problem
                or f"max abs {apart.max_abs:.2e}, relative {apart.relative:.2e}, cosine {apart.cosine:.6f}"
            )
    stats = {
        layer: html.LayerStats(
            figures=shown,
            error=max((row.difference.relative for row in rows[layer]), default=None),
            failed=any(row.failed for row in rows[layer]),
            picture=picture(report, layer, 64) if layer in report.tensors else None,
        )
        for layer, shown in figures.items()
    }
    html.write(path, report.source, report.model.graph, stats, report.verdict())
