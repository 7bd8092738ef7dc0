import numpy as np
import pytest

import trtx
from tests.compiler.onnx.models import (
    as_source,
    classifier,
    detector,
    evaluate,
    for_rtx,
    model,
    noise,
    onnx,
    prepared,
)
from trtx import TrtxError
from trtx.tasks.nms import suppress

NAMES = {0: "cat", 1: "dog", 2: "owl"}
CASES = {
    "yolov8": ("yolov8", "detect", 0, {}),
    "yolov5": ("yolov5", "detect", 0, {}),
    "pose": ("yolov8", "pose", 6, {"kpt_shape": [2, 3]}),
    "obb": ("yolov8", "obb", 1, {}),
}


def case(name):
    head, _, extras, facts = CASES[name]
    return detector(head, (5 if head == "yolov5" else 4) + 3 + extras, names=NAMES, **facts)


def rows_of(raw, head):
    """One image's candidates, from upstream's layout."""
    start, rows = 5 if head == "yolov5" else 4, []
    for row in raw if head == "yolov5" else raw.T:
        (x, y, w, h), scores = row[:4], row[start : start + 3]
        score = scores.max() * (row[4] if head == "yolov5" else 1)
        rows.append([x - w / 2, y - h / 2, x + w / 2, y + h / 2, score, scores.argmax(), *row[start + 3 :]])
    return np.array(rows, np.float32)


@pytest.mark.parametrize("name", CASES)
def test_an_export_is_decoded_to_our_rows(name, runner):
    head, task, _, _ = CASES[name]
    images = noise(2, 3, 8, 8)
    found = runner(case(name), task=task, batch="1:2:2")({"images": images})["output0"]
    for image, rows in zip(images, found, strict=True):
        raw = evaluate(case(name), {"images": image[None]})["output0"][0]
        np.testing.assert_allclose(rows, rows_of(raw, head), atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_rtx_builds_it_with_the_exports_labels(name, rtx):
    _, task, extras, _ = CASES[name]
    manifest = for_rtx(case(name), task=task).manifest
    assert manifest.outputs[0].shape == (1, 64, 6 + extras)
    assert (manifest.task, manifest.classes, manifest.labels) == (task, 3, ("cat", "dog", "owl"))
    assert manifest.point_size == (3 if task == "pose" else 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["yolov8", "yolov5"])
def test_a_config_gives_it_the_letterbox_and_nms(name, tensorrt, tmp_path):
    onnx.save(case(name), tmp_path / "best.onnx")
    (tmp_path / "best.yaml").write_text("config: 1\nonnx: best.onnx\ntask: detect\nprecision: fp32\n")
    engine = trtx.build(tmp_path / "best.yaml", tmp_path / "best.engine", opt_level=0)
    frame = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    images = frame[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
    rows = rows_of(evaluate(case(name), {"images": images})["output0"][0], name)
    expected = suppress(rows, engine.manifest.postprocess.changed(conf=0.01))
    found = trtx.load(engine.path)(frame, conf=0.01)
    assert len(expected)
    np.testing.assert_allclose(found.boxes, expected[:, :4].clip(0, 8), atol=1e-4)
    assert list(found.labels) == [NAMES[int(number)] for number in expected[:, 5]]


def test_masks_take_their_columns_from_the_second_output():
    source = detector("yolov8", 4 + 2 + 3)
    source.graph.node.append(onnx.helper.make_node("Relu", ["images"], ["output1"]))
    source.graph.output.append(onnx.helper.make_tensor_value_info("output1", onnx.TensorProto.FLOAT, None))
    edited, _, export = prepared(source, task="segment")
    assert export.classes == 2
    assert evaluate(edited.proto, {"images": noise(1, 3, 8, 8)})["output0"].shape == (1, 64, 9)


def test_the_labels_tell_the_layout_when_classes_outnumber_candidates():
    labels = list(map(str, range(80)))
    assert prepared(detector("yolov8", 84), task="detect", labels=labels)[2].classes == 80
    assert prepared(detector("yolov5", 85), task="detect", labels=labels)[2].classes == 80


def test_finished_boxes_are_left_as_they_are():
    inputs, source = {"images": noise(1, 3, 8, 8)}, detector("yolov5", 6, end2end=True, names=NAMES)
    edited, _, export = prepared(source, task="detect")
    assert export.classes == 3
    assert (evaluate(edited.proto, inputs)["output0"] == evaluate(source, inputs)["output0"]).all()
    assert prepared(detector("yolov5", 6), task="detect", onnx_head="yolov5")[2].classes == 1


def test_a_letterbox_pads_to_the_exports_stride():
    assert prepared(detector("yolov8", 7, "H,W", stride=8), task="detect", size="16:32:64")[2].size_step == 8
    assert prepared(detector("yolov8", 7, "H,W"), task="detect", size="32:64:96")[2].size_step == 32


def test_a_classifier_takes_default_labels_only_if_they_fit():
    assert prepared(classifier(), task="classify", default_labels=list("abcde"))[2].labels == tuple("abcde")
    assert prepared(classifier(), task="classify", default_labels="coco")[2].labels is None


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (detector("yolov5", 6), {"task": "detect"}, "onnx_head: yolov5"),
        (detector("yolov8", 7), {"task": "detect", "labels": ["a"]}, "1 labels for 3 classes"),
        (detector("yolov8", 4), {"task": "detect"}, r"output0 is \[1,4,64\]"),
        (detector("yolov8", 7), {"task": "detect", "onnx_head": "corners"}, r"needs \[batch,candidates,6\]"),
        (detector("yolov8", 7, "4,16"), {"task": "detect", "size": "16x4"}, "grids are built in"),
        (detector("yolov8", 7), {"task": "pose"}, "kpt_shape"),
        (detector("yolov8", 7), {"task": "segment"}, "a second output"),
        (detector("yolov8", 7), {"task": "classify"}, r"needs a first output of \[batch,classes\]"),
        (detector("yolov8", 7), {"onnx_head": "yolov8"}, "needs a task"),
        (model("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), {"task": "detect"}, r"y is \[1,4\]"),
    ],
)
def test_a_task_that_the_outputs_do_not_fit_is_refused(source, settings, message):
    with pytest.raises(TrtxError, match=message):
        prepared(source, **settings)


@pytest.mark.parametrize("name", ["yolov8", "yolov5"])
def test_the_appended_layers_are_those_kept_in_fp32(name, rtx):
    from trtx.compiler.onnx import layers
    from trtx.nvidia import nvinfer

    edited, _, export = prepared(case(name), task="detect", batch="1:2:2")
    builder = nvinfer.create_builder()
    network = nvinfer.create_network(builder)
    parser = nvinfer.trt.OnnxParser(network, nvinfer.logger())
    assert parser.parse(edited.proto.SerializeToString())
    found = {layer.name for layer in layers.computed_from(network, export.decoded_from)}
    appended = {
        x.name for x in edited.graph.node if x.name.startswith("/decode/") and x.op_type != "Constant"
    }
    assert found & {node.name for node in edited.graph.node} == appended


@pytest.mark.gpu
def test_fp16_does_not_round_class_ids_or_corners(tensorrt):
    raw = np.zeros((1, 4 + 2052, 2), np.float32)
    raw[0, :4], raw[0, 4 + 2049] = [[1025], [1025], [1], [1]], 1  # FP16 has neither 2,049 nor 1,025.5
    source = model("(float[1,2056,2] x) => (float[1,2056,2] y) { y = Relu(x) }")
    options = {"task": "detect", "onnx_head": "yolov8", "opt_level": 0}
    precision = "fp32" if tensorrt.version.strongly_typed else "fp16"
    engine = trtx.build(as_source(source), precision=precision, **options)
    assert trtx.load(engine).infer(raw)["y"][0].tolist() == [[1024.5, 1024.5, 1025.5, 1025.5, 1, 2049]] * 2
