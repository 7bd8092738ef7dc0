"""Chooses a font that has all of a label's letters."""

import io
import logging
import os
import shutil
import subprocess
import unicodedata
from functools import lru_cache
from pathlib import Path

from PIL import ImageFont

from trtx.errors import TrtxError
from trtx.formats import files

log = logging.getLogger(__name__)

_SHIPPED = Path(__file__).with_name("DejaVuSans.ttf")
_NO_CHARACTER = "\U0010ffff"  # every font draws this as it draws a letter that it lacks
_TRIAL_SIZE = 24


class Fonts:
    """Tries the user's font, then the one that trtx ships, then the system's."""

    def __init__(self, path: Path | None = None) -> None:
        self._fonts = [ImageFont.truetype(os.fsencode(_SHIPPED), _TRIAL_SIZE)]
        if path:
            self._fonts.insert(0, _read(path))
        self._chosen: dict[str, ImageFont.FreeTypeFont | None] = {}
        self._warned = False

    def for_label(self, label: str, index: int, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
        """Gives the text to draw and its font. The text is the class's index if no font has the label."""
        text = unicodedata.normalize("NFC", " ".join(label.split()))
        if text not in self._chosen:
            self._chosen[text] = self._choose(text)
        if font := self._chosen[text]:
            return text, _resized(font, size)
        if not self._warned:
            self._warned = True
            log.warning(
                "no font here has the letters of %s, so such labels are drawn as class numbers\n"
                "  give --font FILE, or install one, as with `apt install fontconfig fonts-noto`",
                text,
            )
        return self.for_label(str(index), index, size)

    def _choose(self, text: str) -> ImageFont.FreeTypeFont | None:
        # The score is drawn in the same font. Spaces and joiners have no shape to look for.
        letters = {letter for letter in f"{text}0123456789." if letter.isprintable()} - {" "}
        for font in self._fonts:
            if _has(font, letters):
                return font
        if (found := _system_font(letters)) and _has(found, letters):
            self._fonts.append(found)
            return found
        return None


def _read(path: Path) -> ImageFont.FreeTypeFont:
    with files.reading(path) as file:
        data = io.BytesIO(file.read())
    try:
        return ImageFont.truetype(data, _TRIAL_SIZE)
    except OSError as error:
        raise TrtxError("is not a scalable font", "give a .ttf, .otf or .ttc file", place=path) from error


@lru_cache(32)
def _resized(font: ImageFont.FreeTypeFont, size: int) -> ImageFont.FreeTypeFont:
    return font.font_variant(size=size)


def _has(font: ImageFont.FreeTypeFont, letters: set[str]) -> bool:
    # Text shaping would put a dotted circle before a lone accent, and so hide that the accent is missing.
    source = io.BytesIO(font.font_bytes) if hasattr(font, "font_bytes") else font.path
    plain = ImageFont.FreeTypeFont(source, _TRIAL_SIZE, font.index, layout_engine=ImageFont.Layout.BASIC)
    missing = bytes(plain.getmask(_NO_CHARACTER))
    return all(bytes(plain.getmask(letter)) != missing for letter in letters)


def _system_font(letters: set[str]) -> ImageFont.FreeTypeFont | None:
    """Asks fontconfig for its best match, which may still lack some of the letters."""
    if not shutil.which("fc-match"):
        return None
    pattern = "sans:charset=" + " ".join(f"{ord(letter):x}" for letter in sorted(letters))
    answer = subprocess.run(["fc-match", "-f", "%{index} %{file}", pattern], capture_output=True, check=False)
    index, _, path = answer.stdout.partition(b" ")
    try:
        return ImageFont.FreeTypeFont(path, _TRIAL_SIZE, int(index))
    except (OSError, ValueError):  # there is no font at all, or it has fixed sizes, as emoji do
        return None
