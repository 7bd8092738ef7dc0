import io

import numpy as np
import pytest
from PIL import Image

from tests import models
from trtx import TrtxError
from trtx.tasks.image.frames import as_frame, decode_image

BGR = models.frame(20, 30)
PICTURE = Image.fromarray(BGR[..., ::-1])
GREY = BGR[..., 0]


def encoded(picture, kind):
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".tiff", ".ppm", ".webp"])
def test_files_give_bgr(tmp_path, suffix):
    path = tmp_path / f"caf\u00e9 1{suffix}"
    PICTURE.save(path, lossless=True)
    np.testing.assert_array_equal(as_frame(str(path)), BGR)


@pytest.mark.parametrize(
    "picture",
    [
        *(PICTURE.convert(mode) for mode in ("RGBA", "L", "P", "1")),
        Image.fromarray(GREY.astype(np.uint16) * 257),
    ],
    ids=lambda picture: picture.mode,
)
def test_a_pil_image_equals_its_file(picture):
    np.testing.assert_array_equal(as_frame(picture), decode_image(encoded(picture, "PNG")))


def test_a_phone_s_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as opened:
        assert as_frame(tmp_path / "a.jpg").shape == as_frame(opened).shape == (30, 20, 3)


def test_grey_and_alpha_arrays():
    for grey in (GREY, GREY[..., None]):
        np.testing.assert_array_equal(as_frame(grey), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(as_frame(np.dstack([BGR, GREY])), BGR)


@pytest.mark.parametrize("image", [None, BGR / 255, BGR[None], BGR.transpose(2, 0, 1), BGR[:0], [BGR]])
def test_what_is_no_image(image):
    with pytest.raises(TrtxError, match="is not an image"):
        as_frame(image)


BAD = {
    "empty": (b"", "is not an image"),
    "page": (b"<html>", "is not an image"),
    "short png": (encoded(PICTURE, "PNG")[:-40], "cut short"),
    "short jpeg": (encoded(Image.fromarray(models.frame(99, 99)), "JPEG")[:-900], "cut short"),
    "huge": (b"P6 20000 20000 255 ", "more than 160,000,000 pixels"),
    "long": (b"P5 2000000 1 255 " + bytes(2_000_000), "scale it down"),
    "heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*heif-convert"),
    "jpeg xl": (b"\xff\x0a" + bytes(20), "JPEG XL.*djxl"),
    "jpeg header": (encoded(PICTURE, "JPEG")[:100], "JPEG that is damaged"),
    "short tiff": (encoded(PICTURE, "TIFF")[:-40], "cut short"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files(name):
    data, message = BAD[name]
    with pytest.raises(TrtxError, match=f"(?s)^here: .*{message}"):
        decode_image(data, "here")
