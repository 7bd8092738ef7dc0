import io
import json
import pickle
import weakref
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml

import trtx
from tests import models
from trtx import TrtxError
from trtx.tasks import masks
from trtx.tasks.classify import Classes
from trtx.tasks.detect import Detections
from trtx.tasks.image.placement import unmoved
from trtx.tasks.obb import RotatedBoxes
from trtx.tasks.pose import Poses
from trtx.tasks.segment import Instances

INFO = SimpleNamespace(labels=("person", "car", "dog"), classes=3, point_size=2)
ROWS = np.float32(
    [[2, 3, 50, 40, 0.9, 0, 1, -1], [9, 9, 30, 60, 0.6, 1, 2, 1], [40, 1, 90, 9, 0.3, 0, -1, 1]]
)
FOUND = Detections(ROWS[:, :6], INFO)
PROTOTYPES = np.random.default_rng(0).standard_normal((2, 16, 24), np.float32)
INSTANCES = Instances(ROWS, INFO, masks.decode(ROWS, PROTOTYPES, unmoved((64, 96))))
POSES, ROTATED = Poses(ROWS, INFO), RotatedBoxes(ROWS[:, :7], INFO)
CLASSES = Classes(np.array([1, 0]), np.float32([0.7, 0.2]), INFO.labels)


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return trtx.load(trtx.build(models.hot_cell(tmp_path_factory.mktemp("hot")), backend="cpu"))


def hot():
    frame = np.zeros((64, 96, 3), np.uint8)
    frame[40:48, 40:48, 2] = 255
    return frame


@pytest.mark.parametrize("found", [FOUND._with_tracks([7, -1, 9]), INSTANCES, POSES, ROTATED])
def test_a_part_has_everything_of_its_objects(found):
    whole = found.to_json()["detections"]
    for key, positions in [
        (-1, [2]),
        (np.int64(1), [1]),
        (slice(None, None, -2), [2, 0]),
        ([2, 0, 0], [2, 0, 0]),
        ([], []),
        (found.scores > 0.5, [0, 1]),
        (found.labels == "person", [0, 2]),
        ("person", [0, 2]),
        ({"car", "dog"}, [1]),
        ("dog", []),
    ]:
        assert type(found[key]) is type(found)
        assert found[key].to_json()["detections"] == [whole[index] for index in positions], key
    assert [one.to_json()["detections"] for one in found] == [[entry] for entry in whole]
    nothing = found[:0]
    assert len(nothing[nothing.labels == "car"]) == len(nothing["car"]) == 0


def test_a_classifier_s_result_is_indexed_too():
    assert [one.labels for one in CLASSES] == [["car"], ["person"]]
    assert CLASSES["person"].scores == pytest.approx([0.2])


@pytest.mark.parametrize("key", [3, False, [True, False], 0.5, None, (0, 1), [[0]]])
def test_a_bad_index_is_refused(key):
    with pytest.raises(IndexError):
        FOUND[key]


def test_a_misspelt_name_is_refused():
    with pytest.raises(TrtxError, match="did you mean person"):
        FOUND["persn"]


def test_labels_give_a_mask_and_are_still_a_list(predictor):
    labels, plain = FOUND.labels, ["person", "car", "person"]
    np.testing.assert_array_equal(FOUND.boxes[labels == "person"], ROWS[[0, 2], :4])
    np.testing.assert_array_equal(FOUND.boxes[labels != "person"], ROWS[[1], :4])
    assert (labels == plain, labels != plain) == (True, False)
    for write in (repr, json.dumps, yaml.dump, yaml.safe_dump):
        assert write(labels) == write(plain)
    assert type(pickle.loads(pickle.dumps(labels))) is list


def test_results_stay_whole_in_an_array():
    assert np.array([FOUND, FOUND[:1], FOUND[:0]], object)[0] is FOUND
    assert np.array([FOUND, FOUND]).shape == (2,)


def test_plot_finds_the_image_but_does_not_keep_it(predictor, tmp_path):
    frame = hot()
    found = predictor(frame)
    drawn = found.plot()
    assert (drawn != frame).any()
    assert drawn[44, 44].tolist() == [0, 0, 255]
    np.testing.assert_array_equal(frame, hot())
    cv2.imwrite(str(tmp_path / "hot.png"), frame)
    np.testing.assert_array_equal(predictor(tmp_path / "hot.png")[0].plot(), drawn)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).plot(frame), drawn)
    alive = weakref.ref(frame)
    del frame
    assert alive() is None
    with pytest.raises(TrtxError, match="give the image"):
        found.plot()


def test_masks_are_not_drawn_on_another_size():
    with pytest.raises(TrtxError, match="the image that was run"):
        INSTANCES.plot(hot()[:32])


def test_tracks_are_printed_and_drawn():
    tracked = FOUND._with_tracks([7, -1, 9])
    assert [entry["track"] for entry in tracked.to_json()["detections"]] == [7, None, 9]
    assert tracked._lines()[0].startswith("#7 person")
    assert (tracked.plot(hot()) != FOUND.plot(hot())).any()
    assert FOUND.tracks is None


def test_encoded_bytes_are_an_image(predictor):
    data = cv2.imencode(".png", hot())[1].tobytes()
    expected = predictor(hot()).to_json()
    for image in (data, bytearray(data), io.BytesIO(data).getbuffer()):
        assert predictor(image).to_json() == expected
        with pytest.raises(TrtxError, match="one image"):
            predictor.batch(image)
    with predictor.queue() as queue:
        good, *bad = queue.commits([data, data[:-40], b"", b"hot.png"])
    assert good.result().to_json() == expected
    assert all(str(future.exception()).startswith("the encoded image: ") for future in bad)


def test_supervision_gets_every_task_s_values():
    sv = pytest.importorskip("supervision")
    converted = INSTANCES._with_tracks([7, 8, 9]).to_supervision()
    np.testing.assert_array_equal(converted.xyxy, ROWS[:, :4])
    np.testing.assert_array_equal(converted.confidence, ROWS[:, 4])
    np.testing.assert_array_equal(converted.mask, INSTANCES.masks)
    assert (converted.class_id.tolist(), converted.tracker_id.tolist()) == ([0, 1, 0], [7, 8, 9])
    assert converted["class_name"].tolist() == FOUND.labels
    assert not np.shares_memory(converted.xyxy, ROWS)
    assert sv.MaskAnnotator().annotate(hot(), converted).sum() > hot().sum()
    rotated = ROTATED.to_supervision()
    np.testing.assert_array_equal(rotated[sv.config.ORIENTED_BOX_COORDINATES], ROTATED.corners)
    np.testing.assert_array_equal(rotated.xyxy[:, :2], ROTATED.corners.min(1))
    np.testing.assert_array_equal(POSES.to_supervision()["keypoints"], POSES.keypoints)
    assert CLASSES.to_supervision().get_top_k(1)[0].tolist() == [1]
    assert all(len(found[:0].to_supervision()) == 0 for found in (FOUND, INSTANCES, POSES, ROTATED))
