import io
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, features

from trtx import TrtxError
from trtx.tasks.image.frames import as_frame, decode_image

BGR = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (160, 120))
PICTURE = Image.fromarray(BGR[..., ::-1])
GREY = np.dstack([BGR[..., 0]] * 3)


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def by_opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def assert_near(frame, expected, mean_error=0.6):
    assert frame.dtype == np.uint8 and frame.shape == expected.shape
    assert np.abs(frame.astype(int) - expected).mean() < mean_error


JPEG = encoded(PICTURE, "JPEG", quality=98)
SOUND_JPEGS = {
    **{f"orientation {n}": encoded(PICTURE, "JPEG", exif=oriented(n)) for n in range(10)},
    **{f"subsampling {n}": encoded(PICTURE.crop((0, 0, 33, 21)), "JPEG", subsampling=n) for n in range(3)},
    **{mode: encoded(PICTURE.convert(mode), "JPEG") for mode in ("L", "CMYK")},
    "progressive": encoded(PICTURE, "JPEG", progressive=True),
    "two views": encoded(PICTURE, "MPO", save_all=True, append_images=[PICTURE]),
    "flat, so all zeros": encoded(Image.new("RGB", (1000, 1000)), "JPEG", optimize=True),
    "broken exif": encoded(PICTURE, "JPEG", exif=b"Exif\0\0nonsense"),
    "webcam's padding": JPEG[:-2] + bytes(2000) + JPEG[-2:],
    "trailer": JPEG + bytes(2000) + b"video",
}


@pytest.mark.parametrize("name", SOUND_JPEGS)
def test_a_sound_jpeg_gives_opencv_s_pixels(name):
    np.testing.assert_array_equal(decode_image(SOUND_JPEGS[name]), by_opencv(SOUND_JPEGS[name]))


@pytest.mark.parametrize("quality", [75, 98])
@pytest.mark.parametrize("fill", [bytes(1024), bytes(9000), b""], ids=["zeros", "more zeros", "gap"])
def test_a_jpeg_with_a_hole_is_damaged(quality, fill):
    data = encoded(PICTURE, "JPEG", quality=quality)
    with pytest.raises(TrtxError, match="damaged"):
        decode_image(data[:1000] + fill + data[2024:])


@pytest.mark.parametrize("kind", ["AVIF", "WEBP", "TIFF", "PNG"])
def test_every_format_is_turned_upright(kind):
    if kind == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    data = encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), kind, exif=oriented(6))
    assert_near(decode_image(data), BGR, 8)


@pytest.mark.parametrize("white", [100, 1023, 4095, 65535])
def test_a_pnm_is_scaled_by_its_stated_white(white):
    for magic, pixels, expected in ((b"P5", BGR[..., 0], GREY), (b"P6", BGR[..., ::-1], BGR)):
        samples = np.rint(pixels / 255 * white).astype(">u2" if white > 255 else "u1")
        data = b"%b 160 120 %d\n%b" % (magic, white, samples.tobytes())
        assert_near(decode_image(data), expected, 1)
        assert_near(as_frame(Image.open(io.BytesIO(data))), expected, 1)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sixteen_bit_samples_are_scaled_by_the_bits_in_use(bits):
    deep = BGR.astype(np.uint16) << (bits - 8)
    for suffix in (".png", ".tif"):
        for pixels, expected in ((deep, BGR), (deep[..., 0], GREY)):
            np.testing.assert_array_equal(decode_image(cv2.imencode(suffix, pixels)[1].tobytes()), expected)
    for dtype in ("<u2", ">u2", "<i4", "<f4"):
        np.testing.assert_array_equal(as_frame(Image.fromarray(deep[..., 0].astype(dtype))), GREY)


@pytest.mark.parametrize("white", [1, 255])
def test_floats(white):
    picture = Image.fromarray(BGR[..., 0] * np.float32(white / 255))
    np.testing.assert_array_equal(decode_image(encoded(picture, "TIFF")), GREY)


@pytest.mark.parametrize("values", [(-1000, 3000), (0.5, 9.5), (0, 1e6), (0, np.nan), (0, np.inf)])
def test_measurements_are_not_guessed_at(values):
    with pytest.raises(TrtxError, match="black and white are unknown"):
        as_frame(Image.fromarray(np.float32([values])))


@pytest.mark.parametrize("mode", ["RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"])
def test_colour_modes(mode):
    assert_near(as_frame(PICTURE.convert("RGBA" if mode == "RGBa" else "RGB").convert(mode)), BGR, 3)


@pytest.mark.parametrize("mode", ["LA", "La"])
def test_grey_modes(mode):
    np.testing.assert_array_equal(as_frame(Image.fromarray(BGR[..., 0]).convert("LA").convert(mode)), GREY)


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP"])
def test_alpha_is_dropped(kind):
    faint = PICTURE.convert("RGBA")
    faint.putalpha(16)
    np.testing.assert_array_equal(decode_image(encoded(faint, kind, lossless=True)), BGR)


@pytest.mark.parametrize("compression", ["tiff_lzw", "zstd", "lzma"])
def test_compressed_tiffs(compression):
    try:
        data = encoded(PICTURE, "TIFF", compression=compression)
    except OSError:
        pytest.skip(f"this Pillow has no {compression}")
    np.testing.assert_array_equal(decode_image(data), BGR)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_later_pages_are_not_passed_over(kind):
    with pytest.raises(TrtxError, match="several pages" if kind == "TIFF" else "an animation"):
        decode_image(encoded(PICTURE, kind, save_all=True, append_images=[ImageOps.invert(PICTURE)]))


def test_a_tiff_s_smaller_copy_is_no_page():
    data = encoded(PICTURE, "TIFF", save_all=True, append_images=[PICTURE.reduce(2)], tiffinfo={254: 1})
    np.testing.assert_array_equal(decode_image(data), BGR)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_pillow_does_not_warn_within_our_limit(monkeypatch, kind):
    data = encoded(PICTURE, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 160 * 120 - 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert decode_image(data).shape == BGR.shape


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "GIF"])
def test_a_truncated_pil_image(kind):
    with pytest.raises(TrtxError, match="cut short"):
        as_frame(Image.open(io.BytesIO(encoded(PICTURE, kind)[:-900])))


def test_a_pil_image_that_is_closed_or_empty(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as closed:
        pass
    for image, cause in ((closed, "closed before it was read"), (PICTURE.crop((5, 5, 5, 9)), "no pixels")):
        with pytest.raises(TrtxError, match=cause):
            as_frame(image)


def test_too_little_memory_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(cv2, "imdecode", lambda *_: np.empty(1 << 60, np.uint8))
    with pytest.raises(TrtxError, match="here: there is not enough memory"):
        decode_image(encoded(PICTURE, "PNG"), "here")
