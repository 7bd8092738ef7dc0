"""The canvas on which a result draws itself."""

import colorsys
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from trtx.tasks.image.fonts import Fonts
from trtx.tasks.image.frames import to_bgr
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.results import Result

TINT = 110  # how much of a mask's colour shows, of 255


def colour(index: int) -> tuple[int, int, int]:
    """Returns a class's colour. Steps of the golden ratio keep neighbouring classes' hues apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 0.8))
    return red, green, blue


class Canvas(ABC):
    """A copy of a frame, with lines and captions in proportion to its size."""

    def __init__(self, size: tuple[int, ...], fonts: Fonts) -> None:
        self.height, self.width = size[:2]
        self.line_width = max(1, round((self.height + self.width) / 600))
        self.caption_height = 8 * self.line_width + 4
        self._fonts = fonts

    @abstractmethod
    def line(self, points: Sequence[Sequence[float]], index: int) -> None:
        """Joins the points, each an x and a y, in the colour of class `index`."""

    @abstractmethod
    def dot(self, x: float, y: float, index: int) -> None:
        """Marks a point with a disc that has a white rim."""

    @abstractmethod
    def tint(self, mask: np.ndarray, index: int) -> None:
        """Blends a colour in wherever a mask of the frame's size is true."""

    def caption(self, x: float, y: float, label: str, score: float, index: int, track: int = -1) -> None:
        """Writes a label and its score in the colour of class `index`, moved to lie inside the picture.

        A track's id comes first, unless it is negative.
        """
        name, font = self._fonts.for_label(label, index, max(11, 6 * self.line_width))
        words = [name, f" {score:.2f}"]
        self._write(x, max(0, y), words if track < 0 else [f"#{track} ", *words], font, index)

    @abstractmethod
    def _write(self, x: float, y: float, words: list[str], font: FreeTypeFont, index: int) -> None: ...


class RgbCanvas(Canvas):
    """Draws on a PIL image."""

    def __init__(self, frame: np.ndarray | YuvFrame, fonts: Fonts) -> None:
        super().__init__(frame.shape, fonts)
        self.picture = Image.fromarray(np.ascontiguousarray(to_bgr(frame)[..., ::-1]))
        self._pen = ImageDraw.Draw(self.picture)

    def line(self, points: Sequence[Sequence[float]], index: int) -> None:
        self._pen.line([(x, y) for x, y in points], colour(index), self.line_width, "curve")

    def dot(self, x: float, y: float, index: int) -> None:
        radius = 2 * self.line_width
        self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour(index), "white")

    def tint(self, mask: np.ndarray, index: int) -> None:
        self.picture.paste(colour(index), mask=Image.fromarray(mask.astype(np.uint8) * TINT))

    def _write(self, x: float, y: float, words: list[str], font: FreeTypeFont, index: int) -> None:
        line, height = self.line_width, self.caption_height
        width = self._pen.textlength(text := "".join(words), font) + 2 * line
        x = max(0, min(x, self.width - width))
        self._pen.rectangle((x, y, x + width, y + height), colour(index))
        self._pen.text((x + line, y + height / 2), text, "white", font, anchor="lm")


def annotate(frame: np.ndarray | YuvFrame, result: Result, fonts: Fonts | None = None) -> Image.Image:
    """Draws on a copy of the frame. Pass the same `fonts` for every frame of a run, so that it warns once."""
    canvas = RgbCanvas(result._backdrop(frame), fonts or Fonts())
    result._draw(canvas)
    return canvas.picture
