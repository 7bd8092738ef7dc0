"""Exports of detection transformers that have several outputs give the right rows."""

import re

import numpy as np
import pytest

import trtx
from tests.compiler.onnx.models import for_rtx, model, onnx, prepared
from trtx import TrtxError
from trtx.analysis.check.samples import sample
from trtx.errors import CheckError

BOXES = [[0.75, 0.25, 0.5, 0.25], [0.25, 0.5, 0.25, 0.5]]
CORNERS = [[48, 8, 96, 24], [12, 16, 36, 48]]  # in 64x96
ODDS = [[1, 1, 2], [3, 9, 4]]
PAIRS = [[*CORNERS[1], 0.9, 1], [*CORNERS[1], 0.8, 2]]
IMAGES = {"images": np.zeros((2, 3, 64, 96), np.float32)}
_ZERO = "lines = ReduceMean<axes=[1], keepdims=0>(images) zero = ReduceMean<axes=[1,2]>(lines)"


def with_values(proto, **values):
    for name, rows in values.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([rows]), name))
    return proto


def raw(logits="logits", boxes="pred_boxes", odds=ODDS, places=BOXES):
    text = f"""(float[N,3,64,96] images, int64[N,64,64] pixel_mask)
        => (float[N,2,3] {logits}, float[N,2,4] {boxes}) {{
        {_ZERO}
        mask = Cast<to=1>(pixel_mask)
        one = ReduceMean<axes=[1,2]>(mask)
        {logits} = Add(zero, l)
        {boxes} = Mul(one, b)
    }}"""
    return with_values(model(text), l=np.log(odds), b=places)


def processed():
    text = f"""(float[N,3,64,96] images, int64[N,2] orig_target_sizes)
        => (int64[N,2] labels, float[N,2,4] boxes, float[N,2] scores) <int64[3] wide = {{0,1,4}}> {{
        {_ZERO}
        sizes = Cast<to=1>(orig_target_sizes)
        twice = Concat<axis=1>(sizes, sizes)
        scale = Reshape(twice, wide)
        boxes = Mul(scale, b)
        flat = Flatten(zero)
        scores = Add(flat, s)
        classes = Add(flat, c)
        labels = Cast<to=7>(classes)
    }}"""
    return with_values(model(text), b=np.divide(CORNERS, [96, 64] * 2), s=[0.5, 0.25], c=[7, 3])


CASES = {
    "detr": (raw(odds=[[2, 1, 5], [3, 9, 4]]), [[*CORNERS[0], 0.25, 0], [*CORNERS[1], 9 / 16, 1]]),
    "rtdetr-logits": (raw(), PAIRS),
    "rfdetr": (raw("labels", "dets"), PAIRS),
    "rtdetr-results": (processed(), [[*CORNERS[0], 0.5, 7], [*CORNERS[1], 0.25, 3]]),
}


@pytest.mark.parametrize("head", CASES)
def test_each_head_gives_its_rows(head, runner):
    source, expected = CASES[head]
    (rows,) = runner(source, task="detect", onnx_head=head, batch="1:2:2")(IMAGES).values()
    np.testing.assert_allclose(rows, [expected] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("head", "labels", "expected"),
    [
        ("detr", None, "rtdetr-logits rfdetr detr"),
        ("detr", "ab", "detr"),
        ("rtdetr-logits", "abc", "rtdetr-logits rfdetr"),
        ("rfdetr", None, "rfdetr"),
        ("rtdetr-results", None, "rtdetr-results"),
    ],
)
def test_the_head_is_worked_out_or_asked_about(head, labels, expected):
    try:
        offered = [prepared(CASES[head][0], task="detect", labels=labels and list(labels))[2].head]
    except TrtxError as error:
        offered = re.findall(r"--set onnx_head=([\w-]+)", str(error))
    assert offered == expected.split()


@pytest.mark.parametrize(
    ("source", "head"), [(raw(), "rtdetr-results"), (processed(), "detr"), (raw("a", "b2"), "detr")]
)
def test_a_head_for_other_outputs_is_refused(source, head):
    with pytest.raises(TrtxError, match=f"for the head {head}"):
        prepared(source, task="detect", onnx_head=head)


@pytest.mark.parametrize(("head", "classes", "mean"), [("rfdetr", 3, 0.485), ("rtdetr-results", None, 0)])
def test_it_builds_with_its_own_processing(head, classes, mean, rtx):
    manifest = for_rtx(CASES[head][0], task="detect").manifest
    assert (manifest.classes, manifest.preprocess.mean[0], manifest.postprocess.iou) == (classes, mean, 1)
    assert [len(manifest.inputs), len(manifest.outputs)] == [1, 1]
    assert [x.shape for x in sample(manifest, 0).inputs] == [(1, 3, 64, 96)]  # what the build's check feeds


@pytest.mark.gpu
def test_an_export_that_gives_nan_is_not_saved(tensorrt, tmp_path):
    source = raw(places=np.full((2, 4), np.nan)).SerializeToString()
    settings = {"task": "detect", "onnx_head": "detr", "opt_level": 0}
    trtx.build(raw().SerializeToString(), tmp_path / "right.engine", **settings)
    with pytest.raises(CheckError, match="gives NaN on a photograph"):
        trtx.build(source, tmp_path / "wrong.engine", **settings)
    assert [path.name for path in tmp_path.glob("*.engine")] == ["right.engine"]
