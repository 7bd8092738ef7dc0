"""Presents what a probe found, as data, text and JSON."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from trtx.analysis.probe.baseline import Row
from trtx.analysis.probe.measures import Statistics
from trtx.compiler.model import Model
from trtx.graph import Origin, dims

Kind = Literal["against", "passes", "engine", "untapped"]


@dataclass(frozen=True)
class Comparison:
    kind: Kind
    title: str
    rows: Sequence[Row]  # in the order they are computed

    @property
    def first_failure(self) -> Row | None:
        return next((row for row in self.rows if row.failed), None)

    def __str__(self) -> str:
        """Shows the rows round the first failure, or else the worst row."""
        failure = self.first_failure
        if failure is None:
            worst = max(self.rows, key=lambda row: row.difference.relative)
            verdict, shown = f"{len(self.rows)} compared, all agree; the furthest apart:", [worst]
        else:
            index = self.rows.index(failure)
            verdict = f"{len(self.rows)} compared, {sum(row.failed for row in self.rows)} wrong"
            shown = list(self.rows[max(0, index - 3) : index + 3])
        table = [["layer", "max abs", "relative", "cosine", "tolerance", ""]]
        for row in shown:
            apart = row.difference
            figures = [f"{apart.max_abs:.2e}", f"{apart.relative:.2e}", f"{apart.cosine:.6f}"]
            table.append([row.layer, *figures, f"{row.tolerance:g}", "wrong" if row.failed else ""])
        return "\n  ".join([f"{self.title}: {verdict}", *aligned(table)])


@dataclass(frozen=True, repr=False)
class Report:
    model: Model
    source: str  # what the tensors were read from
    tensors: Mapping[str, np.ndarray]  # the layers that were asked for, or else each block's result
    comparisons: Sequence[Comparison]
    fault: tuple[Comparison, Row] | None
    keep_fp32: tuple[str, ...] | None  # the setting that cures an FP16 overflow
    passed_over: Mapping[str, str]  # entries of the user's model that were not compared, and why
    notes: Sequence[str]

    @property
    def first_divergence(self) -> str | None:
        return self.fault[1].layer if self.fault else None

    @property
    def origin(self) -> Origin:
        """Gives the YAML line of the first divergence, then the lines that called it."""
        if self.fault is None:
            return ()
        row, layers = self.fault[1], self.model.graph.layers
        return layers[row.layer].origin if row.layer in layers else row.node.origin

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        return {name: Statistics.of(x) for name, x in self.tensors.items()}

    def verdict(self) -> list[str]:
        if self.fault is None:
            return ["no divergence", *self.notes]
        comparison, row = self.fault
        cause = row.difference.problem or (
            f"its relative error is {row.difference.relative:.2e}, and the tolerance is {row.tolerance:g}"
        )
        lines = [f"first divergence: {row.layer}", f"in {comparison.title}, {cause}"]
        lines += [f"{'called from' if depth else 'at'} {place}" for depth, place in enumerate(self.origin)]
        lines += self.notes
        if self.keep_fp32:
            lines += to_paste("cures it in a simulation of FP16 on this input", "keep_fp32", self.keep_fp32)
        return lines

    def __repr__(self) -> str:
        return f"Report({self.model.config.name}, first_divergence={self.first_divergence!r})"

    def __str__(self) -> str:
        table = [["layer", "shape", "min", "max", "mean", "NaN", "Inf"]] + [
            [
                name,
                dims.show(x.shape),
                f"{x.min:.4g}",
                f"{x.max:.4g}",
                f"{x.mean:.4g}",
                str(x.nan),
                str(x.inf),
            ]
            for name, x in self.statistics.items()
        ]
        parts = ["\n  ".join([f"{self.source}:", *aligned(table)]), *map(str, self.comparisons)]
        for reason in dict.fromkeys(self.passed_over.values()):
            names = ", ".join(name for name, why in self.passed_over.items() if why == reason)
            parts.append(f"passed over ({reason}): {names}")
        return "\n\n".join([*parts, "\n  ".join(self.verdict())])

    def to_json(self) -> dict[str, Any]:
        def described(row: Row) -> dict[str, Any]:
            return {
                "layer": row.layer,
                **_figures(row.difference),
                "tolerance": row.tolerance,
                "failed": row.failed,
            }

        return {
            "first_divergence": self.first_divergence,
            "found_by": self.fault[0].kind if self.fault else None,
            "origin": [str(place) for place in self.origin],
            "keep_fp32": self.keep_fp32,
            "layers": [{"layer": name, **_figures(x)} for name, x in self.statistics.items()],
            "comparisons": {each.kind: list(map(described, each.rows)) for each in self.comparisons},
            "passed_over": dict(self.passed_over),
            "notes": list(self.notes),
        }


def to_paste(effect: str, key: str, layers: Sequence[str]) -> list[str]:
    names = json.dumps(layers, ensure_ascii=False)
    return [
        f"this setting {effect}; put it in the config:",
        f"  {key}: {names}",
        f"or give --set {shlex.quote(f'{key}={names}')}",
    ]


def _figures(record: Any) -> dict[str, Any]:
    """Returns a record's fields, with None for NaN and infinity, which JSON lacks."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in asdict(record).items()
    }


def aligned(table: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in table]
