"""Merging, on what a perfect detector would see of known objects in each tile."""

from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from trtx.formats.manifest import Postprocess
from trtx.tasks.detect import Detections
from trtx.tasks.image.placement import unmoved
from trtx.tasks.masks import decode
from trtx.tasks.merging import merge
from trtx.tasks.obb import RotatedBoxes
from trtx.tasks.pose import Poses
from trtx.tasks.segment import Instances

INFO = SimpleNamespace(labels=None, point_size=0)
TILES = np.array([[0, 0, 260, 180], *([x, y, x + 100, y + 100] for y in (0, 80) for x in (0, 80, 160))])
SETTINGS = Postprocess()


def seen(objects, tile):
    """Returns the objects that the tile shows, cut to it and in its pixels."""
    rows = np.array(objects, np.float32).reshape(-1, 6)
    rows[:, :4] = np.clip(rows[:, :4], np.tile(tile[:2], 2), np.tile(tile[2:], 2)) - np.tile(tile[:2], 2)
    return rows[(rows[:, 2:4] > rows[:, :2]).all(1)]


def merged(objects, whole=(), settings=SETTINGS):
    found = [Detections(seen(objects if index else whole, tile), INFO) for index, tile in enumerate(TILES)]
    return merge(found, TILES, settings)


def only(rows_by_tile, settings=SETTINGS):
    """Merges what the tiles of these numbers found, which is given in the frame's pixels."""
    found = [Detections(seen(rows_by_tile.get(index, []), tile), INFO) for index, tile in enumerate(TILES)]
    return merge(found, TILES, settings)


@pytest.mark.parametrize("size", [(6, 9), (20, 20), (45, 30), (120, 15), (200, 150)])
@pytest.mark.parametrize("in_whole", [False, True])
def test_an_object_is_found_once_and_whole_wherever_it_is(size, in_whole):
    for x in range(0, 261 - size[0], 13):
        for y in range(0, 181 - size[1], 19):
            row = [x, y, x + size[0], y + size[1], 0.5, 3]
            assert merged([row], [row] * in_whole)._rows.tolist() == [row]


@pytest.mark.parametrize("iou", [0.45, 1])
def test_neighbours_on_a_seam_stay_apart(iou):
    rows = [
        [60, 10, 130, 40, 0.875, 0],
        [65, 28, 125, 60, 0.75, 0],  # overlaps the first
        [60, 10, 130, 40, 0.625, 1],  # another class in the same place
        [30, 120, 88, 150, 0.5, 0],
        [88, 120, 150, 150, 0.375, 0],  # touches the one before, inside the overlap
    ]
    assert merged(rows, settings=Postprocess(iou=iou))._rows.tolist() == rows


def test_a_cut_object_in_front_of_a_large_one_is_kept():
    rows = [[10, 10, 250, 170, 0.75, 0], [60, 30, 130, 60, 0.5, 0]]
    assert merged(rows, rows[:1])._rows.tolist() == rows


@pytest.mark.parametrize(
    "fragment",
    [[70, 30, 100, 40, 0.25, 0], [60, 10, 100, 70, 0.25, 1], [88, 72, 100, 78, 0.25, 0]],
    ids=["an arm", "taken for another class", "denied by the next tile"],
)
def test_a_stray_fragment_is_dropped(fragment):
    row = [60, 10, 150, 70, 0.5, 0]
    assert only({0: [row], 1: [fragment]})._rows.tolist() == [row]


def test_a_fragment_that_is_an_objects_only_trace_is_kept():
    row = [40, 10, 100, 70, 0.5, 0]
    assert only({1: [row]})._rows.tolist() == [row]


def test_agnostic_joins_fragments_of_different_classes():
    halves = {1: [[40, 10, 150, 70, 0.5, 0]], 2: [[40, 10, 150, 70, 0.25, 1]]}
    assert only(halves, Postprocess(agnostic=True)).boxes.tolist() == [[40, 10, 150, 70]]


def test_max_objects_does_not_limit_the_total():
    rows = [[x, 5, x + 9, 14, 0.5, 0] for x in (10, 120, 220)]
    assert len(merged(rows, settings=Postprocess(max_objects=1))) == 3


def test_nothing_and_boxes_with_no_area():
    assert len(merged([])) == 0
    found = [Detections(np.float32([[0, 0, 0, 0, 0.5, 0]]), INFO)] * len(TILES)
    assert merge(found, TILES, SETTINGS).boxes.tolist() == [[0, 0, 0, 0]] * 2


def test_masks_are_joined():
    y, x = np.mgrid[:180, :260]
    discs = [np.hypot(x - 95, y - 85) < 50, np.hypot(x - 200, y - 30) < 9]
    objects = [[45.5, 35.5, 145, 135, 0.75, 0], [191.5, 21.5, 209, 39, 0.5, 1]]
    found = []
    for index, (x1, y1, x2, y2) in enumerate(TILES):
        rows = seen(objects if index else [], TILES[index])
        rows = np.hstack([rows, np.eye(2, dtype=np.float32)[rows[:, 5].astype(int)]])
        prototypes = np.float32(discs)[:, y1:y2, x1:x2] - 0.5
        found.append(Instances(rows, INFO, decode(rows, prototypes, unmoved((y2 - y1, x2 - x1)))))
    result = merge(found, TILES, SETTINGS)
    assert result.boxes.tolist() == [row[:4] for row in objects]
    np.testing.assert_array_equal(result.masks, discs)


@pytest.mark.parametrize("point_size", [2, 3])
def test_each_keypoint_comes_from_a_tile_that_shows_it(point_size):
    points = np.float32([[50, 20, 0.5], [90, 90, 0.5], [140, 150, 0.5], [130, 30, 0.5]])[:, :point_size]
    found = []
    for index, tile in enumerate(TILES):
        rows, shown = seen([[40, 10, 150, 160, 0.5, 0]] if index else [], tile), points.copy()
        shown[:, :2] = np.clip(points[:, :2], tile[:2], tile[2:]) - tile[:2]
        rows = np.hstack([rows, np.tile(shown.ravel(), (len(rows), 1))])
        found.append(Poses(rows, SimpleNamespace(labels=None, point_size=point_size)))
    assert merge(found, TILES, SETTINGS).keypoints[..., :point_size].tolist() == [points.tolist()]


@pytest.mark.parametrize("angle", [0.3, -0.6, 1.2])
def test_oriented_boxes_are_joined_along_their_own_axes(angle):
    """The bounds of two long boxes side by side are nearly the same, though the boxes do not meet."""
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    centres = [np.array([120, 90]) + 12 * step * across for step in (0, 1)]

    def row(centre, length, score):
        return [*(centre - [length / 2, 4]), *(centre + np.array([length / 2, 4])), score, 0, angle]

    found = [RotatedBoxes(np.zeros((0, 7), np.float32), INFO)]
    for tile in TILES[1:]:
        axes = [shapely.LineString([x - 75 * along, x + 75 * along]) & shapely.box(*tile) for x in centres]
        rows = [
            row(axis.centroid.coords[0] - tile[:2], axis.length, score)
            for axis, score in zip(axes, (0.75, 0.5), strict=True)
            if axis.length
        ]
        found.append(RotatedBoxes(np.float32(rows).reshape(-1, 7), INFO))
    expected = [row(centres[0], 150, 0.75), row(centres[1], 150, 0.5)]
    np.testing.assert_allclose(merge(found, TILES, SETTINGS)._rows, expected, atol=1e-3)
