"""The canvas on which a result draws itself."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.results import Result


def colour(index: int) -> tuple[int, int, int]:
    """Returns a class's colour. Steps of the golden ratio keep neighbouring classes' hues apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 0.8))
    return red, green, blue


class Canvas:
    """A copy of a frame, with lines and captions in proportion to its size."""

    def __init__(self, frame: np.ndarray | YuvFrame, fonts: Fonts) -> None:
        self.picture = Image.fromarray(np.ascontiguousarray(to_bgr(frame)[..., ::-1]))
        self.pen = ImageDraw.Draw(self.picture)
        self.line_width = max(1, round(sum(self.picture.size) / 600))
        self.caption_height = 8 * self.line_width + 4
        self._fonts = fonts

    def caption(self, x: float, y: float, label: str, score: float, index: int, track: int = -1) -> None:
        """Writes a label and its score in the colour of class `index`, moved to lie inside the picture.

        A track's id comes first, unless it is negative.
        """
        line, height = self.line_width, self.caption_height
        name, font = self._fonts.for_label(label, index, max(11, 6 * line))
        text = f"{name} {score:.2f}" if track < 0 else f"#{track} {name} {score:.2f}"
        width = self.pen.textlength(text, font) + 2 * line
        x, y = max(0, min(x, self.picture.width - width)), max(0, y)
        self.pen.rectangle((x, y, x + width, y + height), colour(index))
        self.pen.text((x + line, y + height / 2), text, "white", font, anchor="lm")


def annotate(frame: np.ndarray | YuvFrame, result: Result, fonts: Fonts | None = None) -> Image.Image:
    """Draws on a copy of the frame. Pass the same `fonts` for every frame of a run, so that it warns once."""
    canvas = Canvas(frame, fonts or Fonts())
    result._draw(canvas)
    return canvas.picture
