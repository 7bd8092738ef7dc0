"""Existing libraries, and TensorRT's registry."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import trtx
from tests.nvidia.plugins.test_networks import eighths, reloaded
from trtx import TrtxError
from trtx.compiler import config, model, passes
from trtx.compiler import tensorrt as builder
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.plugins import compiler, records
from trtx.nvidia.plugins.fields import field_collection, warn_of_unknown_fields

ENTRY = "library: libother.so, name: Other_TRT, version: 7, fields: {step: int32, gain: float32, mode: char}"
CALL = "Other_TRT(x, step=1, gain=-2)"


def netdef(folder, call=CALL, entry=ENTRY):
    path = folder / "other.yaml"
    path.write_text(
        f"netdef: 1\nplugins: [{{{entry}}}]\ninputs: {{x: [3, 4, 6]}}\nlayers:\n  y: {call}\noutputs: y\n"
    )
    return path


@pytest.fixture
def other(folder, with_plugins):
    """libother.so, which trtx knows only as a file."""
    definition = replace(plugins.load("subsample.py")["Subsample"].definition, name="Other_TRT", version="7")
    architecture = cuda.open_driver().architecture if cuda.device_count() else "sm_90"
    shutil.copy(compiler.library(definition, nvinfer.version().major, architecture), folder / "libother.so")
    return plugins.Library("Other_TRT", "7", str(folder / "libother.so"))


def test_a_call_passes_the_fields_that_it_gives_in_their_stated_types(folder):
    path = netdef(folder, "Other_TRT(x, relu(x), step=[1, 2], mode='ab', output_shape=[x.c * 2])")
    graph = model.unbound(config.load(path)).graph
    assert graph["y"].shape == (1, 6)
    steps = builder.lower(passes.to_half(graph), nvinfer.Version(False, "11.1")).steps
    ((inputs, use),) = [step.arguments for step in steps if step.method == "plugin"]
    assert [x.step.arguments[1].name for x in inputs] == ["FLOAT", "FLOAT"]
    assert use.definition == plugins.Library("Other_TRT", "7", str(folder / "libother.so"))
    given = {name: (array.dtype.name, array.tobytes()) for name, array in use.fields.items()}
    assert given == {"step": ("int32", np.int32([1, 2]).tobytes()), "mode": ("uint8", b"ab\0")}


@pytest.mark.parametrize(
    ("call", "entry", "message"),
    [
        (CALL, ENTRY, "5: Other_TRT is from a compiled library, so it cannot run on the CPU"),
        ("Other_TRT(step=0.5)", ENTRY, r"(?s)5: Other_TRT's step is 0.5.*that int32 holds"),
        ("Other_TRT(mode=1)", ENTRY, r"(?s)5: .*text in quotes"),
        ("Other_TRT(gian=1)", ENTRY, "did you mean gain"),
        (CALL, ENTRY.replace("float32", "flaot32"), r"(?s)2: no field type.*float32"),
        (CALL, ENTRY.replace("version", "verison"), r"(?s)2: .*did you mean version"),
        (CALL, "library: libother.so", "2: a plugin library needs its file and the plugin's name"),
    ],
)
def test_a_mistake_is_named(folder, call, entry, message):
    with pytest.raises(TrtxError, match=message):
        trtx.build(netdef(folder, call, entry), backend="cpu")


def test_a_library_is_found_beside_the_engine_or_where_it_was(tmp_path):
    first, engine = tmp_path / "libother.so", tmp_path / "moved/a.engine"
    recorded = plugins.record(plugins.Library("Other_TRT", "7", str(first)), "cpp")
    with pytest.raises(TrtxError, match=r"put libother\.so beside the engine"):
        records.recorded(recorded, engine)
    engine.parent.mkdir()
    for path in (first, engine.with_name(first.name)):
        path.touch()
        assert records.recorded(recorded, engine).path == str(path)


def test_loading_is_checked(other, folder, monkeypatch, caplog):
    monkeypatch.setenv("TRTX_TRUST", "")
    with pytest.raises(TrtxError, match="--trust"):
        plugins.register(other, "sm_90")
    monkeypatch.setenv("TRTX_TRUST", "1")
    assert plugins.register(other, "sm_90") == "cpp"
    warn_of_unknown_fields(nvinfer.plugin_creator("Other_TRT", "7"), {"gian": np.ones(1), "step": np.ones(1)})
    assert "no field gian; did you mean gain?" in caplog.text
    assert "lists step as INT32, not float64" in caplog.text
    (folder / "libtext.so").write_text("text")
    for changes, message in (
        ({"version": "8"}, "registers no Other_TRT version 8"),
        ({"path": str(folder / "libtext.so")}, "has loaded another build of Other_TRT"),
        ({"path": str(folder / "libtext.so"), "name": "Text"}, "does not load"),
        ({"path": str(folder / "absent.so")}, "cannot be read"),
    ):
        with pytest.raises(TrtxError, match=message):
            plugins.register(replace(other, **changes), "sm_90")


def test_the_onnx_parser_can_make_a_plugin_from_its_own_fields(with_plugins):
    definition = plugins.load("customScalar")["customScalar"].definition
    architecture = cuda.open_driver().architecture if cuda.device_count() else "sm_90"
    for _ in range(2):
        with plugins.offered(definition, architecture, "cpp") as recorded:
            fields, _kept = field_collection({"scalar": np.int32([3])})
            made = nvinfer.plugin_creator("customScalar", "1").create_plugin("layer", fields)
        assert nvinfer.plugin_creator("customScalar", "1") is None
        assert made.plugin_version == recorded.version == definition.version
        assert np.frombuffer(bytes(made.serialize()), np.float32)[-2:].tolist() == [3, 1]


@pytest.mark.gpu
def test_an_engine_calls_the_library_and_finds_it_again(other, folder, tensorrt):
    with pytest.raises(TrtxError, match=r"5: TensorRT makes y \[1,3,4,6\], not \[1,3,2,3\]"):
        trtx.build(netdef(folder, "Other_TRT(x, output_shape=[3, 2, 3])"), precision="fp32")
    x = eighths(2, 3, 4, 6)
    for precision in ("fp16", "fp32"):
        engine = trtx.build(netdef(folder), precision=precision, batch="1:2:3", opt_level=0)
        np.testing.assert_array_equal(trtx.load(engine).infer(x)["y"], -2 * x)
    saved = engine.save(folder / "moved/other.engine")
    assert plugins.write_libraries(saved, folder / "moved") == [folder / "moved/libother.so"]
    (folder / "libother.so").unlink()
    found, imported = reloaded(saved.path, x, TRTX_TRUST="")
    np.testing.assert_array_equal(found["y"], -2 * x)
    assert imported == ["False", "False"]
