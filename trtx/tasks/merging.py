"""Merges what overlapping tiles of a frame found, so that each object appears once and whole.

A sighting is an object as one tile shows it; the whole frame counts as a tile. Two sightings are of one
object if their boxes agree in the part of the frame that both tiles show. A sighting that reaches an edge of
its tile, other than the frame's own, is a fragment.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import shapely

from trtx.formats.manifest import Postprocess
from trtx.tasks import nms
from trtx.tasks.detect import Detections
from trtx.tasks.image.placement import Size
from trtx.tasks.masks import Masks, regions
from trtx.tasks.segment import Instances

_MARGIN = 0.01  # of a tile's side: a model's box stops about this short of an edge that cuts the object
_AGREEMENT = 0.5  # the IoU, in the part that both tiles show, above which two sightings are of one object
_MOST = 0.7  # the share of a box's area that counts as most of it


def merge(found: Sequence[Detections], tiles: np.ndarray, settings: Postprocess) -> Detections:
    """Returns the frame's objects. `tiles` holds x1, y1, x2, y2 for each result, the whole frame first."""
    if len(found) == 1 or not any(map(len, found)):
        return found[0]
    sightings = _Sightings(found, tiles, settings.agnostic)
    objects = [sightings.describe(group) for group in sightings.without_fragments(sightings.grouped())]
    # A last column numbers the rows, so that each can be found again after NMS.
    numbered = np.array([[*row, index] for index, (row, _) in enumerate(objects)], np.float32)
    numbered = numbered.reshape(-1, sightings.rows.shape[1] + 1)
    kept = nms.suppress(
        numbered, settings.model_copy(update={"max_objects": len(numbered)}), sightings.rotated
    )
    merged = replace(found[0], _rows=np.ascontiguousarray(kept[:, :-1]))
    if isinstance(merged, Instances):
        parts = [objects[int(index)][1] for index in kept[:, -1]]
        return replace(merged, _masks=sightings.masks(merged.boxes, parts))
    return merged


class _Sightings:
    """Every tile's objects, in the frame's pixels. A group is the indices of one object's sightings."""

    def __init__(self, found: Sequence[Detections], tiles: np.ndarray, agnostic: bool) -> None:
        self._found, self._tiles = found, tiles
        self._frame: Size = int(tiles[0, 3]), int(tiles[0, 2])
        self._point_size, self.rotated = found[0]._info.point_size, found[0].angles is not None
        self._tile = np.repeat(np.arange(len(found)), list(map(len, found)))  # of each sighting
        self._windows = tiles[self._tile]
        self._window_shapes = shapely.box(*self._windows.T)

        self.rows = np.concatenate([each._rows for each in found])
        points = range(6, self.rows.shape[1], self._point_size) if self._point_size else ()
        for column in (0, 2, *points):
            self.rows[:, column : column + 2] += self._windows[:, :2]
        self._classes = np.zeros(len(self.rows)) if agnostic else self.rows[:, 5]
        self._corners = np.concatenate([each.corners for each in found]) + self._windows[:, None, :2]
        self._bounds = np.hstack([self._corners.min(1), self._corners.max(1)])
        self._shapes = shapely.convex_hull(shapely.multipoints(self._corners))  # valid even with no area
        self._areas = shapely.area(self._shapes)

        # What a tile shows uncut: all but a margin along those of its edges that lie inside the frame.
        outward = np.array([-1, -1, 1, 1])
        margins = np.maximum(np.tile(tiles[:, 2:] - tiles[:, :2], 2) * _MARGIN, 1)
        self._interiors = np.where(tiles == tiles[0], outward * np.inf, tiles - outward * margins)
        self._cut = _outside(self._bounds, self._interiors[self._tile])  # [sightings, 4 sides]

    def grouped(self) -> list[np.ndarray]:
        """Links the pairs that agree, best first. A tile sees an object once, so neighbours stay apart."""
        group_of = [[index] for index in range(len(self.rows))]
        tile = self._tile.tolist()
        for a, b in self._agreeing():
            group = group_of[a] + group_of[b]
            if len({tile[index] for index in group}) == len(group):
                for index in group:
                    group_of[index] = group
        return [np.sort(group) for index, group in enumerate(group_of) if group[0] == index]

    def _agreeing(self) -> Iterator[tuple[int, int]]:
        a, b = shapely.STRtree(self._shapes).query(self._shapes)
        rivals = (self._tile[a] < self._tile[b]) & (self._classes[a] == self._classes[b])
        a, b = a[rivals], b[rivals]
        windows = self._window_shapes
        seen_by_both = [
            shapely.intersection(shapely.intersection(self._shapes[x], windows[x]), windows[y])
            for x, y in ((a, b), (b, a))
        ]
        shared = shapely.area(shapely.intersection(*seen_by_both))
        agreement = shared / np.maximum(shapely.area(seen_by_both).sum(0) - shared, 1e-9)
        # Any two boxes that fill a small overlap agree there, so plain IoU helps to rank the pairs.
        iou = shared / np.maximum(self._areas[a] + self._areas[b] - shared, 1e-9)
        order = np.argsort(-(agreement + iou), kind="stable")
        order = order[agreement[order] > _AGREEMENT]
        return zip(a[order].tolist(), b[order].tolist(), strict=True)

    def without_fragments(self, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Drops the groups that are still cut, unless they are the only trace of their object."""
        shapes = np.array([shapely.convex_hull(shapely.geometrycollections(self._shapes[x])) for x in groups])
        areas, classes = shapely.area(shapes), self._classes[[group[0] for group in groups]]
        tree = shapely.STRtree(shapes)
        for index, group in enumerate(groups):
            bounds = shapely.bounds(shapes[index])
            if self._is_cut(group, bounds):
                # Another tile showed all of this place, with what surrounds it, and found nothing there.
                if not _outside(bounds, self._interiors[1:]).any(1).all():
                    continue
                near = tree.query(shapes[index])
                larger = near[areas[near] > areas[index]]
                shared = shapely.area(shapely.intersection(shapes[larger], shapes[index]))
                # Half a dog can pass for a sheep, but then it fills what its tile shows of the dog.
                shown = shapely.area(shapely.intersection(shapes[larger], self._window_shapes[group[0]]))
                alike = (classes[larger] == classes[index]) | (shared > _MOST * shown)
                if (alike & (shared > _MOST * areas[index])).any():
                    continue
            yield group

    def _is_cut(self, group: np.ndarray, bounds: np.ndarray) -> bool:
        """Returns whether the group has only fragments, and ends at an edge that cut one of them."""
        cut = self._cut[group]
        # A rotated fragment's corners may pass its tile's edge, so another must reach past those too.
        continued = _outside(bounds, self._windows[group]) & _outside(bounds, self._bounds[group])
        return bool(cut.any(1).all() and (cut & ~continued).any())

    def describe(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns an object's row, and the sightings that it is made of: the best uncut one, or else all."""
        areas, scores = self._areas[group], self.rows[group, 4]
        uncut = ~self._cut[group].any(1) & (areas >= _MOST * areas.max())
        parts = group[[np.where(uncut, scores, -1).argmax()]] if uncut.any() else group
        row = self.rows[parts[self._areas[parts].argmax()]].copy()
        row[4] = scores.max()
        if len(parts) > 1:
            row[:4] = _enclosing(self._corners[parts].reshape(-1, 2), row[6] if self.rotated else 0)
            if self._point_size:
                row[6:] = self._keypoints(parts).ravel()
        return row, parts

    def _keypoints(self, parts: np.ndarray) -> np.ndarray:
        """Takes each point from the fragment that is surest of it, among those whose tile shows it."""
        points = self.rows[parts, 6:].reshape(len(parts), -1, self._point_size)
        scores = points[..., 2] if self._point_size == 3 else self.rows[parts, 4:5]
        hidden = _outside(np.tile(points[..., :2], 2), self._interiors[self._tile[parts], None]).any(-1)
        return points[(scores - hidden).argmax(0), np.arange(points.shape[1])]

    def masks(self, boxes: np.ndarray, parts: Sequence[np.ndarray]) -> Masks:
        """Returns for each box the union of its parts' masks."""
        packed = [np.zeros(0, np.uint8)]
        for (left, top, width, height), group in zip(regions(boxes), parts, strict=True):
            inside = np.zeros((height, width + -width % 32), bool)
            for x, y, patch in (self._patches[index] for index in group):
                # Moving a box can round its side to the pixel before, but never to the one after.
                target = inside[y - top :, x - left : width][: patch.shape[0], : patch.shape[1]]
                target |= patch[: target.shape[0], : target.shape[1]]
            packed.append(np.packbits(inside, 1, "little").ravel())
        return Masks(self._frame, np.concatenate(packed).view(np.uint32))

    @cached_property
    def _patches(self) -> list[tuple[int, int, np.ndarray]]:
        """Each sighting's mask inside its box, after the x and y in the frame at which it starts."""
        return [
            (x + left, y + top, mask[top : top + height, left : left + width].copy())
            for found, (x, y) in zip(self._found, self._tiles[:, :2], strict=True)
            for mask, (left, top, width, height) in zip(found.each_mask(), regions(found.boxes), strict=True)
        ]


def _outside(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Returns, for each of a box's four sides, whether it lies beyond that side of the limit."""
    return np.concatenate([boxes[..., :2] < limits[..., :2], boxes[..., 2:] > limits[..., 2:]], -1)


def _enclosing(points: np.ndarray, angle: float) -> np.ndarray:
    """Returns the smallest box that holds the points once it is rotated about its centre by this angle."""
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], np.float64)
    along = points @ axes.T
    centre, half = (along.min(0) + along.max(0)) / 2 @ axes, np.ptp(along, axis=0) / 2
    return np.hstack([centre - half, centre + half])
