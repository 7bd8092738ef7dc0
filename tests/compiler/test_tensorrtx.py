"""`layout: tensorrtx`, against records written out one by one from the ordinary engine's candidates."""

import json

import numpy as np
import pytest

import trtx
from tests import models, networks
from trtx import TrtxError
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.building import build_config
from trtx.compiler.passes.tensorrtx import Interface
from trtx.nvidia.nvinfer import trt

BACKENDS = ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return Backend() if request.param == "cpu" else request.getfixturevalue("tensorrt")


def built(path, backend, **settings):
    return build_config(config.load(path, {"opt_level": 0, "precision": "fp32", **settings}), backend, None)


def record(row, name):
    x1, y1, x2, y2 = row[:4]
    centred = name.startswith("yolov5") or name.endswith("obb")
    box = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1] if centred else [x1, y1, x2, y2]
    masks = row[6:] if name.endswith("seg") else [0] * 32
    if name.startswith("yolov5"):
        return [*box, *row[4:6], *masks]
    points = [0] * 51
    if name.endswith(("pose", "points")):
        each = row[6:].reshape(-1, 3) if name.endswith("pose") else [(*p, 1) for p in row[6:].reshape(-1, 2)]
        shown = [(x, y, s) if s >= 0.5 and x1 <= x <= x2 and y1 <= y <= y2 else (-1,) * 3 for x, y, s in each]
        points = np.ravel(shown)
    return [*box, *row[4:6], *masks, *points, row[6] if name.endswith("obb") else 0]


def split(buffer, records):
    """The records that the count covers, best first. The rest must be zeros."""
    count, rows = buffer.flat[0], buffer.ravel()[1:].reshape(records, -1)
    assert count == int(count) <= records
    assert not rows[int(count) :].any()
    return rows[np.argsort(-rows[: int(count), 4], kind="stable")]


@pytest.mark.parametrize("name", networks.HEADS)
@pytest.mark.parametrize("records", [1000, 50])
def test_the_buffer_holds_the_best_candidates_as_tensorrtx_writes_them(name, records, backend, tmp_path):
    path = networks.write(tmp_path, name, "batch: 1:2:2")
    options = {"layout": "tensorrtx", "tensorrtx": {"records": records, "floor": 0.3}}
    images = np.random.default_rng(0).random((2, 3, 64, 96), np.float32)
    source, sink = ("data", "prob") if name.startswith("yolov5") else ("images", "output")
    found = trtx.load(built(path, backend, **options)).infer({source: images})
    plain = trtx.load(built(path, Backend())).infer(images)
    # On Hopper, TensorRT-RTX convolves in TF32, which moves a few candidates across each threshold.
    tolerance, strays = (5e-2, 0.1) if backend.version and backend.version.rtx else (1e-3, 0.02)
    assert list(found) == [sink, *["proto"] * name.endswith("seg")]
    if name.endswith("seg"):
        np.testing.assert_allclose(found["proto"], plain["prototypes"], atol=tolerance)
    for buffer, candidates in zip(found[sink], plain["head"], strict=True):
        best = sorted((row for row in candidates if row[4] > 0.3), key=lambda row: -row[4])[:records]
        expected, actual = np.array([record(row, name) for row in best]), split(buffer, records)
        assert buffer.shape == (1 + records * expected.shape[1], 1, 1)
        assert len(expected) > 20
        assert len(actual) == pytest.approx(len(expected), rel=strays)
        missing = np.abs(expected[:, None] - actual).max(2).min(1) > tolerance
        assert missing.mean() <= (strays if backend.version else 0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_of_equal_scores_the_earliest_are_kept_every_time(precision, backend, tmp_path):
    options = {"layout": "tensorrtx", "tensorrtx": {"records": 10}, "precision": precision}
    predictor = trtx.load(built(models.hot_cell(tmp_path), backend, **options))
    image = np.full((1, 3, 64, 96), 0.5, np.float32)
    image[0, 0, 56:, 88:] = 0.75
    first, *others = (predictor.infer(image)["prob"] for _ in range(100))
    assert all(np.array_equal(first, other) for other in others)
    centres = [[92, 60], *([4 + 8 * cell, 4] for cell in range(9))]
    np.testing.assert_allclose(split(first, 10)[:, :2], centres, atol=1e-3)


def test_a_faint_object_is_found_and_a_blank_frame_has_none(backend, tmp_path):
    predictor = trtx.load(built(models.hot_cell(tmp_path), backend, layout="tensorrtx"), conf=0.001)
    image = np.zeros((64, 96, 3), np.uint8)
    image[16:24, 40:48, 2] = 90
    found = predictor(image)
    np.testing.assert_allclose(found.boxes, [[36, 16, 52, 24]], atol=1e-3)
    assert found.scores == pytest.approx([0.05], abs=1e-3)
    assert not predictor.infer(np.zeros((1, 3, 64, 96)))["prob"].any()


def test_scores_that_are_not_numbers_take_no_record(tmp_path):
    engine = built(models.hot_cell(tmp_path), Backend(), layout="tensorrtx", tensorrtx={"records": 2})
    image = np.zeros((1, 3, 64, 96), np.float32)
    image[0, 0, :8], image[0, 0, 8:16, :16] = np.nan, 1
    np.testing.assert_allclose(split(trtx.load(engine).infer(image)["prob"], 2)[:, :2], [[4, 12], [12, 12]])


@pytest.mark.parametrize("name", networks.HEADS)
def test_trtx_reads_it_as_it_reads_an_ordinary_engine(name, tmp_path):
    path, frame = networks.write(tmp_path, name), models.frame(50, 120)
    trtx.build(path, tmp_path / "a.engine", backend="cpu", layout="TensorRTx")
    found, plain = trtx.load(tmp_path / "a.engine")(frame), trtx.load(built(path, Backend()))(frame)
    assert len(found) == len(plain) > 5
    np.testing.assert_allclose(found.corners, plain.corners, atol=1e-3)
    assert (found.labels, found.scores.tolist()) == (plain.labels, plain.scores.tolist())
    if plain.masks is not None:
        assert (found.masks != plain.masks).mean() < 1e-4
    if plain.keypoints is not None:
        shown = found.keypoints[..., 2] > 0
        assert 0 < shown.mean() < 1
        np.testing.assert_allclose(found.keypoints[shown], plain.keypoints[shown], atol=1e-3)
    json.dumps(found.to_json(), allow_nan=False)


@pytest.mark.parametrize("name", ["yolov5-seg", "yolov8-points", "yolov8-obb"])
def test_rtx_builds_it_with_a_plain_input(name, rtx, tmp_path):
    options = {"records": 100, "input": "in", "output": "out"}
    path = networks.write(tmp_path, name, "batch: 1:2:4\nlayout: tensorrtx")
    manifest = built(path, rtx, precision="fp16", tensorrtx=options).manifest
    (image,) = manifest.inputs
    assert (image.name, image.shape, image.dtype, image.fold) == ("in", (-1, 3, 64, 96), "float32", 1)
    assert (manifest.outputs[0].name, manifest.outputs[0].dtype) == ("out", "float32")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["yolov5-seg", "yolov8-seg"])
def test_the_calls_of_tensorrtxs_programs_work_on_tensorrt_8(name, tensorrt, tmp_path):
    if not tensorrt.version.eight:
        pytest.skip("only TensorRT 8 has numbered bindings")
    predictor = trtx.load(
        built(networks.write(tmp_path, name), tensorrt, layout="tensorrtx", precision="fp16")
    )
    image = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    expected = predictor.infer(image)
    engine, driver = predictor._backend.plan.engine, tensorrt.driver
    names = ["data", "prob", "proto"] if name == "yolov5-seg" else ["images", "output", "proto"]
    assert [engine.get_binding_name(index) for index in range(engine.num_bindings)] == names
    assert {engine.get_binding_dtype(index) for index in range(3)} == {trt.DataType.FLOAT}
    assert {engine.get_binding_format(index) for index in range(3)} == {trt.TensorFormat.LINEAR}
    arrays = [image, *(np.empty_like(expected[name]) for name in names[1:])]
    with driver.current():
        context, stream = engine.create_execution_context(), driver.stream()
        buffers = [driver.allocate(array.nbytes) for array in arrays]
        driver.upload(buffers[0].pointer, image, stream)
        assert context.execute_async(1, [buffer.pointer for buffer in buffers], stream.handle)
        driver.download(arrays[1], buffers[1].pointer, stream)
        driver.synchronize(stream)
    assert arrays[1].flat[0] > 0
    np.testing.assert_array_equal(arrays[1], expected[names[1]])


@pytest.mark.parametrize(
    ("write", "settings", "message"),
    [
        (models.classifier, {}, "head like YOLOv5's"),
        (models.hot_cell, {"tensorrtx.input": "cells"}, "already has the name"),
        (models.hot_cell, {"tensorrtx.output": "data"}, "already has the name"),
        (models.hot_cell, {"tensorrtx.records": 3841}, "3840"),
    ],
)
def test_what_has_no_such_layout_is_refused(write, settings, message, tmp_path):
    with pytest.raises(TrtxError, match=message):
        built(write(tmp_path), Backend(), layout="tensorrtx", **settings)


def interface(name, **settings):
    loaded = config.load(name, {"size": 64, **settings})
    return Interface(model.unbound(loaded).graph, loaded)


@pytest.mark.parametrize(
    ("name", "settings", "records", "floor", "warning"),
    [
        ("yolo26n-nms-free", {}, 300, 0.3, ""),
        ("yolo26n", {"head": "OneToOneHead"}, 300, 0.3, ""),
        ("yolo26n-obb", {"head": "OneToOneHead", "tensorrtx.floor": 0.5}, 300, 0.5, ""),
        ("yolo26n", {"tensorrtx.records": 1000}, 1000, 0.001, "this head needs NMS"),
        ("yolo26n-pose", {}, 1000, 0.001, ""),
        ("yolo11n", {}, 1000, 0.001, ""),
        (
            "yolov3-tiny",
            {},
            1000,
            0.001,
            "yolov3 program reads records of 7 values, and this engine's have 38",
        ),
    ],
)
def test_each_family_fits_its_program_or_is_told_why_not(name, settings, records, floor, warning, caplog):
    found = interface(name, **settings).settings
    assert (found.records, found.floor) == (records, floor)
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize("name", ["yolo26n", "yolo26n-obb"])
def test_yolo26s_head_that_needs_nms_is_refused_with_the_settings_that_fit(name):
    with pytest.raises(TrtxError, match=r"(?s)needs NMS.*head=OneToOneHead.*tensorrtx.records=1000"):
        interface(name)
