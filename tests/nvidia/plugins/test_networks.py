"""Plugins in netdefs and in engines. The same tests run on the CPU and on a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import trtx
from tests import models
from tests.primitives import assert_close
from trtx import TrtxError, weights
from trtx.compiler import config, model, passes
from trtx.compiler import tensorrt as builder
from trtx.nvidia import nvinfer
from trtx.reference import stored

NETWORK = """\
netdef: 1
plugins: [customScalar, customLeakyReLU, Equal, subsample.py, polynomial.py]
defaults:
  customLeakyReLU: {alpha: 0.25}
define:
  Mixed(x, *, c, act):
    conv: act(Conv(c=c))
inputs:
  x: [3, 8, 12]
layers:
  first: Mixed(x, c=4, act=customLeakyReLU)
  moved: customScalar(scalar=1, scale=-0.5)
  small: Subsample(gain=3)
  curved: polynomial(terms=[1, -1, 0.125], negate=true)
  y: Conv(c=2)
  same: Equal(x, relu(x)) + Equal(x, abs(x))
outputs: [y, same]
"""
DYNAMIC = {"batch": "1:2:3", "size": "4:8x12:32", "opt_level": 0}
RELOAD = """\
import sys, numpy, trtx
numpy.savez("found.npz", **trtx.load(sys.argv[1]).infer(numpy.load("x.npy")))
print("torch" in sys.modules, "trtx.netdef" in sys.modules)
"""


@pytest.fixture
def network(folder):
    return models.write(folder, "mixed", NETWORK)


def eighths(*shape):
    return np.random.default_rng(0).integers(-16, 17, shape).astype(np.float32) / 8


def assert_right(found, x, network, tolerance):
    arrays = weights.read(network.with_suffix(".wts")).arrays
    a = np.einsum("oc,nchw->nohw", arrays["first.conv.weight"].reshape(4, 3), x)
    b = ((np.where(a > 0, a, a / 4) + 1) * -0.5)[:, :, ::2, ::2] * 3
    y = np.einsum("oc,nchw->nohw", arrays["y.weight"].reshape(2, 4), -(1 - b + b * b / 8))
    assert_close(found["y"], y, tolerance)
    np.testing.assert_array_equal(found["same"], 2 * (x >= 0))


def reloaded(engine, x, **environment):
    """In a new process, in an empty folder."""
    away = engine.parent / "away"
    away.mkdir(exist_ok=True)
    np.save(away / "x.npy", x)
    paths = [str(Path(trtx.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, "-c", RELOAD, engine]
    done = subprocess.run(command, cwd=away, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.load(away / "found.npz"), done.stdout.split()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_a_network_of_plugins_runs_at_any_size(network, backend, precision, tolerance):
    predictor = trtx.load(trtx.build(network, backend=backend, precision=precision, **DYNAMIC))
    for shape in ((1, 3, 4, 4), (2, 3, 8, 12), (3, 3, 32, 18)):
        assert_right(predictor.infer(eighths(*shape)), eighths(*shape), network, tolerance)


def test_a_new_process_needs_only_the_engine_and_its_manifest(network, backend, folder):
    engine = trtx.build(network, folder / "mixed.engine", backend=backend, precision="fp32", **DYNAMIC)
    for path in folder.glob("*.py"):
        path.unlink()
    x = eighths(2, 3, 6, 10)
    found, imported = reloaded(engine.path, x, TRTX_TRUST="1" if backend == "cpu" else "")
    assert_right(found, x, network, 1e-4)
    assert imported == [str(backend == "cpu"), "False"]


def test_engines_from_before_and_after_an_edit_run_side_by_side(folder, backend):
    path, x = folder / "subsample.py", np.abs(eighths(1, 3, 8, 12))
    before = trtx.build("net.yaml", backend=backend, precision="fp32", opt_level=0)
    path.write_text(path.read_text().replace("x[offset] *", "x[offset] +").replace("] * gain", "] + gain"))
    after = trtx.build("net.yaml", backend=backend, precision="fp32", opt_level=0)
    old, new = trtx.load(before), trtx.load(after)
    np.testing.assert_array_equal(old.infer(x)["y"], x[:, :, ::2, ::2] * 0.5)
    np.testing.assert_array_equal(new.infer(x)["y"], x[:, :, ::2, ::2] + 0.5)


def test_a_probe_reads_plugins_layers(command, backend):
    report = command(f"probe net.yaml noise:1 --backend {backend} --precision fp16 --json --save read").out
    assert json.loads(report)["first_divergence"] is None
    small, y = np.load("read/small.npy"), np.load("read/y.npy")
    assert small.shape == (1, 3, 4, 6)
    assert_close(y, np.where(small > 0, small, small / 10), 2e-3)


def test_keep_fp32_lets_a_plugin_pass_what_fp16_cannot_hold(folder, backend):
    (folder / "big.yaml").write_text(
        "netdef: 1\nplugins: customScalar\ninputs: {x: [5]}\noutputs: [y]\nlayers:\n"
        "  up: customScalar(scale=1e6)\n  down: customScalar(scale=1e-6)\n  y: customScalar(scalar=1)\n"
    )
    engine = trtx.build("big.yaml", backend=backend, precision="fp16", keep_fp32=["up", "down"], opt_level=0)
    assert_close(trtx.load(engine).infer(eighths(1, 5))["y"], eighths(1, 5) + 1, 2e-3)


def test_inspect_shows_each_call(command):
    assert "add_plugin([x], Subsample(step=2, gain=0.5))" in command("inspect net.yaml --calls").out


def test_a_strongly_typed_network_casts_the_result_back_to_fp16(folder):
    graph = passes.to_half(model.unbound(config.load("net.yaml")).graph)
    for version, methods in (
        ("10.3", "input plugin plugin"),
        ("11.1", "input cast plugin cast plugin cast cast"),
    ):
        steps = builder.lower(graph, nvinfer.Version(False, version)).steps
        assert [step.method for step in steps] == methods.split()


def test_rtx_says_that_it_has_no_plugins(command, rtx):
    refusal = command("build net.yaml --target sm_89 -o net.engine", status=2).err
    assert "has no plugins, and this needs Subsample" in refusal
    assert "--decode" not in refusal


@pytest.mark.parametrize(
    ("listed", "line", "message"),
    [
        ("Equal", "Equal(x, flatten())", r"(?s)5: Equal cannot take \[1,3,4\] and \[1,12\].*one shape"),
        ("Equal", "Equal(x)", "5: Equal needs b"),
        ("Equal", "Equal(x, 0)", "5: Equal's b is 0"),
        ("customScalar", "customScalar(scael=2)", r"(?s)5: .*no setting scael.*did you mean scale"),
        ("customScalar", "customScalar(scale=x)", "5: customScalar's scale is not a fixed number"),
        ("subsample.py", "Subsample(step=1.5)", r"(?s)5: Subsample's step is 1.5.*whole number"),
        ("subsample.py", "Subsample()", r"(?s)5: Subsample cannot take \[1,3,4\].*subsample.py:17: Value"),
        ("polynomial.py", "polynomial(terms=[1, 2])", r"(?s)5: .*a list of 3 numbers"),
        ("Equal, equal", "x + 1", "2: two plugins are named Equal"),
        ("Eqal", "x + 1", r"(?s)2: no shipped plugin is named Eqal.*did you mean Equal"),
        ("absent.py", "x + 1", "2: there is no plugin file"),
        ("[Equal]", "x + 1", "2: a plugin is a name"),
        ("", "Equal(x, x)", r"(?s)5: no block or function is named Equal.*plugins: \[Equal\]"),
    ],
)
def test_a_mistake_in_the_netdef_is_named(folder, listed, line, message):
    text = f"netdef: 1\nplugins: [{listed}]\ninputs: {{x: [3, 4]}}\nlayers:\n  y: {line}\noutputs: [y]\n"
    (folder / "wrong.yaml").write_text(text)
    with pytest.raises(TrtxError, match=message):
        model.unbound(config.load("wrong.yaml"))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("x[:, :, ::step]", r"subsample.py:21: Subsample's reference gives \[1,3,4,12\], not \[1,3,4,6\]"),
        ("x.abs()", r"(?s)subsample.py:23: AttributeError.*torch=True"),
    ],
)
def test_a_mistake_in_the_reference_is_named(folder, new, message):
    path = folder / "subsample.py"
    path.write_text(path.read_text().replace("x[:, :, ::step, ::step]", new))
    with pytest.raises(TrtxError, match=message):
        trtx.load(trtx.build("net.yaml", backend="cpu")).infer(eighths(1, 3, 8, 12))


def test_a_reference_may_work_in_place(folder):
    path, x = folder / "polynomial.py", eighths(1, 5)
    path.write_text(path.read_text().replace("    return (terms", "    x += 1\n    return (terms"))
    (folder / "both.yaml").write_text(
        "netdef: 1\nplugins: polynomial.py\ninputs: {x: [5]}\nlayers: {y: polynomial(x) - x}\noutputs: y\n"
    )
    np.testing.assert_array_equal(trtx.load(trtx.build("both.yaml", backend="cpu")).infer(x)["y"], 1.5)


def test_int8_leaves_plugins_in_fp16(folder):
    lines = (
        "  a: CBR(c=8, k=3, act=customLeakyReLU)\n  b: CBR(c=8, k=3, act=customLeakyReLU)\n  y: Conv(c=2)\n"
    )
    text = f"netdef: 1\nplugins: customLeakyReLU\ninputs: {{x: [3, 16, 16]}}\nlayers:\n{lines}outputs: y\n"
    path, frame = models.write(folder, "small", text), models.frame(16, 16)
    (folder / "images").mkdir()
    cv2.imwrite("images/a.png", frame)
    rounded = trtx.build(path, backend="cpu", precision="int8", calibration="images")
    assert [stored.loads(rounded.plan)[name].dtype for name in ("b.conv#bn", "b.act")] == ["int8", "float16"]
    x = frame[None, :, :, ::-1].transpose(0, 3, 1, 2) / 255
    assert_close(
        trtx.load(rounded).infer(x)["y"], trtx.load(trtx.build(path, backend="cpu")).infer(x)["y"], 0.1
    )
