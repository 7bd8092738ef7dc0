import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from trtx import TrtxError
from trtx.tasks.classify import Classes
from trtx.tasks.drawing import annotate
from trtx.tasks.image.fonts import Fonts

WHOLE_DEJAVU = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")
GEORGIAN = "კატა"  # which the whole font has, and the shipped subset lacks
needs_dejavu = pytest.mark.skipif(not WHOLE_DEJAVU.exists(), reason="needs fonts-dejavu-core")


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.setenv("PATH", "")


def drawn(label, fonts):
    result = Classes(np.array([7]), np.ones(1), [label] * 8)
    return annotate(np.zeros((20, 200, 3), np.uint8), result, fonts).tobytes()


def test_latin_greek_and_cyrillic_need_no_other_font(no_system_fonts, caplog):
    labels = ["Fußgänger", "Человек", "άνθρωπος", "người", "łódź", "é", "ü", "ж", "я", "7"]
    fonts = Fonts()
    assert len({drawn(label, fonts) for label in labels}) == len(labels)
    assert drawn(unicodedata.normalize("NFD", "Fußgänger"), fonts) == drawn("Fußgänger", fonts)
    assert not caplog.records


def test_labels_that_no_font_has_become_numbers_with_one_warning(no_system_fonts, caplog):
    fonts = Fonts()
    assert drawn("行人", fonts) == drawn("a 猫", fonts) == drawn("7", fonts)
    (warning,) = caplog.messages
    assert "行人" in warning and "--font" in warning


@needs_dejavu
def test_the_user_s_font_comes_first(no_system_fonts):
    fonts = Fonts(WHOLE_DEJAVU)
    assert fonts.for_label(GEORGIAN, 7, 12)[0] == GEORGIAN
    assert fonts.for_label("cat", 7, 12)[1] is fonts.for_label(GEORGIAN, 7, 12)[1]


@needs_dejavu
@pytest.mark.skipif(not shutil.which("fc-match"), reason="needs fontconfig")
def test_a_system_font_has_the_rest():
    assert Fonts().for_label(GEORGIAN, 7, 12)[0] == GEORGIAN


@pytest.mark.parametrize("name", ["absent.ttf", "text.ttf"])
def test_what_is_no_font_is_refused_at_once(tmp_path, name):
    (tmp_path / "text.ttf").write_text("<html>")
    with pytest.raises(TrtxError, match=name):
        Fonts(tmp_path / name)
