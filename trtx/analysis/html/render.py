"""Fills in the template. Everything that it is given is escaped, so names stay text."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from trtx.analysis.html import geometry
from trtx.analysis.html.rows import rows
from trtx.analysis.html.stats import LayerStats
from trtx.formats import files
from trtx.graph import Graph

DECADES = 8  # an error bar is empty at 1e-8 and full at 1


def write(
    path: Path, title: str, graph: Graph, stats: Mapping[str, LayerStats], notes: Sequence[str] = ()
) -> None:
    """Writes the page. `stats` is keyed by the names of blocks, nodes or other layers."""
    files.check_output(path, (), "page")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trtx.analysis.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["error_share"] = _error_share
    blocks = rows(graph, stats)
    drawn = [row for row in blocks if row.shape]
    text = environment.get_template("page.html").render(
        title=title,
        notes=notes,
        blocks=blocks,
        drawn=drawn,
        first_failed=next((row for row in blocks if row.stats.failed), None),
        map=geometry.chart(drawn),
        wire=geometry.wire,
        has_errors=any(found.error is not None for found in stats.values()),
        has_times=any(found.milliseconds is not None for found in stats.values()),
        has_pictures=any(found.picture for found in stats.values()),
        longest=max((row.stats.milliseconds or 0 for row in blocks), default=0) or 1,
    )
    files.write_bytes(path, text.encode(errors="backslashreplace"))


def _error_share(error: float) -> float:
    if not math.isfinite(error):
        return 1
    return min(1, max(0, 1 + math.log10(error) / DECADES)) if error > 0 else 0
