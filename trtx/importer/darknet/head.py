"""Joins a .cfg's [yolo] sections into one call of yolo_layer."""

from dataclasses import dataclass
from pathlib import Path

from trtx.errors import TrtxError
from trtx.importer.darknet.cfg import Section
from trtx.importer.darknet.layers import Network
from trtx.importer.leaves import literal

BOXES = "boxes"
_SILENT = -100  # a logit whose score is 0


@dataclass(frozen=True)
class Head:
    classes: int
    lines: dict[str, tuple[str, Section]]  # each key's expression, and the section that it comes from


def read(network: Network, cfg: Path) -> Head:
    levels = {index: layer for index, layer in enumerate(network.layers) if layer.section.kind == "yolo"}
    if not levels:
        raise TrtxError(
            "has no [yolo] layer, and trtx imports only Darknet's detectors",
            "give the whole .cfg of a YOLOv3 or later",
            place=cfg,
        )
    first = next(iter(levels.values())).section
    classes, new_coords = first.integer("classes", 20), first.switch("new_coords")
    anchors = {index: _anchors(layer.section) for index, layer in levels.items()}
    most = max(map(len, anchors.values()))
    lines, maps = {}, []
    for index, layer in levels.items():
        section, count = layer.section, len(anchors[index])
        differing = {
            "classes": section.integer("classes", 20) != classes,
            "new_coords": section.switch("new_coords") != new_coords,
        }
        for key in filter(differing.get, differing):
            raise section.error(
                key,
                f"{key} differs from that of the [yolo] on line {first.place.line}",
                "make them all equal",
            )
        if layer.channels != count * (5 + classes):
            raise section.error(
                "classes",
                f"{count} anchors and {classes} classes need {count * (5 + classes)} channels, "
                f"and the layer before has {layer.channels}",
                "set its filters to (classes + 5) x the entries of mask, as in training",
            )
        # The decoder takes as many anchors at each level, so a level with fewer gets some that find nothing.
        filler = [f"slice(y{index - 1}, stop={5 + classes}) * 0 - {-_SILENT}"] * (most - count)
        maps.append(f"cat(y{index - 1}, {', '.join(filler)})" if filler else f"y{index - 1}")
        anchors[index] += anchors[index][-1:] * (most - count)
    kind = "new_coords" if new_coords else "darknet"
    lines["anchors"] = f"constant({literal(list(anchors.values()))})", first
    lines[f"yolo as {BOXES}"] = (
        f"yolo_layer([{', '.join(maps)}], anchors, classes={classes}, head='{kind}')",
        first,
    )
    return Head(classes, lines)


def _anchors(section: Section) -> list[list[float]]:
    """Return the width, height and scale_x_y of each anchor that the section's mask picks."""
    sizes, total = section.numbers("anchors"), section.integer("num", 1)
    listed = min(total, len(sizes) // 2)
    mask = section.integers("mask") or range(total)
    if wrong := next(([index] for index in mask if not 0 <= index < listed), None):
        raise section.error(
            "mask",
            f"anchor {wrong[0]} is needed, with num={total} and {len(sizes) // 2} pairs under anchors",
            "list every anchor, and set num to their count; mask counts from 0",
        )
    rows = ([*sizes[2 * index : 2 * index + 2], section.number("scale_x_y", 1)] for index in mask)
    return [[value if value % 1 else int(value) for value in row] for row in rows]
