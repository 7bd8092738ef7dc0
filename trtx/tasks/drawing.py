"""Draws a result on its frame."""

import colorsys
import itertools

import numpy as np
from PIL import Image, ImageDraw

from trtx.tasks.image.fonts import Fonts
from trtx.tasks.results import Classes, Detections, Result

# Paths through COCO's 17 keypoints: the face, the arms, the trunk and the legs.
_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 12, 6), (11, 13, 15), (12, 14, 16))


def colour(index: int) -> tuple[int, int, int]:
    """Steps of the golden ratio keep neighbouring classes' hues apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 0.8))
    return red, green, blue


def annotate(frame: np.ndarray, result: Result, fonts: Fonts | None = None) -> Image.Image:
    """Draws on a copy of the frame. Pass the same `fonts` for every frame of a run, so that it warns once."""
    fonts = fonts or Fonts()
    picture = Image.fromarray(np.ascontiguousarray(frame[..., ::-1]))
    pen = ImageDraw.Draw(picture)
    line = max(1, round(sum(picture.size) / 600))
    height = 8 * line + 4

    def caption(x: float, y: float, label: str, score: float, index: int) -> None:
        name, font = fonts.for_label(label, index, max(11, 6 * line))
        width = pen.textlength(text := f"{name} {score:.2f}", font) + 2 * line
        x, y = max(0, min(x, picture.width - width)), max(0, y)
        pen.rectangle((x, y, x + width, y + height), colour(index))
        pen.text((x + line, y + height / 2), text, "white", font, anchor="lm")

    if isinstance(result, Classes):
        for row, (index, score, label) in enumerate(
            zip(result.classes, result.scores, result.labels, strict=True)
        ):
            caption(0, row * height, label, score, index)
    if isinstance(result, Detections):
        for mask, index in zip(result.each_mask(), result.classes, strict=False):
            picture.paste(colour(index), mask=Image.fromarray(mask.astype(np.uint8) * 110))
        found = list(zip(result.corners.tolist(), result.classes, result.scores, result.labels, strict=True))
        for corners, index, score, label in reversed(found):  # the best is drawn last, on top
            pen.line([*map(tuple, corners + corners[:2])], colour(index), line, "curve")
            x, y = min(corners, key=lambda corner: corner[::-1])
            caption(x, y - height, label, score, index)
        for points in () if result.keypoints is None else result.keypoints.tolist():
            _draw_pose(pen, points, line)
    return picture


def _draw_pose(pen: ImageDraw.ImageDraw, points: list[list[float]], line: int) -> None:
    seen = {index: (x, y) for index, (x, y, score) in enumerate(points) if score > 0.5}
    for path in _LIMBS if len(points) == 17 else ():
        for a, b in itertools.pairwise(path):
            if a in seen and b in seen:
                pen.line([seen[a], seen[b]], colour(path[0]), line)
    for index, (x, y) in seen.items():
        pen.ellipse((x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), colour(index), "white")
