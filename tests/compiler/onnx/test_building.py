import json
import subprocess
import sys

import numpy as np
import pytest

import trtx
from tests.compiler.onnx.models import classifier, evaluate, for_rtx, model, noise, onnx, prepared
from trtx import TrtxError
from trtx.cli import main
from trtx.compiler import config
from trtx.nvidia import nvinfer

HALF = model("(float16[1,4] x) => (float16[1,4] y) { y = Relu(x) }")
QUANTISED = model(
    """(float[1,4] x) => (float[1,4] y) <float scale = {0.1}, int8 zero = {0}> {
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero)
    }"""
)
INPUTS = {"images": noise(1, 3, 4, 4)}


@pytest.fixture
def file(tmp_path):
    """A model whose every weight, its Reshape's too, lies in another file."""
    path, source = tmp_path / "my model.onnx", classifier()
    for tensor in source.graph.initializer:  # only raw data is moved out
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(source, path, save_as_external_data=True, location="my.data", size_threshold=0)
    return path


def test_external_data_is_read_from_beside_the_model(file, runner):
    found = runner(file, batch="1:1:2")(INPUTS)["logits"]
    np.testing.assert_allclose(found, evaluate(classifier(), INPUTS)["logits"], atol=1e-4)


def test_the_command_builds_an_engine_that_inspects(file, rtx, capsys):
    flags = ["--target", "sm_89", "--opt-level", "0", "--shape", "1x3x4x4:2x3x4x4:4x3x4x4"]
    assert main(["build", str(file), *flags]) == 0
    engine, page = str(file.with_suffix(".engine")), file.with_suffix(".html")
    assert capsys.readouterr().out == engine + "\n"
    assert main(["inspect", engine, "--html", str(page)]) == 0
    assert "from [1, 3, 4, 4] to [4, 3, 4, 4]" in capsys.readouterr().out
    assert "Conv_0" in page.read_text()
    assert main(["inspect", engine, "--json"]) == 0
    layers = {layer["name"]: layer for layer in json.loads(capsys.readouterr().out)["manifest"]["layers"]}
    assert (layers["Conv_0"]["kind"], layers["Conv_0"]["inputs"]) == ("convolution", ["images"])
    assert {layer["block"] for layer in layers.values()} >= {"images", "Conv_0", "batch", "MatMul_2"}


@pytest.mark.gpu
def test_its_engine_runs_benches_and_inspects_in_fp16(file, tensorrt, capsys):
    engine, tensor = str(file.with_suffix(".engine")), file.with_suffix(".npy")
    np.save(tensor, INPUTS["images"])
    assert main(["build", str(file), "--opt-level", "0", "--batch", "1:1:2"]) == 0
    capsys.readouterr()
    results = []
    for command in (["run", engine, str(tensor)], ["bench", engine], ["inspect", engine, "--profile"]):
        assert main([*command, "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    expected = evaluate(classifier(), INPUTS)["logits"]
    np.testing.assert_allclose(results[0]["outputs"]["logits"], expected, atol=0.1)
    assert results[1]["images_per_second"] > 0
    assert results[2]["profile"]["milliseconds"] > 0


def test_half_inputs_stay_half_and_outputs_are_float(rtx):
    manifest = for_rtx(HALF).manifest
    types = (manifest.precision, manifest.inputs[0].dtype, manifest.outputs[0].dtype)
    assert types == ("fp16", "float16", "float32")


def test_weights_that_are_listed_as_inputs_are_not_inputs(rtx):
    source = classifier()
    source.graph.input.append(onnx.helper.make_tensor_value_info("fc", onnx.TensorProto.FLOAT, (32, 5)))
    assert [tensor.name for tensor in for_rtx(source).manifest.inputs] == ["images"]


@pytest.mark.parametrize(
    ("source", "asked", "weakly_typed", "strongly_typed"),
    [
        (classifier(), None, "fp16", "fp32"),
        (classifier(), "fp32", "fp32", "fp32"),
        (classifier(), "fp16", "fp16", "keeps the model's own types"),
        (classifier(), "int8", "QuantizeLinear", "QuantizeLinear"),
        (HALF, "fp32", "make it FP16", "make it FP16"),
        (QUANTISED, None, "int8", "int8"),
    ],
)
def test_what_the_precision_can_do(source, asked, weakly_typed, strongly_typed):
    from trtx.compiler.onnx.engine import choose_precision

    loaded = config.load(source.SerializeToString(), {"precision": asked})
    for number, expected in (("10.3.0", weakly_typed), ("11.1.0", strongly_typed)):
        try:
            found = choose_precision(prepared(source)[0], loaded, nvinfer.Version(False, number))
            assert found == expected
        except TrtxError as error:
            assert expected in error.cause


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["build", "--backend", "cpu"], "only TensorRT builds an ONNX model"),
        (["probe", "noise:1", "--backend", "cpu"], "this needs a netdef"),
        (["inspect"], "then run, bench or inspect the engine"),
        (["build", "--weights", "a.wts"], "option weights: weights does not apply"),
        (["build", "--set", "classes=3"], "classes does not apply"),
        (["build", "--set", "cut=Conv_0"], "cut does not apply"),
    ],
)
def test_what_needs_a_netdef_is_refused(command, message, file, capsys):
    assert main([command[0], str(file), *command[1:]]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("my model.onnx", lambda data: None, "no such ONNX file"),
        ("my model.onnx", lambda data: b"", "is not an ONNX model"),
        ("my model.onnx", lambda data: data[: len(data) // 2], "is truncated"),
        ("my model.onnx", lambda data: b"PK\3\4" + data, "is not an ONNX model"),
        ("my model.onnx", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("my model.onnx", lambda data: data.replace(b"my.data", b"../data"), "ONNX does not allow"),
        ("my.data", lambda data: None, "in my.data, which is missing"),
        ("my.data", lambda data: data[:-1], "in my.data, which is truncated"),
    ],
)
def test_a_broken_file_is_named(name, damage, message, file):
    path = file.with_name(name)
    content = damage(path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(TrtxError, match=message):
        prepared(file)


def test_bytes_cannot_have_external_data(file):
    with pytest.raises(TrtxError, match="give the model's path"):
        prepared(file.read_bytes())


@pytest.mark.parametrize("name", ["my model.onnx", "my.data"])
def test_the_engine_overwrites_no_source(name, file, rtx):
    with pytest.raises(TrtxError, match="its own source"):
        for_rtx(file, file.with_name(name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(int64[1,4] ids) => (float[1,4] y) { y = Cast<to=1>(ids) }", "ids is int64.*\n.*float input"),
        ("(uint8[1,4] x) => (float[1,4] y) { y = Cast<to=1>(x) }", "x is uint8"),
        ("(float x) => (float y) { y = Relu(x) }", "x has no axes"),
        ("(float[1,4] x) => (int64[2,N] y) { y = NonZero(x) }", "depend on the data"),
        ("(float[1,4] x) => (float[1,4] y) { y = Add(x, nothing) }", "cannot parse"),
        ("(float[1,4] x) => (float[1,4] y) { y = custom.Unheard(x) }", "(?s)Unheard.*onnx_plugins"),
    ],
)
def test_a_model_that_cannot_run_is_refused(text, message, rtx):
    with pytest.raises(TrtxError, match=message):
        for_rtx(model(text))


def test_without_the_onnx_package_it_says_to_install_it(file):
    script = "import sys; sys.modules['onnx'] = None; from trtx.cli import main; sys.exit(main(sys.argv[1:]))"
    done = subprocess.run([sys.executable, "-c", script, "build", file], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, "  pip install onnx")


def test_onnx_settings_do_not_go_with_a_netdef():
    with pytest.raises(TrtxError, match="input_shapes does not go with a netdef"):
        trtx.build("samples/slice", backend="cpu", input_shapes={"x": "1x4x3x6"})
