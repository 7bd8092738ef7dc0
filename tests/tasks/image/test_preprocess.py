import cv2
import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from tests import models
from trtx.formats.manifest import Preprocess
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.nms import to_frame


def prepared(frame, network, **settings):
    preprocess = Preprocess(**settings)
    return to_tensor(frame, place(frame.shape[:2], network, preprocess), preprocess)


@pytest.mark.parametrize(
    ("frame", "network", "size", "corner"),
    [
        ((1080, 810), (640, 640), (640, 480), (0, 80)),
        ((427, 640), (640, 640), (427, 640), (106, 0)),  # the odd row goes below
        ((333, 500), (640, 640), (426, 640), (107, 0)),
        ((101, 128), (64, 64), (50, 64), (7, 0)),  # a half rounds to even
        ((103, 128), (64, 64), (52, 64), (6, 0)),
        ((10, 10), (64, 96), (64, 64), (0, 16)),
        ((1, 999), (64, 96), (1, 96), (31, 0)),
    ],
)
def test_letterbox_is_opencv_s_resize_padded_with_114(frame, network, size, corner):
    pixels = models.frame(*frame)
    bottom, right = np.subtract(network, size) - corner
    padded = cv2.copyMakeBorder(
        cv2.resize(pixels, size[::-1]),
        corner[0],
        bottom,
        corner[1],
        right,
        cv2.BORDER_CONSTANT,
        value=[114] * 3,
    )
    np.testing.assert_allclose(
        prepared(pixels, network), padded[..., ::-1].transpose(2, 0, 1) / 255, atol=1e-6
    )


@pytest.mark.parametrize("frame", [(300, 451), (500, 333), (100, 900), (224, 224)])
@pytest.mark.parametrize(("kind", "crop", "side"), [("bilinear", 0.875, 256), ("bicubic", 0.95, 235)])
def test_crop_is_torchvision_s(frame, kind, crop, side):
    pixels = models.frame(*frame)
    resized = transforms.Resize(side, transforms.InterpolationMode(kind))(Image.fromarray(pixels))
    expected = np.asarray(transforms.CenterCrop(224)(resized)).transpose(2, 0, 1)
    found = prepared(
        pixels, (224, 224), resize="crop", crop=crop, interpolation=f"pil-{kind}", order="bgr", divide=1
    )
    assert np.abs(found - expected).max() <= 2  # Pillow holds the window's corners in float32
    assert np.abs(found - expected).mean() < 0.01


def test_mean_and_std_are_in_the_network_s_order():
    frame = np.full((5, 7, 3), [10, 20, 30], np.uint8)
    found = prepared(frame, (4, 4), resize="stretch", divide=10, mean=[1, 0, 0], std=[1, 1, 4])
    assert found[:, 0, 0].tolist() == [2, 2, 0.25]


@pytest.mark.parametrize(
    ("resize", "box"),
    [("letterbox", [0, 0, 200, 100]), ("stretch", [0, 0, 200, 100]), ("crop", [50, 0, 150, 100])],
)
def test_the_whole_input_maps_back_to_what_it_showed(resize, box):
    placement = place((100, 200), (64, 64), Preprocess(resize=resize))
    np.testing.assert_allclose(to_frame(np.float32([[0, 0, 64, 64, 1, 0]]), placement)[0, :4], box, atol=1e-4)
