"""`trtx calibrate`, and INT8 in the commands that take its file."""

import json
from pathlib import Path

import cv2
import pytest

import trtx as api
from tests import models
from trtx import weights
from trtx.graph import ops
from trtx.reference import stored

INT8 = "build detector.yaml --precision int8"
PLAIN = """\
netdef: 1
inputs:
  images: [3, 16, 16]
layers:
  a: Conv(images, c=8, k=3)
  b: Conv(c=8, k=3)
  c: Conv(c=8, k=3)
  d: Conv(c=8, k=3)
outputs: [d]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path):
    models.detector(tmp_path)
    (tmp_path / "images").mkdir()
    for seed in range(4):
        cv2.imwrite(str(tmp_path / f"images/{seed}.png"), models.frame(50 + 9 * seed, 90, seed))
    return tmp_path


def scales_in(engine):
    nodes = stored.loads(Path(engine).read_bytes()).nodes
    return {node.inputs[0]: node.op.scale for node in nodes if isinstance(node.op, ops.Quantize)}


def test_a_folder_and_its_file_give_the_same_engine_at_any_batch(trtx):
    trtx(f"{INT8} --calibration images -o first.engine")
    assert "reusing" in trtx(f"{INT8} --calibration images").err
    assert trtx("calibrate detector.yaml images -o own.json --sample 0").out == "own.json\n"
    assert Path("own.json").read_bytes() == Path("detector.int8.json").read_bytes()
    trtx(f"{INT8} --calibration own.json --batch 1:2:4 -o second.engine")
    trtx(f"{INT8} -o third.engine")
    assert scales_in("first.engine") == scales_in("second.engine") == scales_in("third.engine")
    assert list(scales_in("first.engine")) == ["stem.act", "fine.act", "coarse.act"]
    assert json.loads(trtx("run first.engine images/0.png --json").out)["detections"]


def test_the_deployed_preprocessing_is_what_is_measured(trtx):
    trtx("calibrate detector.yaml images --sample 0 --set preprocess.divide=51")
    assert json.loads(Path("detector.int8.json").read_text())["scales"]["images"]["max"] == pytest.approx(
        5 / 127
    )


@pytest.mark.parametrize("method", ["entropy", "percentile", "max"])
def test_each_method_takes_its_own_scale_from_one_file(trtx, method):
    trtx("calibrate detector.yaml images --sample 0")
    path = Path("detector.int8.json")
    found = json.loads(path.read_text())
    found["scales"]["stem.act"] |= (distinct := {"entropy": 0.25, "percentile": 0.5, "max": 1.0})
    path.write_text(
        "\ufeff" + json.dumps(found, indent=4), newline="\r\n"
    )  # as an editor on Windows saves it
    trtx(f"{INT8} --set calibration_method={method}")
    assert scales_in("detector.engine")["stem.act"] == distinct[method]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--weights other.wts", "other weights"),
        ("--size 96x64", "size 64x96, not 96x64"),
        ("--set act=relu", "another netdef, or other params"),
        ("--set preprocess.divide=1", "other preprocessing"),
    ],
)
def test_a_file_from_another_model_is_refused_and_a_folder_is_measured_anew(trtx, flags, cause):
    weights.write(Path("other.wts"), models.random_weights("detector.yaml", seed=1))
    trtx("calibrate detector.yaml images --sample 0")
    assert cause in trtx(f"{INT8} {flags} --calibration detector.int8.json -o x.engine", status=2).err
    assert not Path("x.engine").exists()
    assert "calibrating on 4 images" in trtx(f"{INT8} {flags} --calibration images").err


def test_changed_images_are_measured_anew_and_a_broken_one_is_left_out(trtx):
    trtx(f"{INT8} --calibration images")
    Path("images/0.png").write_text("not a picture")
    done = trtx("calibrate detector.yaml images --json")
    assert "left out images/0.png" in done.err
    assert json.loads(done.out)["images"] == 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is not a calibration file"),
        (lambda text: "[]", "is not a calibration file"),
        (lambda text: "TRT-8600-EntropyCalibration2\nimages: 3c010a14\n", "names no weights"),
        (lambda text: text.replace('"trtx_calibration": 1', '"trtx_calibration": 2'), "format 2 is unknown"),
        (lambda text: text.replace('"max": ', '"max": -'), "scales.images.max"),
        (lambda text: text.replace('"fine.act"', '"gone"'), "fine.act is missing"),
        (lambda text: text.replace('"means": [\n', '"means": [1,'), "images is missing or damaged"),
    ],
)
def test_a_damaged_file_is_refused(trtx, damage, message):
    trtx("calibrate detector.yaml images -o scales.json --sample 0")
    Path("scales.json").write_text(damage(Path("scales.json").read_text()))
    err = trtx(f"{INT8} --calibration scales.json", status=2).err
    assert "scales.json: " in err and message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (INT8, "INT8 needs calibration"),
        (f"{INT8} --calibration absent", "no such folder"),
        (f"{INT8} --calibration images --set keep_fp16=corase", "did you mean coarse"),
        ("build detector.yaml --calibration images", "--calibration is for INT8"),
        ("calibrate detector.yaml", "needs images"),
        ("calibrate detector.yaml empty", "holds no images"),
        ("calibrate detector.yaml images -o detector.wts", "is in the way"),
        ("calibrate detector.yaml images --sample -1", "cannot be -1"),
        ("calibrate detector.yaml images --tolerance nan", "cannot be nan"),
        ("calibrate detector.yaml images --set keep_fp16=corase", "option keep_fp16"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(trtx, folder, line, message):
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    assert message in trtx(line, status=2).err
    assert before == {path: path.read_bytes() for path in folder.glob("*.*")}


@pytest.fixture
def fragile(folder):
    """One of b's channels is 500 times the others, and c undoes that. So c's input does not fit INT8."""
    path = models.write(folder, "plain", PLAIN)
    arrays = models.random_weights(path)
    arrays["b.weight"][0] *= 500
    arrays["c.weight"][:, 0] /= 500
    weights.write(folder / "plain.wts", arrays)


@pytest.mark.parametrize("by", ["block", "convolution"])
def test_the_report_names_the_fragile_layer(trtx, fragile, by):
    report = json.loads(trtx(f"calibrate plain.yaml images --json --by {by}").out)["sensitivity"]
    assert report["layers"][0]["layer"] == "c"
    assert [row["exempt"] for row in report["layers"]] == [True, False, False]
    assert report["keep_fp16"] == ["a", "c"]
    assert report["error_after"] < 0.05 < 0.5 < report["error"]


def test_rows_that_rounding_reorders_count_as_no_error(trtx, folder):
    ranked = """\
  cells: shuffle(d, to=[8, -1], second=[0, 2, 1])
  best as scores, rows: topk(max(cells, axes=[2], keep=true), k=100, axis=1)
  chosen: gather(cells, rows, axis=1)
outputs: [chosen]
"""
    models.write(folder, "ranked", PLAIN.replace("outputs: [d]\n", ranked))
    assert 0 < json.loads(trtx("calibrate ranked.yaml images --json").out)["sensitivity"]["error"] < 0.05


def test_the_printed_setting_cures_what_the_probe_finds(trtx, fragile):
    advice = trtx("calibrate plain.yaml images").out
    assert 'keep_fp16: ["a", "c"]' in advice
    flags = advice.split("or give ")[1]
    probe = "probe plain.yaml images/1.png --precision int8 --json"
    found = json.loads(trtx(probe, status=1).out)
    assert (found["first_divergence"], found["found_by"]) == ("c", "engine")
    trtx(f"{probe} {flags}")
    assert "nothing more needs exempting" in trtx(f"calibrate plain.yaml images {flags}").out


def test_a_healthy_detector_passes_the_probe_and_the_report(trtx):
    report = json.loads(trtx("calibrate detector.yaml images --json").out)["sensitivity"]
    assert {row["layer"] for row in report["layers"]} == {"fine", "coarse", "head"}
    assert 0 < report["error"] == report["error_after"] < 0.1
    assert "simulated INT8" in trtx("probe detector.yaml images/2.png --precision int8 --layer '*'").out


@pytest.mark.parametrize("more", [{}, {"keep_fp16": [], "batch": "1:2:4"}, {"keep_fp32": ["fine.bn"]}])
def test_rtx_builds_a_calibrated_detector(rtx, folder, more):
    settings = {"precision": "int8", "calibration": folder / "images", **more}
    manifest = api.build(folder / "detector.yaml", target="sm_89", **settings).manifest
    assert manifest.precision == "int8" and {"quantize", "dequantize"} <= {x.kind for x in manifest.layers}
