import numpy as np
import pytest
import torch
from torchvision.ops import nms

from tests import models
from tests.runtime.gpu.test_kernels import crowd
from trtx import TrtxError, build, load
from trtx.formats.manifest import Postprocess
from trtx.tasks.filtering import class_numbers
from trtx.tasks.nms import suppress

LABELS = ("person", "traffic light", "car", "tench, Tinca tinca", "crane", "crane", "Car", "café")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("person,car", (0, 2)),
        (" car , 0, ", (0, 2)),
        ("person\N{FULLWIDTH COMMA}car", (0, 2)),
        (["Person", "traffic_light,2", 0], (0, 1, 2)),
        ("tench, Tinca tinca", (3,)),
        ("crane", (4, 5)),
        ("Car", (6,)),
        ("cafe\N{COMBINING ACUTE ACCENT}", (7,)),
        (0, (0,)),
        (np.array([2, 1]), (1, 2)),
        (torch.tensor([2]), (2,)),
        ({np.int64(1)}, (1,)),
    ],
)
def test_classes_are_read_as_people_write_them(choice, expected):
    assert class_numbers(choice, LABELS, 8) == expected


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("persn", "did you mean person"),
        ("8", "no class 8"),
        (-1, "from 0 to 7"),
        ([], "no class is chosen"),
        ("", "no class is chosen"),
        (True, "not a class"),
        ([0.5], "not a class"),
    ],
)
def test_a_bad_choice_is_refused(choice, message):
    with pytest.raises(TrtxError, match=message):
        class_numbers(choice, LABELS, 8)


def test_names_need_labels():
    with pytest.raises(TrtxError, match="has no labels"):
        class_numbers("person", None, 3)


def test_a_name_of_digits_comes_before_a_number(caplog):
    assert class_numbers([1], ("1", "2"), 2) == (1,)
    assert not caplog.text
    assert class_numbers("1", ("1", "2"), 2) == (0,)
    assert "the name of class 0" in caplog.text


@pytest.mark.parametrize("iou", [0.45, 1])
def test_agnostic_nms_of_the_chosen_classes_equals_torchvision_s(iou):
    rows = crowd(500, 5, 0)
    rows[:, 4] = np.random.default_rng(0).permutation(500) / 500
    passed = torch.from_numpy(rows[(rows[:, 4] > 0.25) & np.isin(rows[:, 5], [1, 3])])
    expected = passed[nms(passed[:, :4], passed[:, 4], iou)][:60]
    settings = Postprocess(iou=iou, max_objects=60, classes=(1, 3), agnostic=True)
    np.testing.assert_array_equal(suppress(rows, settings), expected)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_class_that_is_left_out_suppresses_nothing_and_takes_no_place(rotated):
    rows = np.float32([[0, 0, 9, 9, 0.9, 0, 0], [0, 0, 9, 9, 0.8, 1, 0]])
    assert suppress(rows, Postprocess(), rotated)[:, 5].tolist() == [0, 1]
    assert suppress(rows, Postprocess(agnostic=True), rotated)[:, 5].tolist() == [0]
    settings = Postprocess(agnostic=True, classes=(1,), max_objects=1)
    assert suppress(rows, settings, rotated)[:, 5].tolist() == [1]


def test_a_filter_is_refused_where_it_would_do_nothing(tmp_path):
    with pytest.raises(TrtxError, match="finds none"):
        load(build(models.classifier(tmp_path), backend="cpu"), classes=[1])
    with pytest.raises(TrtxError, match="is chosen when the engine runs"):
        build(models.detector(tmp_path, "postprocess: {classes: [1]}"), backend="cpu")
