import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from trtx import TrtxError
from trtx.tasks.image.frames import as_frame
from trtx.tasks.image.yuv import YuvFrame

LAYOUTS = {"nv12": (2, 2), "420": (2, 2), "422": (1, 2), "440": (2, 1), "444": (1, 1)}


def planes(size, layout):
    """Returns planes of noise whose rows are padded, as FFmpeg's are."""
    chroma = [-(-side // step) for side, step in zip(size, LAYOUTS[layout], strict=True)]
    shapes = [size, (*chroma, 2)] if layout == "nv12" else [size, chroma, chroma]
    random = np.random.default_rng(0)
    return [random.integers(0, 256, (h, w + 5, *rest), np.uint8)[:, :w] for h, w, *rest in shapes]


@pytest.mark.parametrize(("matrix", "colorspace"), [("bt601", "ITU601"), ("bt709", "ITU709")])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("layout", ["420", "422", "444"])
def test_colours_are_ffmpegs(matrix, colorspace, full_range, layout):
    stored = [np.clip(plane, 16, 235) for plane in planes((32, 64), layout)]
    frame = av.VideoFrame(64, 32, f"yuv{layout}p")
    for target, plane in zip(frame.planes, stored, strict=True):
        np.frombuffer(target, np.uint8).reshape(len(plane), -1)[:, : plane.shape[1]] = plane
    expected = frame.to_ndarray(
        format="bgr24", src_colorspace=colorspace, src_color_range="JPEG" if full_range else "MPEG"
    )
    found = YuvFrame.of(*stored, matrix=matrix, full_range=full_range).to_bgr()
    np.testing.assert_allclose(found.astype(int), expected, atol=3)


@pytest.mark.parametrize(
    ("matrix", "red"), [("bt601", (81, 90, 240)), ("bt709", (63, 102, 240)), ("bt2020", (74, 97, 240))]
)
def test_each_standards_red_is_red(matrix, red):
    frame = YuvFrame.of(*np.uint8(red).reshape(3, 1, 1), matrix=matrix)
    np.testing.assert_allclose(frame.to_bgr().astype(int), [[[0, 0, 255]]], atol=1)


def test_nv12_of_an_odd_size_equals_its_planes():
    y, uv = planes((7, 5), "nv12")
    full = uv.repeat(2, 0).repeat(2, 1)[:7, :5]
    expected = YuvFrame.of(y, full[..., 0], full[..., 1]).to_bgr()
    np.testing.assert_array_equal(YuvFrame.of(y, uv).to_bgr(), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_exifs(orientation):
    stored = planes((7, 10), "420")
    picture = Image.fromarray(YuvFrame.of(*stored).to_bgr())
    picture.getexif()[274] = orientation
    expected, frame = (
        np.asarray(ImageOps.exif_transpose(picture)),
        YuvFrame.of(*stored, orientation=orientation),
    )
    np.testing.assert_array_equal(frame.to_bgr(), expected)
    assert frame.shape == expected.shape[:2]


def test_what_is_not_yuv_is_refused():
    y, u, v = planes((8, 8), "420")
    for given, options, cause in [
        ((y, u), {}, "not a YUV frame"),
        ((y, u, v[:3]), {}, "not a YUV frame"),
        ((y.astype(np.uint16), u, v), {}, "not a plane of 8-bit YUV"),
        ((y, u, v), {"matrix": "ycgco"}, "not a colour matrix"),
        ((y, u, v), {"orientation": 90}, "not an orientation"),
    ]:
        with pytest.raises(TrtxError, match=cause):
            YuvFrame.of(*given, **options)
    with pytest.raises(TrtxError, match="has 3 channels, and the model takes 4"):
        as_frame(YuvFrame.of(y, u, v), 4)
