"""Draws tensors as PNG pictures."""

import math

import cv2
import numpy as np

from trtx.formats.manifest import Preprocess
from trtx.tasks.image.preprocess import statistics

CHANNELS = 16
_SMALLEST = 32  # pixels; a smaller map is enlarged to this
_COLOURS = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(256, 3)
_NOT_FINITE = (0, 0, 255)  # red, which the colour map does not use


def input_picture(tensor: np.ndarray, preprocess: Preprocess) -> bytes:
    """Draws the first image of a batch, with its normalisation undone."""
    mean, deviation = statistics(preprocess, tensor.shape[1])
    pixels = np.clip(np.rint((tensor[0] * deviation + mean) * preprocess.divide), 0, 255).astype(np.uint8)
    return _png((pixels[::-1] if preprocess.order == "rgb" else pixels).transpose(1, 2, 0))


def feature_maps(tensor: np.ndarray, side: int) -> bytes:
    """Draws a grid of the first image's channels, each at most `side` pixels and in its own range.

    Of more than 16, those with a NaN or an infinity are shown, then those that vary the most.
    """
    maps = tensor[0]
    side = min(side, max(_SMALLEST, *maps.shape[1:]))
    with np.errstate(all="ignore"):
        variation = np.nan_to_num(maps.std(axis=(1, 2)), nan=np.inf)
    chosen = np.sort(np.argsort(-variation, kind="stable")[:CHANNELS])
    height, width = (max(1, round(size * side / max(maps.shape[1:]))) for size in maps.shape[1:])
    columns = math.ceil(math.sqrt(len(chosen)))
    sheet = np.full(
        (-(-len(chosen) // columns) * (height + 1) - 1, columns * (width + 1) - 1, 3), 255, np.uint8
    )
    for index, channel in enumerate(chosen):
        top, left = index // columns * (height + 1), index % columns * (width + 1)
        sheet[top : top + height, left : left + width] = _tile(maps[channel], width, height)
    return _png(sheet)


def _tile(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    def resized(x: np.ndarray) -> np.ndarray:
        method = cv2.INTER_AREA if width < plane.shape[1] else cv2.INTER_NEAREST
        return cv2.resize(x.astype(np.float32), (width, height), interpolation=method)

    finite = np.isfinite(plane)
    values = resized(np.where(finite, plane, 0)).astype(np.float64)
    levels = 255 * (values - values.min()) / (np.ptp(values) or 1)
    tile = _COLOURS.take(levels.astype(np.uint8), 0)
    if not finite.all():
        tile[resized(~finite) > 0] = _NOT_FINITE
    return tile


def _png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", np.ascontiguousarray(pixels))[1].tobytes()
