"""Places the edges in lanes beside the rows, and on a map of the blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from trtx.analysis.html.rows import PageRow
from trtx.graph import dims

STEP = 56  # pixels between blocks on the map
LEVEL = 50  # and between resolutions


@dataclass
class Wires:
    """Holds the edges beside one row. Lane 0 joins neighbours; longer edges take the lanes to its left."""

    leaving: list[int] = field(default_factory=list)
    arriving: list[int] = field(default_factory=list)
    passing: list[int] = field(default_factory=list)


def wire(rows: Sequence[PageRow]) -> tuple[list[Wires], int]:
    """Returns each row's edges, and the number of lanes. A result keeps one lane to its last reader."""
    wires = [Wires() for _ in rows]
    readers: dict[int, set[int]] = {}
    for source, reader in _edges(rows):
        readers.setdefault(source, set()).add(reader)
    busy_until: dict[int, int] = {}
    for source in sorted(readers):
        if source + 1 in readers[source]:
            wires[source].leaving.append(0)
            wires[source + 1].arriving.append(0)
        if distant := readers[source] - {source + 1}:
            lane = next((n for n, end in busy_until.items() if end <= source), len(busy_until) + 1)
            busy_until[lane] = max(distant)
            wires[source].leaving.append(lane)
            for index in distant:
                wires[index].arriving.append(lane)
            for index in range(source + 1, max(distant)):
                wires[index].passing.append(lane)
    return wires, len(busy_until)


@dataclass(frozen=True)
class Map:
    """Lays blocks out from left to right, with lower resolutions further down."""

    points: list[tuple[int, int]]
    curves: list[tuple[str, bool]]  # an SVG path, and whether it skips blocks
    levels: list[tuple[str, int]]
    width: int
    height: int


def chart(rows: Sequence[PageRow]) -> Map:
    def area(row: PageRow) -> int:
        return math.prod(dims.terms(size)[0][1] for size in row.shape[2:]) if len(row.shape) == 4 else 0

    areas = sorted({area(row) for row in rows}, reverse=True)
    points = [(100 + STEP * index, 30 + LEVEL * areas.index(area(row))) for index, row in enumerate(rows)]
    curves = []
    for source, reader in _edges(rows):
        (x, y), (to_x, to_y) = points[source], points[reader]
        if reader == source + 1:
            curves.append((f"M{x} {y}C{x + 38} {y} {to_x - 38} {to_y} {to_x} {to_y}", False))
        elif y == to_y:  # over any blocks between
            curves.append((f"M{x} {y}C{x + 20} {y - 36} {to_x - 20} {y - 36} {to_x} {y}", True))
        else:
            curves.append((f"M{x} {y}C{to_x} {y} {to_x} {y} {to_x} {to_y}", True))
    levels = {
        y: "x".join(map(str, row.shape[2:])) if area(row) else "flat"
        for row, (_, y) in zip(rows, points, strict=True)
    }
    labelled = [(label, y) for y, label in levels.items()]
    return Map(points, curves, labelled, 80 + STEP * len(rows), 10 + LEVEL * len(areas))


def _edges(rows: Sequence[PageRow]) -> list[tuple[int, int]]:
    position = {row.name: index for index, row in enumerate(rows)}
    pairs = ((position.get(name, index), index) for index, row in enumerate(rows) for name in row.reads)
    return [(source, reader) for source, reader in dict.fromkeys(pairs) if source < reader]
