"""A layer's spec: as data, in the C++ host code on the CPU, and on a GPU with and without TensorRT."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.nvidia.bindings.heads import laid_out
from tests.nvidia.plugins import everything
from tests.nvidia.plugins.everything import DEFINITION, FIELDS
from trtx import TrtxError
from trtx.graph import BATCH, dims
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.cuda import nvrtc
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins import Format, LayerSpec, Size, compiler
from trtx.nvidia.plugins.definition import host_fields
from trtx.nvidia.plugins.fields import field_collection
from trtx.nvidia.plugins.launch import Launcher, Operand

HEADERS = [root for root in os.environ.get("TRTX_TEST_HEADERS", "").split(os.pathsep) if root]
HOST_CALLS = """\
cut short: refused
upload 2000000 ending 43
allow 65536
load cubin
load cubin
allow 65536
workspace 16
launch 1 1 4 65536
launch 1 1 32 0
launch 3 1 64 0 weights 1012 1:3x7 3:3x7 5:2x2
workspace 48
launch 1 3 4 65536
launch 1 1 32 0
dependent launch 3 3 64 65536 weights 2000968 1:3x7 3:3x7 5:2x2
shape 3 5 3 7
shape 3 4
shape 3 2 2
shape 3 39 6
stored 524
launch 2 1 256 0
free
unload
unload
"""


def polynomial_fields():
    """Those of a layer with no spec. Inputs of [3,5,3,7] and [3,4] give [3,39,6]."""
    shapes = [(BATCH, 5, dims.symbol("h"), dims.symbol("w")), (BATCH, 2 * dims.symbol("n"))]
    return host_fields(lambda x, y: (x[0], 2 * x[2] * x[3] + y[1] // 2 - 5, 6), shapes, Format.HALF)


def test_a_spec_survives_its_encoding():
    spec = everything.spec(b"cubin")
    read = LayerSpec.from_fields(spec.use(DEFINITION, FIELDS).fields)
    assert (read.launches[3], read.weights) == (spec.launches[3], spec.weights)
    np.testing.assert_array_equal(read.encode(), spec.encode())


def test_a_layer_with_no_spec_has_one_thread_for_each_element_of_one_output():
    spec = LayerSpec.from_fields(polynomial_fields())
    (output,), (launch,) = spec.outputs, spec.launches
    assert [size.evaluate([(3, 5, 3, 7), (3, 4)]) for size in output.shape] == [3, 39, 6]
    assert [spec.format(position, 2) for position in range(3)] == [Format.HALF, Format.HALF, Format.FLOAT]
    assert (launch.grid[0].evaluate([], elements=257), launch.block) == (2, 256)


def test_a_graphs_size_is_found_from_the_inputs():
    h, w = dims.symbol("h"), dims.symbol("w")
    shapes = [(BATCH, 8, 4 * h, 4 * w + 1)]
    assert Size.of(4 * h, shapes) == Size.input(0, 2)
    assert Size.of(3 * h * w + BATCH + 1, shapes).evaluate([(2, 8, 20, 29)]) == 3 * 5 * 7 + 2 + 1
    with pytest.raises(TrtxError, match="cannot find depth"):
        Size.of(dims.symbol("depth"), shapes)


@pytest.mark.parametrize("source", [DEFINITION.device_source, everything.CUBIN], ids=["compiled-in", "cubin"])
def test_nvrtc_compiles_the_kernels(source):
    assert nvrtc.find("sm_90").compile(source, "sm_90").startswith(b"\x7fELF")


def test_a_dependent_launch_is_described_to_the_driver():
    bindings = pytest.importorskip("trtx.nvidia.cuda.with_bindings")
    config = bindings.dependent_launch((3, 4), 64, 70_000, cuda.Stream(8, None))
    assert (config.gridDimY, config.blockDimX, config.sharedMemBytes, int(config.hStream)) == (
        4,
        64,
        70_000,
        8,
    )
    assert [(int(a.id), a.value.programmaticStreamSerializationAllowed) for a in config.attrs] == [(6, 1)]


@pytest.mark.parametrize("root", HEADERS)
def test_the_cpp_host_code_makes_the_right_driver_calls(root, tmp_path):
    if (nvcc := compiler.find_nvcc()) is None:
        pytest.skip("nvcc is not installed")
    (tmp_path / "plugin.cu").write_text(DEFINITION.library_source)
    everything.spec(b"cubin").encode().tofile(tmp_path / "trtx_spec")
    polynomial_fields()["trtx_shape"].tofile(tmp_path / "trtx_shape")
    common = [nvcc, "--std=c++17", "-w", Path(__file__).with_name("host.cu")]
    for options in (
        ["-DDRIVER", "-x", "c++", "--shared", "-Xcompiler=-fPIC", "--cudart=none", "-o", "libcuda.so.1"],
        ["-I.", f"-I{Path(root, 'include').resolve()}", "-ldl", "-o", "host"],
    ):
        subprocess.run([*common, *options], cwd=tmp_path, check=True)
    environment = {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(["./host"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (HOST_CALLS, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 3])
def test_it_launches_without_tensorrt_even_if_it_is_loaded_during_a_capture(driver, batch):
    spec = everything.spec(driver.compile(everything.CUBIN, driver.architecture))
    x, ids = everything.inputs(batch).values()
    expected = list(everything.expected(batch).values())
    shapes = [array.shape for array in (x, ids, *expected)]
    x, expected[0] = (laid_out(array, Format.HALF_CHANNELS_LAST) for array in (x, expected[0]))
    actual, launchers = [np.zeros(array.shape, array.dtype) for array in expected], []
    with driver.current():
        stream = driver.stream()
        workspace, *buffers = (driver.allocate(array.nbytes) for array in (ids, x, ids, *actual))
        operands = [Operand(b.pointer, shapes[i], spec.format(i, 2)) for i, b in enumerate(buffers)]
        driver.upload(buffers[0].pointer, x, stream)
        driver.upload(buffers[1].pointer, ids, stream)

        def work(stream):
            launchers.append(Launcher(driver, DEFINITION, spec, FIELDS))
            launchers[0](operands[:2], operands[2:], stream, workspace.pointer)

        graph = driver.capture(work, stream)
        graph(stream)
        for array, buffer in zip(actual, buffers[2:], strict=True):
            driver.download(array, buffer.pointer, stream)
        driver.synchronize(stream)
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def build(driver, kind):
    builder = nvinfer.create_builder()
    plugins.register(DEFINITION, driver.architecture, kind)
    network, config = nvinfer.create_network(builder), builder.create_builder_config()
    nvinfer.configure(config, fp16=True, pinned=False)
    config.builder_optimization_level = 0
    x = network.add_input("x", trt.DataType.HALF, (-1, everything.CHANNELS, 3, -1))
    ids = network.add_input("ids", trt.DataType.INT32, (-1, everything.IDS))
    profile = builder.create_optimization_profile()
    for name in ("x", "ids"):
        profile.set_shape(name, *(everything.inputs(batch)[name].shape for batch in (1, 2, 3)))
    config.add_optimization_profile(profile)
    use = everything.spec(driver.compile(everything.CUBIN, driver.architecture)).use(DEFINITION, FIELDS)
    fields, _kept = field_collection(use.fields)
    creator = nvinfer.plugin_creator(DEFINITION.name, plugins.registered_version(DEFINITION.version, kind))
    layer, _plugin = nvinfer.add_plugin(network, creator, [x, ids], fields)
    for index, (name, dtype) in enumerate({"y": "HALF", "shifted": "INT32", "found": "FLOAT"}.items()):
        output = layer.get_output(index)
        output.name = name
        network.mark_output(output)
        nvinfer.set_type(output, getattr(trt.DataType, dtype))
    plan = builder.build_serialized_network(network, config)
    assert plan is not None, nvinfer.failure("the build failed")
    return bytes(plan)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["cpp", "python"])
def test_a_plan_holds_all_of_it_and_runs_in_a_graph_in_a_new_process(with_plugins, kind, tmp_path):
    if kind == "python" and not nvinfer.version().python_plugins:
        pytest.skip("needs TensorRT 10 or later")
    driver, plan = cuda.open_driver(0, "cuda-bindings"), tmp_path / "everything.plan"
    with driver.current():
        plan.write_bytes(build(driver, kind))
    command = [sys.executable, "-m", everything.__name__, plan, kind]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True)
    for batch in (1, 3):
        with np.load(tmp_path / f"{batch}.npz") as actual:
            for name, wanted in everything.expected(batch).items():
                np.testing.assert_array_equal(actual[name], wanted)
