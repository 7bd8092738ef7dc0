import io
import json

import cv2
import numpy as np
import pytest
import tifffile

import trtx
from tests import models
from trtx import TrtxError, weights
from trtx.cli import main
from trtx.tasks.image.frames import decode_image

BANDS = np.random.default_rng(0).integers(0, 256, (12, 17, 6), np.uint8)
PAGES = np.moveaxis(BANDS, 2, 0)


def tiff(samples, photometric="minisblack", **options):
    tifffile.imwrite(file := io.BytesIO(), samples, photometric=photometric, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        tiff(PAGES),
        tiff(PAGES, planarconfig="separate"),
        tiff(BANDS, planarconfig="contig", compression="zlib"),
        tiff(BANDS.astype(np.uint16) << 8, planarconfig="contig"),
        tiff(BANDS[::-1, ::-1], planarconfig="contig", extratags=[(274, "H", 1, 3)]),
        bytes(cv2.imencodemulti(".tif", list(PAGES))[1]),
    ],
    ids=["pages", "planes", "interleaved", "16-bit", "upside down", "OpenCV's"],
)
def test_each_way_to_store_bands(data):
    np.testing.assert_array_equal(decode_image(data, channels=6), BANDS)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_four_channels_come_back_as_opencv_wrote_them(suffix):
    data = bytes(cv2.imencode(suffix, BANDS[..., :4])[1])
    np.testing.assert_array_equal(decode_image(data, channels=4), BANDS[..., :4])


@pytest.mark.parametrize("options", [{"extrasamples": ["unspecified"]}, {"extrasamples": ["assocalpha"]}])
def test_rgb_and_a_fourth_band_come_in_opencvs_order(options):
    data = tiff(BANDS[..., :4], "rgb", **options)
    np.testing.assert_array_equal(decode_image(data, channels=4), BANDS[..., [2, 1, 0, 3]])


def test_alpha_is_multiplied_in_as_it_was_when_opencv_read_the_training_set():
    data = tiff(BANDS[..., :4], "rgb", extrasamples=["unassalpha"])
    expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decode_image(data, channels=4), expected)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff(PAGES[:5]), "has 5 channels, and the model takes 6"),
        (bytes(cv2.imencode(".jpg", BANDS[..., :3])[1]), "has 3 channels, and the model takes 6"),
        (tiff(BANDS, planarconfig="contig")[:-50], "cut short"),
        (tiff(np.stack([BANDS[..., :3]] * 2), "rgb"), "not all grey"),
        (b"", "not an image"),
    ],
    ids=["too few", "JPEG", "cut", "colour pages", "empty"],
)
def test_other_files_are_refused_with_the_cause(data, cause):
    with pytest.raises(TrtxError, match=cause):
        decode_image(data, channels=6)


def hot_band(folder, channels, **settings):
    """Builds `models.hot_cell` for this many channels, of which it looks at the last."""
    netdef = models.HOT_CELL.replace("[3, ", f"[{channels}, ", 1)
    path = models.write(folder, "hot", netdef)
    kernel = np.zeros((7, channels), np.float32)
    kernel[4, -1] = 20
    bias = np.float32([0, 0, 0, 0, -10, -30, 30])
    arrays = {"head.m.0.weight": kernel, "head.m.0.bias": bias, "head.anchors": np.float32([2, 1])}
    weights.write(folder / "hot.wts", arrays)
    return trtx.build(path, output=folder / "hot.engine", backend="cpu", **settings)


@pytest.mark.parametrize("channels", [2, 4, 6])
def test_arrays_and_tiffs_give_boxes_in_their_own_pixels(tmp_path, capsys, channels):
    predictor, box = trtx.load(hot_band(tmp_path, channels)), [[136, 32, 168, 48]]
    frame = predictor.empty_frame(128, 192)
    frame[...] = 0
    frame[32:48, 144:160, -1] = 255
    (path := tmp_path / "a.tif").write_bytes(tiff(np.moveaxis(frame, 2, 0)))
    with predictor.queue() as queue:
        for found in (predictor(frame), predictor(path), queue.commit(frame).result()):
            np.testing.assert_allclose(found.boxes, box, atol=1e-3)
    with pytest.raises(TrtxError, match=f"has 3 channels, and the model takes {channels}"):
        predictor(models.frame())

    capsys.readouterr()
    assert (
        main(["run", str(tmp_path / "hot.engine"), str(path), "--json", "--save", str(tmp_path / "out")]) == 0
    )
    np.testing.assert_allclose(
        [x["box"] for x in json.loads(capsys.readouterr().out)["detections"]], box, atol=0.1
    )
    assert cv2.imread(str(tmp_path / "out/a.jpg")).shape == (128, 192, 3)


def test_each_band_has_its_own_mean(tmp_path):
    predictor = trtx.load(hot_band(tmp_path, 4, preprocess={"mean": [0, 0, 0, -1]}))
    assert len(predictor(np.zeros((64, 96, 4), np.uint8))) == 96
    predictor = trtx.load(hot_band(tmp_path, 4, preprocess={"mean": [0, 0, -1]}))
    with pytest.raises(TrtxError, match="mean has 3 values, and the model takes 4 channels"):
        predictor(np.zeros((64, 96, 4), np.uint8))
