"""Restoration, such as super-resolution and denoising: an image in, and a better one out."""

from __future__ import annotations

import base64
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest, Postprocess, Preprocess
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metric, MisfitError, Task
from trtx.tasks.image.placement import Placement, check_fits
from trtx.tasks.image.preprocess import statistics
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.maps import MapStage
from trtx.tasks.pairs import Pair
from trtx.tasks.results import Result, png

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver

_NEEDED = "a first output with the input's 1 or 3 channels, and a whole multiple of its height and width"


@dataclass(frozen=True, eq=False)
class Restored(Result):
    """`image` is [height, width, 3] in uint8 and BGR order."""

    image: np.ndarray
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _picture_format = "PNG"

    def _json(self) -> dict[str, Any]:
        encoded = base64.b64encode(png(Image.fromarray(self.image[..., ::-1]))).decode()
        return {"image": {"size": list(self.image.shape[:2]), "png": encoded}}

    def _lines(self) -> list[str]:
        return [f"an image {self.image.shape[1]} wide and {self.image.shape[0]} high"]

    def _backdrop(self, frame: np.ndarray | YuvFrame) -> np.ndarray:
        return self.image


def _colours(preprocess: Preprocess, channels: int) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Returns for blue, green and red the output's plane, and the gain and offset that undo `preprocess`."""
    planes = [0, 0, 0] if channels == 1 else [2, 1, 0] if preprocess.order == "rgb" else [0, 1, 2]
    mean, deviation = (x[planes] * np.float32(preprocess.divide) for x in statistics(preprocess, channels))
    return planes, deviation, mean


def _scale(output: Sequence[int], network: Sequence[int]) -> int | None:
    """Returns how many times the input's height and width the output's are, if that is one whole number."""
    scale = output[-1] // network[-1]
    return scale if tuple(output[-2:]) == (network[-2] * scale, network[-1] * scale) else None


def _known_scale(output: Sequence[int], network: Sequence[int]) -> int:
    if scale := _scale(output, network):
        return scale
    raise TrtxError(
        f"the output of {list(output[-2:])} is no whole multiple of the input's {list(network)}",
        "build the engine for one size that the network keeps whole",
    )


def _blended(parts: Sequence[np.ndarray], starts: Sequence[int], axis: int) -> np.ndarray:
    """Joins overlapping pictures along an axis.

    Each fades into the next across the middle half of what they share, since a tile is worst at its edge.
    """
    parts = [part.swapaxes(0, axis) for part in parts]
    shape = [starts[-1] + len(parts[-1]), *parts[0].shape[1:]]
    shape[0], shape[axis] = shape[axis], shape[0]
    joined = np.empty(shape, np.uint8)
    whole, end = joined.swapaxes(0, axis), 0
    for part, start in zip(parts, starts, strict=True):
        shared = end - start
        first, last = shared // 4, shared - shared // 4
        weights = ((np.arange(last - first, dtype=np.float32) + 0.5) / (last - first or 1))[:, None, None]
        faded = whole[start + first : start + last]
        faded[...] = np.rint(faded * (1 - weights) + part[first:last] * weights)
        end = start + len(part)
        whole[start + last : end] = part[last:]
    return joined


class Restore(Task):
    outputs = 1
    resizes = ("pad",)
    stitches = True
    default_size = 256

    def check(self, head: Head) -> None:
        shape = head.shapes[0]
        if len(shape) != 4 or len(head.input) != 4 or shape[1] != head.input[1] or shape[1] not in (1, 3):
            raise MisfitError(_NEEDED)
        sides = [side for side in (*shape[2:], *head.input[2:]) if isinstance(side, int) and side > 0]
        if len(sides) == 4 and not _scale(sides[:2], sides[2:]):
            raise MisfitError(_NEEDED)

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Restored:
        check_fits(placement.frame, placement.network)
        (output,), (height, width) = outputs, placement.frame
        scale = _known_scale(output.shape, placement.network)
        planes, gain, offset = _colours(manifest.preprocess, len(output))
        levels = output[planes, : height * scale, : width * scale].astype(np.float32) * gain + offset
        levels = np.rint(np.fmin(np.fmax(levels, 0), 255))  # which makes NaN black
        return Restored(levels.transpose(1, 2, 0).astype(np.uint8, order="C"))

    def stitched(self, results: Sequence[Any], tiles: np.ndarray) -> Restored:
        if len(results) == 1:
            return results[0]
        scale = len(results[0].image) // (tiles[0, 3] - tiles[0, 1])
        tops, strips = [], []
        placed = zip((tiles * scale).tolist(), results, strict=True)
        for top, row in itertools.groupby(placed, lambda each: each[0][1]):
            lefts, images = zip(*((tile[0], result.image) for tile, result in row), strict=True)
            tops.append(top)
            strips.append(_blended(images, lefts, 1))
        return Restored(_blended(strips, tops, 0))

    def result_pairs(
        self, result: Restored, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        right = self.postprocess(expected, manifest, placement, manifest.postprocess)
        yield Pair("image", result.image.astype(np.float32), right.image.astype(np.float32), 255.0, "levels")

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        def result(pixels: np.ndarray) -> Restored:
            return Restored(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR))

        (output,) = outputs
        planes, gain, offset = _colours(manifest.preprocess, output.shape[1])
        settings = struct.pack("<3i6f4x", *planes, *gain.flat, *offset.flat)
        scale = _known_scale(output.shape, network)
        return MapStage(driver, "restore", output, network, result, np.dtype((np.uint8, 4)), settings, scale)

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None, **options: Any) -> Metric:
        from trtx.tasks.metrics.psnr import Psnr

        return Psnr(images, annotations)
