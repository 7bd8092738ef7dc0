"""Runs a large frame as overlapping tiles of the engine's size, and merges their results."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest, Postprocess
from trtx.runtime.sizing import Sizing
from trtx.tasks.detect import Detections
from trtx.tasks.image.placement import Size
from trtx.tasks.results import Result

OVERLAP = 0.2
MAX_OVERLAP = 0.8
MAX_TILES = 10_000


class Tiling:
    """`overlap` is the least share of a tile's side that its neighbour shows too."""

    def __init__(self, manifest: Manifest, overlap: float = OVERLAP) -> None:
        self._task = tasks.named(manifest.task)
        if not (self._task.finds_objects or self._task.stitches):
            raise TrtxError(
                f"{manifest.model} does not find objects, so the results of tiles cannot be merged",
                "run it on whole images, or in Python on regions, with `predictor.crops`",
            )
        if not isinstance(overlap, float | np.floating) or not 0.05 <= overlap <= MAX_OVERLAP:
            raise TrtxError(
                f"tiles cannot overlap by {overlap!r}",
                f"give a share of their side, from 0.05 to {MAX_OVERLAP}",
            )
        self._size, self._overlap = Sizing(manifest).unscaled, overlap

    @classmethod
    def by_default(cls, manifest: Manifest) -> "Tiling | None":
        """Returns the tiling of a task that needs one for large frames, though none is asked for."""
        return cls(manifest) if tasks.named(manifest.task).stitches else None

    def tiles(self, frame: Size) -> np.ndarray:
        """Returns x1, y1, x2, y2 for the whole frame, and then for its tiles unless one would hold it all.

        A task that stitches its tiles is not given the whole frame beside them.
        """
        rows, columns = (self._spans(*sides) for sides in zip(frame, self._size, strict=True))
        if (count := len(rows) * len(columns)) > MAX_TILES:
            raise TrtxError(
                f"{frame[1]}x{frame[0]} pixels make {count:,} tiles, and the most is {MAX_TILES:,}",
                "overlap them less, or build the engine for a larger size",
            )
        tiles = [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in itertools.product(rows, columns) if count > 1]
        return np.array(tiles if tiles and self._task.stitches else [(0, 0, frame[1], frame[0]), *tiles])

    def merged(self, results: Sequence[object], tiles: np.ndarray, settings: Postprocess) -> Result:
        """Returns the frame's result, from that of each of its `tiles`."""
        if self._task.stitches:
            return self._task.stitched(results, tiles)
        from trtx.tasks.merging import merge  # only tiles need Shapely

        return merge(cast(Sequence[Detections], results), tiles, settings)

    def _spans(self, side: int, tile: int) -> list[tuple[int, int]]:
        """Spreads as few tiles as will do evenly along one side of the frame."""
        if side <= tile:
            return [(0, side)]
        steps = math.ceil((side - tile) / max(1, tile - math.ceil(tile * self._overlap)))
        starts = (step * (side - tile) // steps for step in range(steps + 1))
        return [(start, start + tile) for start in starts]
