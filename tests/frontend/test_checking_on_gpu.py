"""A build's check, on real TensorRT. Run with -s to see the distances, and the seconds that it adds."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests import models
from trtx import cli, weights
from trtx.formats.manifest import read_engine
from trtx.frontend import building
from trtx.nvidia.plugins import registry, yolo_layer

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tensorrt")]

FUSED = ["--set", "tuning.fuse=always"]  # as a default build mostly is, and far quicker to build


@pytest.fixture
def build(tmp_path, capsys):
    """Runs `trtx build`, and returns its exit code, what it said and the engine's path."""

    def built(name, *flags):
        path = tmp_path / "checked.engine"
        code = cli.main(list(map(str, ["build", name, "-o", path, "--opt-level", "0", *flags])))
        said = capsys.readouterr().err
        with capsys.disabled():
            print(f"\n{said}")
        return code, said, path

    return built


def assert_passes_at_once(code, said, path):
    assert code == 0, said
    assert re.search(r"checked in [\d.]+ s", said), said
    assert "building again" not in said, said
    assert "only the engine's outputs" not in said, said
    assert "has not written" not in said, said
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "precision"),
    [("yolov5n", "fp16"), ("yolov5n", "int8"), ("yolo26n-seg", "fp16"), ("yolo11n-pose", "fp16")],
)
def test_a_real_model_passes(name, precision, build, data, tmp_path):
    converted = weights.export(data / f"models/{name}.pt", tmp_path / "real.wts")
    flags = ["--calibration", data / "images/calibration"] if precision == "int8" else FUSED
    assert_passes_at_once(*build(name, "--weights", converted, "--precision", precision, *flags))


@pytest.mark.parametrize(("name", "sizes"), [("yolov8n-obb", {"width": 0.125}), ("resnet18", {})])
def test_a_task_with_no_real_weights_at_hand_passes(name, sizes, build, tmp_path):
    settings = {"size": "64x96", "classes": 3, **sizes}
    arrays = models.random_weights(name, **settings)
    arrays = {key: x * 0.7 if x.ndim == 4 else x for key, x in arrays.items()}  # FP16 must not overflow
    arrays |= {key: np.arange(16) / 4 for key in arrays if ".dfl." in key}
    weights.write(tmp_path / "random.wts", arrays)
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    assert_passes_at_once(*build(name, "--weights", tmp_path / "random.wts", *flags, *FUSED))


@pytest.mark.parametrize("flags", [("--precision", "fp32"), ("--batch", "1:2:4"), ("--layout", "tensorrtx")])
def test_other_kinds_of_engine_pass(flags, build, tmp_path):
    assert_passes_at_once(*build(models.detector(tmp_path), *flags))


@pytest.fixture
def wrong_plugin(monkeypatch):
    """The real kernel is given anchors that are a quarter too large."""
    right = yolo_layer.use

    def use(*arguments):
        made = right(*arguments)
        return replace(made, fields={**made.fields, "table": made.fields["table"] * np.float32(1.25)})

    monkeypatch.setattr(yolo_layer, "use", use)


def test_a_wrong_plugin_is_replaced_by_layers(wrong_plugin, build, tmp_path):
    code, said, path = build(models.detector(tmp_path))
    assert code == 0, said
    assert "building again without YoloLayer_TRT" in said, said
    assert "YoloLayer_TRT" not in [plugin.name for plugin in read_engine(path).manifest.plugins]


def test_a_wrong_plugin_that_was_asked_for_is_exit_1(wrong_plugin, build, tmp_path):
    code, said, path = build(models.detector(tmp_path), "--decode", "plugin")
    assert (code, path.exists()) == (1, False), said
    assert "trtx probe " in said
    code, said, path = build(models.detector(tmp_path), "--decode", "plugin", "--no-check")
    assert (code, path.exists()) == (0, True), said


def test_a_plugin_that_does_not_compile_is_replaced_by_layers(build, tmp_path, monkeypatch):
    broken = replace(yolo_layer.YOLO_LAYER, kernel="this is not CUDA")
    monkeypatch.setattr(yolo_layer, "YOLO_LAYER", broken)
    monkeypatch.setattr(registry, "_registered", {})
    code, said, _ = build(models.detector(tmp_path))
    assert code == 0, said
    assert "building again without YoloLayer_TRT" in said, said


OVERREADING = """
import trtx

KERNEL = '''TRTX_KERNEL {
    const long long i = thread_index(), count = call.output.size();
    if (i < count) call.result()[i] = call.inputs[0][i] + 0.f * call.inputs[0][i + call.fields.past * count];
}'''

@trtx.plugin(KERNEL)
def copied(x, *, past=0):
    return x
"""


@pytest.mark.parametrize("past", [0, 1])
@pytest.mark.parametrize("route", ["netdef", "onnx"])
def test_a_read_of_unwritten_memory_gets_a_warning(route, past, build, tmp_path, monkeypatch):
    """The plugin's input lies in the scratch memory, which is aligned to far more than its 32 bytes."""
    monkeypatch.setenv("TRTX_TRUST", "1")
    (tmp_path / "mine.py").write_text(OVERREADING)
    if route == "netdef":
        source, flags = tmp_path / "net.yaml", []
        layers = f"layers:\n  a: copied(x)\n  y: copied(past={past})\n"
        source.write_text(f"netdef: 1\nplugins: [mine.py]\ninputs: {{x: [8]}}\n{layers}outputs: [y]\n")
    else:
        from tests.compiler.onnx.models import model

        source, flags = tmp_path / "net.onnx", ["--set", f"onnx_plugins={tmp_path / 'mine.py'}"]
        nodes = f"a = custom.copied(x) y = custom.copied<past={past}>(a)"
        source.write_bytes(model(f"(float[1,8] x) => (float[1,8] y) {{ {nodes} }}").SerializeToString())
    code, said, path = build(source, "--precision", "fp32", *flags)
    assert (code, path.exists()) == (0, True), said
    assert ("reads memory that it has not written, so y may be" in said) == bool(past), said


def test_an_onnx_engine_that_does_not_run_is_refused(build, tmp_path, monkeypatch):
    from tests.compiler.onnx.models import classifier

    def cut_short(*arguments):
        engine = whole(*arguments)
        return replace(engine, plan=engine.plan[:100])

    whole = building.build_config
    monkeypatch.setattr(building, "build_config", cut_short)
    (tmp_path / "net.onnx").write_bytes(classifier().SerializeToString())
    code, said, path = build(tmp_path / "net.onnx", "--set", "task=classify")
    assert (code, path.exists()) == (1, False), said
    assert "the new engine does not run" in said
