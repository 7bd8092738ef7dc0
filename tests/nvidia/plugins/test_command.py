"""`trtx plugin test` and `trtx plugin build`."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import trtx
from tests.headers import ROOTS
from trtx.analysis import plugin_tests
from trtx.formats import manifest
from trtx.nvidia import cuda, plugins
from trtx.nvidia.plugins import compiler

ENGINES = {"customScalar": 12, "customLeakyReLU": 12, "Equal": 4, "subsample.py": 2}  # in each precision


@pytest.mark.parametrize("name", ENGINES)
def test_the_examples_pass(command, backend, name):
    out = command(f"plugin test {name} --backend {backend}").out
    assert len(re.findall(r"(?m)^\[n", out)) == ENGINES[name] * (1 if backend == "cpu" else 2)
    assert (
        "was not run" if backend == "cpu" else f"equals its reference in {2 * ENGINES[name]} engines"
    ) in out
    assert re.findall(r"rank (\d) was left out", out) == (["1", "2", "3"] if name == "subsample.py" else [])
    assert ("[n,12,12*i,12*j]" if name == "subsample.py" else "[n,c,h,w]") in out


@pytest.mark.gpu
def test_a_wrong_kernel_fails(command, folder, with_plugins, tensorrt):
    path = folder / "subsample.py"
    path.write_text(path.read_text().replace("x[offset] *", "x[offset] +"))
    assert "differs from its reference in 4 of 4 engines" in command("plugin test subsample.py", status=1).out


def test_a_kernel_that_does_not_compile_is_shown(command, folder, backend):
    path = folder / "subsample.py"
    path.write_text(path.read_text().replace("fields.gain", "fields.gian"))
    refusal = command(f"plugin test subsample.py --backend {backend}", status=2).err
    assert re.search(r'Subsample\(9\): error: .* no member "gian"', refusal)


def test_inputs_of_different_shapes_need_test_shapes(command, folder):
    text = (
        "import trtx\n"
        "def shape(x, bias):\n    assert bias == x[-1:] and len(x) > 1\n    return x\n"
        "@trtx.plugin('TRTX_KERNEL {{}}', shape=shape, {})\ndef biased(x, bias):\n    return x + bias\n"
    )
    (folder / "biased.py").write_text(text.format(""))
    assert "test_shapes" in command("plugin test biased.py --backend cpu", status=2).err
    (folder / "biased.py").write_text(text.format("test_shapes=[[(2, 5, 3), (3,)]]"))
    assert "[2,5,3] [3]" in command("plugin test biased.py --backend cpu").out


@pytest.mark.parametrize(
    ("actual", "expected", "apart"),
    [
        ([np.nan, np.inf, 0.5], [np.nan, np.inf, 0.25], 0.25),
        ([101], [100], 0.01),
        ([np.nan], [1], np.inf),
        ([1], [np.nan], np.inf),
        ([1], [np.inf], np.inf),
        ([1, 1], [1], np.inf),
    ],
)
def test_a_difference_counts_nan_and_infinity(actual, expected, apart):
    assert plugin_tests.difference(np.array(actual, float), np.array(expected, float)) == apart


@pytest.mark.parametrize("name", [*plugins.shipped(), "YoloLayer_TRT"])
@pytest.mark.parametrize("root", ROOTS or [None])
def test_the_libraries_compile(command, monkeypatch, root, name):
    if root is None or compiler.find_nvcc() is None:
        pytest.skip("needs nvcc, and TRTX_TEST_HEADERS: folders that each hold a TensorRT's include/")
    major = re.search(r"MAJOR\w* +(\d+)", Path(root, "include/NvInferVersion.h").read_text())[1]
    monkeypatch.setenv("TENSORRT_ROOT", root)
    monkeypatch.setenv("TRTX_CACHE", "cache")
    assert command(f"plugin build {name} -o lib --target 8.7 --tensorrt {major}").out == f"lib/lib{name}.so\n"
    library = ctypes.CDLL(str(Path(f"lib/lib{name}.so").absolute()))
    assert hasattr(library, "trtx_alias")
    assert not hasattr(library, "trtx_kernel")  # or one plugin's kernel could stand in for another's


@pytest.mark.gpu
def test_an_engines_libraries_are_written(command, with_plugins, tensorrt):
    command("build net.yaml -o net.engine --opt-level 0 --plugin cpp")
    paths = command("plugin build net.engine -o lib").out.split()
    assert paths == ["lib/libSubsample.so", "lib/libcustomLeakyReLU.so"]
    assert command("plugin build subsample.py").out == "libSubsample.so\n"
    assert Path("libSubsample.so").read_bytes() == Path(paths[0]).read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build cpu.engine", "needs no plugin library"),
        ("build python.engine", "--plugin cpp"),
        ("build cpu.engine --target sm_89", "leave out --target"),
        ("build absent.engine", "no such engine"),
        ("build --tensorrt 10", "no NVIDIA GPU was found"),
        ("build --tensorrt 10 --target ampere", "--target ampere names no GPU"),
        ("build customScalr", "did you mean customScalar"),
        ("test YoloLayer_TRT", "trtx probe"),
    ],
)
def test_refusals(command, folder, monkeypatch, line, message):
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    engine = trtx.build("net.yaml", "cpu.engine", backend="cpu")
    used = {"plugins": (plugins.record(plugins.YOLO_LAYER, "python"),)}
    manifest.Engine(engine.plan, engine.manifest.model_copy(update=used)).save("python.engine")
    assert message in command(f"plugin {line}", status=2).err
    assert not list(folder.glob("*.so"))


def test_rtx_is_not_taken_for_the_tensorrt_to_build_for(command, rtx):
    assert "has no plugins" in command("plugin build --target sm_89", status=2).err
