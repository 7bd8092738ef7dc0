"""Draws results straight on a video's planes, which an encoder then takes as they are."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from trtx.tasks.drawing import TINT, Canvas, colour
from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.orientation import made_upright
from trtx.tasks.image.yuv import YuvFrame, from_bgr

_HALVINGS = (0, 1, 1)  # of each plane's sides
_FAR = 1 << 20  # pixels; OpenCV's coordinates must fit its fixed point


class YuvCanvas(Canvas):
    """An upright copy of a frame in planar 4:2:0, with this matrix and range. Odd sides grow by one."""

    def __init__(self, frame: np.ndarray | YuvFrame, fonts: Fonts, matrix: str, full_range: bool) -> None:
        super().__init__(frame.shape, fonts)
        self._look = (matrix, full_range)
        rows, columns = -(-self.height // 2), -(-self.width // 2)
        self.pixels = np.empty((3 * rows, 2 * columns), np.uint8)  # Y, U and V, one after another
        self._planes = [self.pixels[: 2 * rows], *self.pixels[2 * rows :].reshape(2, rows, columns)]
        luma, *chroma = _upright_planes(frame, matrix, full_range)
        cv2.copyMakeBorder(luma, 0, self.height % 2, 0, self.width % 2, cv2.BORDER_REPLICATE, self._planes[0])
        for source, target in zip(chroma, self._planes[1:], strict=True):
            cv2.resize(source, (columns, rows), target, interpolation=cv2.INTER_AREA)

    def line(self, points: Sequence[Sequence[float]], index: int) -> None:
        path = np.array([[_whole(x), _whole(y)] for x, y in points], np.int32)
        for plane, halving, shades in zip(self._planes, _HALVINGS, _shades(index, *self._look), strict=True):
            # OpenCV draws a line wider than it is asked to, by a pixel or two.
            width = max(1, (self.line_width >> halving) - 1 + halving)
            cv2.polylines(plane, [path >> halving], False, int(shades[0]), width)

    def dot(self, x: float, y: float, index: int) -> None:
        for plane, halving, shades in zip(self._planes, _HALVINGS, _shades(index, *self._look), strict=True):
            centre, radius = (_whole(x) >> halving, _whole(y) >> halving), 2 * self.line_width >> halving
            cv2.circle(plane, centre, radius, int(shades[0]), cv2.FILLED)
            if not halving:
                cv2.circle(plane, centre, radius, int(shades[-1]))

    def tint(self, mask: np.ndarray, index: int) -> None:
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        if not width:
            return
        covered = mask.view(np.uint8)[top & -2 : top + height, left & -2 : left + width]
        for plane, halving, shades in zip(self._planes, _HALVINGS, _shades(index, *self._look), strict=True):
            where = covered[:: 1 + halving, :: 1 + halving]
            part = plane[(top & -2) >> halving :, (left & -2) >> halving :][: len(where), : where.shape[1]]
            tinted = cv2.convertScaleAbs(part, alpha=1 - TINT / 255, beta=int(shades[0]) * TINT / 255)
            cv2.copyTo(tinted, where, part)

    def _write(self, x: float, y: float, words: list[str], font: FreeTypeFont, index: int) -> None:
        margin = np.zeros((self.caption_height, self.line_width), np.uint8)
        ink = np.hstack([margin, *(_ink(word, font, self.caption_height) for word in words), margin])
        left, top = max(0, min(_whole(x), self.width - ink.shape[1])) & -2, _whole(y) & -2
        for plane, halving, shades in zip(self._planes, _HALVINGS, _shades(index, *self._look), strict=True):
            shown = ink[:: 1 + halving, :: 1 + halving]
            part = plane[top >> halving :, left >> halving :][: len(shown), : shown.shape[1]]
            part[...] = shades.take(shown[: len(part), : part.shape[1]])


def _whole(coordinate: float) -> int:
    return round(max(-_FAR, min(_FAR, coordinate)))


def _upright_planes(frame: np.ndarray | YuvFrame, matrix: str, full_range: bool) -> Sequence[np.ndarray]:
    if not isinstance(frame, YuvFrame) or (frame.matrix, frame.full_range) != (matrix, full_range):
        return cv2.split(from_bgr(to_bgr(frame), matrix, full_range))
    planes = [np.asarray(plane) for plane in frame.planes]
    if len(planes) == 2:
        planes[1:] = cv2.split(planes[1])
    return [made_upright(plane, frame.orientation) for plane in planes]


@cache
def _shades(index: int, matrix: str, full_range: bool) -> np.ndarray:
    """Returns [Y, U and V, 256]: the steps from a class's colour to white."""
    bgr = np.linspace(colour(index)[::-1], (255, 255, 255), 256).round().astype(np.uint8)
    return np.ascontiguousarray(from_bgr(bgr[None], matrix, full_range)[0].T)


@lru_cache(2048)
def _ink(text: str, font: FreeTypeFont, height: int) -> np.ndarray:
    """Returns how much of each pixel the text covers. Setting text is slow, and a video repeats its words."""
    picture = Image.new("L", (math.ceil(font.getlength(text)), height))
    ImageDraw.Draw(picture).text((0, height / 2), text, 255, font, anchor="lm")
    return np.asarray(picture)
