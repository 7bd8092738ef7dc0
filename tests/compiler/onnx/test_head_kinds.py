"""Each exporter's head is recognised or asked about, and each answer gives the right box."""

import logging
import re
from typing import get_args

import numpy as np
import pytest

from tests.compiler.onnx.models import for_rtx, model, onnx, prepared
from trtx import TrtxError
from trtx.cli import main
from trtx.compiler.config.settings import OnnxHead
from trtx.compiler.onnx.head_kinds import KINDS, QUERY_KINDS

CELLS = 96 + 24 + 6  # of 64x96, at strides 8, 16 and 32
ROW = 96 + 1 * 6 + 4  # at stride 16, the cell with x = 4 and y = 1
BOX = [56, 12, 88, 28, 0.75, 1]  # centre (72, 20), 32 wide and 16 high
HEADS = {
    "yolox": (CELLS, [0.5, 0.25, np.log(2), 0, 0.8, 0.1, 0.9375, 0.2]),
    "yolox-decoded": (CELLS, [72, 20, 32, 16, 0.8, 0.1, 0.9375, 0.2]),
    "yolov5": (CELLS, [72, 20, 32, 16, 0.8, 0.1, 0.9375, 0.2]),
    "yolov8": (CELLS, [72, 20, 32, 16, 0.1, 0.75, 0.2]),
    "rtdetr": (200, [72 / 96, 20 / 64, 32 / 96, 16 / 64, 0.1, 0.75, 0.2]),
    "rtdetr-topk": (200, [72 / 96, 20 / 64, 32 / 96, 16 / 64, 0.75, 1]),
    "corners": (200, BOX),
}


def export(rows, row, sides="64,96", **metadata):
    """Makes a model whose output, for a black image, is zeros but for one row."""
    values = np.zeros((1, rows, len(row)), np.float32)
    values[0, ROW] = row
    proto = model(
        f"""(float[N,3,{sides}] images) => (float[N,?,?] output) {{
            lines = ReduceMean<axes=[1], keepdims=0>(images)
            mean = ReduceMean<axes=[1,2]>(lines)
            output = Add(mean, values)
        }}"""
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(values, "values"))
    onnx.helper.set_model_props(proto, metadata)
    return proto


def offered(source):
    try:
        return [prepared(source, task="detect")[2].head]
    except TrtxError as error:
        return re.findall(r"--set onnx_head=([\w-]+)", str(error))


def test_every_head_is_a_setting_and_is_tested():
    assert set(get_args(OnnxHead)) == set(KINDS) == {*HEADS, *QUERY_KINDS}


@pytest.mark.parametrize("head", HEADS)
def test_an_ambiguous_head_is_asked_about_and_the_answer_gives_the_box(head, runner):
    source = export(*HEADS[head])
    assert head in offered(source)
    assert len(offered(source)) > 1
    run = runner(source, task="detect", onnx_head=head, batch="1:2:2")
    found = run({"images": np.zeros((2, 3, 64, 96), np.float32)})["output"]
    np.testing.assert_allclose(found[:, ROW], [BOX] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "columns", "labels", "metadata", "expected"),
    [
        (25200, 85, 0, {}, "yolov5"),
        (25500, 85, 0, {}, "yolov5"),
        (6000, 85, 0, {}, "yolov5"),
        (25200, 6, 1, {}, "yolov5 corners"),
        (8400, 85, 80, {}, "yolox yolox-decoded yolov5"),
        (8400, 84, 80, {}, "yolov8"),
        (300, 84, 0, {}, "yolov5 rtdetr"),
        (300, 84, 80, {}, "rtdetr"),
        (300, 369, 365, {}, "rtdetr"),
        (300, 84, 0, {"description": "Ultralytics rt-detr-l model"}, "rtdetr"),
        (300, 6, 80, {}, "rtdetr-topk corners"),
        (300, 6, 80, {"head": "RTDETRDecoder", "end2end": "True"}, "rtdetr-topk"),
        (300, 6, 2, {"head": "RTDETRDecoder"}, "rtdetr rtdetr-topk"),
        (300, 6, 80, {"description": "YOLOv10n model trained on rtdetr.yaml", "end2end": "True"}, "corners"),
    ],
)
def test_the_shapes_of_real_exports(rows, columns, labels, metadata, expected):
    names = {"names": repr(list(map(str, range(labels))))}
    assert offered(export(rows, [0] * columns, "640,640", **metadata, **names)) == expected.split()


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (export(*HEADS["rtdetr"]), {"onnx_head": "yolox"}, "200 rows are not the cells of 64x96"),
        (export(*HEADS["rtdetr"]), {"onnx_head": "rtdetr-topk"}, r"needs \[batch,candidates,6\]"),
        (export(*HEADS["rtdetr"], "H,W"), {"onnx_head": "rtdetr", "size": "32:64:96"}, "give one size"),
        (export(*HEADS["yolox"]), {"onnx_head": "yolox", "task": "obb"}, "yolox lacks"),
    ],
)
def test_a_head_that_cannot_be_is_refused(source, settings, message):
    with pytest.raises(TrtxError, match=message):
        prepared(source, **{"task": "detect"} | settings)


def test_a_head_brings_its_own_processing_unless_the_user_sets_it(rtx):
    yolox = for_rtx(export(*HEADS["yolox"]), task="detect", onnx_head="yolox", preprocess={"order": "rgb"})
    found = yolox.manifest.preprocess
    assert (found.resize, found.order, found.divide) == ("letterbox-corner", "rgb", 1)
    detr = for_rtx(export(*HEADS["rtdetr"]), task="detect", onnx_head="rtdetr").manifest
    assert (detr.preprocess.resize, detr.preprocess.divide, detr.postprocess.iou) == ("stretch", 255, 1)


def test_a_build_prints_the_head_and_the_offered_flag_works(rtx, tmp_path, capsys, caplog):
    caplog.set_level(logging.INFO)
    path = tmp_path / "a.onnx"
    command = ["build", str(path), "--set", "task=detect", "--target", "sm_89", "--opt-level", "0"]
    onnx.save(export(*HEADS["yolox"]), path)
    assert main(command) == 2
    assert main([*command, *re.search(r"--set onnx_head=[\w-]+", capsys.readouterr().err)[0].split()]) == 0
    assert re.search(r"head: +yolox: cell offsets.*as given", capsys.readouterr().err + caplog.text)
    onnx.save(export(3 * CELLS, HEADS["yolov5"][1]), path)
    assert main(command) == 0
    assert re.search(r"head: +yolov5: .*assumed", capsys.readouterr().err + caplog.text)
