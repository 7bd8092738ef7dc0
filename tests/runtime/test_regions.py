"""Tiles and crops, on CPU engines."""

import json

import cv2
import numpy as np
import pytest

import trtx
from tests import models
from tests.runtime.test_predictor import assert_same
from tests.tasks.image.test_yuv import planes
from trtx import TrtxError, cli
from trtx.runtime.tiling import Tiling
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.obb import RotatedBoxes

FRAME = models.frame(120, 200)
# For 96x64 tiles that overlap by a half, these cells are in one tile, in two and in four.
CELLS = [(16, 8), (112, 16), (152, 104), (336, 176)]
SPOTS = sorted([x - 4, y, x + 12, y + 8] for x, y in CELLS)


def engine(tmp_path_factory, make):
    folder = tmp_path_factory.mktemp("engine")
    trtx.build(make(folder), folder / "model.engine", backend="cpu", batch="1:4:8")
    return folder / "model.engine"


@pytest.fixture(scope="module")
def spotter(tmp_path_factory):
    return engine(tmp_path_factory, models.hot_cell)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return engine(tmp_path_factory, models.classifier)


def spotted():
    frame = np.zeros((256, 384, 3), np.uint8)
    for x, y in CELLS:
        frame[y : y + 8, x : x + 8, 2] = 255
    return frame


@pytest.mark.parametrize("frame", [(64, 97), (65, 10), (333, 1000), (1000, 95)])
@pytest.mark.parametrize("overlap", [0.05, 0.2, 0.8])
def test_tiles_have_the_engines_size_overlap_and_cover_the_frame(spotter, frame, overlap):
    whole, *tiles = Tiling(trtx.load(spotter).manifest, overlap).tiles(frame).tolist()
    assert whole == [0, 0, *frame[::-1]]
    for axis, (side, tile) in enumerate(zip(frame[::-1], (96, 64), strict=True)):
        starts, ends = np.unique([(each[axis], each[axis + 2]) for each in tiles], axis=0).T
        assert (starts[0], ends[-1]) == (0, side)
        assert (ends - starts == min(side, tile)).all()
        assert (ends[:-1] - starts[1:] >= overlap * tile).all()


def test_tiles_find_once_what_the_whole_frame_is_too_coarse_for(spotter):
    predictor, frame = trtx.load(spotter), spotted()
    assert len(predictor(frame)) == 0
    found = predictor.tiled(frame, overlap=0.5)
    np.testing.assert_allclose(sorted(found.boxes.tolist()), SPOTS, atol=1e-3)
    assert found.plot().shape == frame.shape
    assert len(predictor.tiled(frame, overlap=0.5, classes=[0])) == 0


def test_a_frame_that_one_tile_holds_runs_as_usual(spotter):
    predictor, frame = trtx.load(spotter), spotted()[:64, :96]
    assert len(predictor.tiled(frame)) == 1
    assert_same([predictor.tiled(frame)], [predictor(frame)])


def test_what_cannot_be_tiled_is_refused(spotter, classifier):
    with pytest.raises(TrtxError, match="does not find objects"):
        trtx.load(classifier).tiled(FRAME)
    predictor = trtx.load(spotter)
    for overlap in (0, 20, float("nan"), "0.2"):
        with pytest.raises(TrtxError, match="tiles cannot overlap by"):
            predictor.tiled(FRAME, overlap=overlap)
    with pytest.raises(TrtxError, match="the most is 10,000"):
        predictor.tiled(np.broadcast_to(np.uint8(0), (9000, 9000, 3)))


@pytest.mark.parametrize("count", [1, 3])
def test_the_command_line_tiles(spotter, tmp_path, capsys, count):
    for index in range(count):
        cv2.imwrite(str(tmp_path / f"{index}.png"), spotted())
    assert cli.main(["run", str(spotter), str(tmp_path), "--json", "--tile", "--overlap", "0.5"]) == 0
    lines = [json.loads(line)["detections"] for line in capsys.readouterr().out.splitlines()]
    assert [sorted(each["box"] for each in line) for line in lines] == [SPOTS] * count


def test_a_stream_tiles(spotter, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), spotted())
    (frame,) = trtx.load(spotter).stream([tmp_path / "a.png"], tile=True, overlap=0.5)
    np.testing.assert_allclose(sorted(frame.result.boxes.tolist()), SPOTS, atol=1e-3)


def test_the_command_line_refuses_what_cannot_be_tiled(spotter, classifier, tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "a.png"), FRAME)
    np.save(tmp_path / "a.npy", np.zeros((1, 3, 64, 96), np.float32))
    for arguments, message in [
        ([classifier, tmp_path / "a.png", "--tile", "--save", tmp_path / "out"], "does not find objects"),
        ([spotter, tmp_path / "a.png", "--overlap", "0.3"], "add --tile"),
        ([spotter, tmp_path / "a.npy", "--tile"], "cannot be tiled"),
    ]:
        assert cli.main(["run", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def assert_crops(predictor, image, boxes, regions):
    for actual, pixels in zip(predictor.crops(image, boxes), regions, strict=True):
        if pixels is None:
            assert actual is None
        else:
            np.testing.assert_allclose(actual.scores, predictor(pixels).scores, atol=1e-5)


def test_crops_equal_the_regions_cut_out(classifier):
    cases = [
        ([11, 7, 90, 60], FRAME[7:60, 11:90]),
        ([11.9, 7.5, 89.1, 59.5], FRAME[7:60, 11:90]),
        ([30.5, 10, 30.5, 50], None),
        ([-20, -5, 40, 500], FRAME[:, :40]),
        ([200, 0, 260, 50], None),
        ([199, 119, 1e30, 1e30], FRAME[119:, 199:]),
    ] * 3  # more than a batch
    assert_crops(trtx.load(classifier), FRAME, *zip(*cases, strict=True))


def test_no_boxes_give_no_results(classifier, spotter):
    for boxes in ([], np.zeros((0, 4)), trtx.load(spotter)(FRAME * 0)):
        assert trtx.load(classifier).crops(FRAME, boxes) == []


def test_a_result_gives_its_boxes(classifier, spotter):
    predictor = trtx.load(classifier)
    assert_crops(predictor, FRAME, trtx.load(spotter)(spotted()[:64, :96]), [FRAME[8:16, 12:28]])
    upright = RotatedBoxes(np.float32([[20.5, 50.5, 99.5, 69.5, 1, 0, np.pi / 2]]), predictor.manifest)
    assert_crops(predictor, FRAME, upright, [FRAME[20:100, 50:70]])


def test_a_crop_of_yuv_may_start_between_samples_of_chroma(classifier):
    frame = YuvFrame.of(*planes((61, 90), "nv12"), orientation=6)
    assert_crops(trtx.load(classifier), frame, [[3, 5, 40, 70]], [frame.to_bgr()[5:70, 3:40]])


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([1, 2, 30, 40], "put it in a list"),
        ([[1, 2, 30, 40, 0.9]], r"an array of \[1, 5\]"),
        ([[1, 2, 30, 40], [1, 2]], "does not hold boxes"),
        (None, "does not hold boxes"),
        ([[1, 2, 30, 40], [50, 50, 20, 20]], "box 1, .* ends before it starts"),
        ([[1, 2, np.nan, 40]], "is not finite"),
        ([[0.1, 0.2, 0.5, 1]], "shares of the image's sides"),
    ],
)
def test_bad_boxes_are_refused(classifier, boxes, message):
    with pytest.raises(TrtxError, match=message):
        trtx.load(classifier).crops(FRAME, boxes)
