"""Every primitive and block through the real TensorRT: built without a GPU, and run with one."""

import numpy as np
import pytest

import trtx
from tests import networks
from tests.primitives import LINES, assert_close, case, noise, written
from tests.zoo.sizes import DISTINCT
from trtx import reference
from trtx.compiler import config, model
from trtx.compiler import tensorrt as builder
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.compiler.passes import tensorrtx
from trtx.compiler.tensorrt import timing_cache
from trtx.compiler.tensorrt.network import Network
from trtx.compiler.tensorrt.primitives import with_unknowns
from trtx.formats import catalog
from trtx.graph import Op, ops
from trtx.nvidia import nvinfer


def engine_of(built, backend):
    return make_engine(built, optimise(built, backend), backend)


def fp32_tolerance(built, backend):
    """On Hopper, which it does not support, TensorRT-RTX multiplies matrices in TF32 whatever it is told."""
    products = any(
        isinstance(node.op, ops.Conv | ops.Deconv | ops.Linear | ops.MatMul) for node in built.graph.nodes
    )
    return 5e-3 if products and backend.version.rtx and backend.architectures == ("sm_90",) else 1e-4


def assert_same_shapes(built, backend):
    recipe = builder.lower(optimise(built, backend), backend.version)
    native = nvinfer.create_builder()
    network = Network(native, recipe, {})
    for node in recipe.graph.nodes:
        assert tuple(network[recipe.tensors[node.name]].shape) == with_unknowns(node.shape), node.name
    return network, native


def test_the_cases_cover_every_primitive():
    used = {type(node.op) for name in LINES for node in case(name).graph.nodes}
    # The ops of INT8 and of plugins have tests of their own.
    ours = {kind for kind in Op.__subclasses__() if kind.__module__.startswith("trtx.graph.")}
    assert {kind.__name__ for kind in ours - used} == {"Quantize"}


@pytest.mark.parametrize("name", LINES)
def test_rtx_builds_it_with_our_shapes(name, rtx):
    assert_same_shapes(case(name, precision="fp32", batch=2), rtx)
    assert engine_of(case(name, precision="fp16", batch="1:2:4"), rtx).plan


@pytest.mark.parametrize("name", DISTINCT)
def test_rtx_builds_the_shipped_configs(name, rtx):
    """At its own size, which costs no more than a small one. Building checks each layer's shape too."""
    built = model.unbound(config.load(name, {"opt_level": 0}))
    assert engine_of(built, rtx).manifest.tensorrt.capabilities == ("sm_89",)


def test_every_shipped_configs_netdef_is_built():
    netdefs = {name: config.load(name).netdef_path for name in catalog.shipped("config")}
    assert {netdefs[name] for name in DISTINCT} == {*netdefs.values()}


def test_layers_are_named_by_module_path_and_batch_norm_is_a_scale_layer(rtx):
    network, _ = assert_same_shapes(case("CBR", precision="fp32"), rtx)
    layers = map(network.definition.get_layer, range(network.definition.num_layers))
    assert [(layer.name, layer.type.name) for layer in layers] == [
        ("layer.conv", "CONVOLUTION"),
        ("layer.bn", "SCALE"),
        ("layer.act", "ACTIVATION"),
    ]


def test_reshape_and_permutes_are_one_shuffle_layer():
    steps = builder.lower(case("shuffle").graph, nvinfer.Version(False, "10.3")).steps
    assert [step.method for step in steps] == ["input", "shuffle"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", LINES)
def test_fp32_equals_torch(name, tensorrt):
    built = case(name, precision="fp32", batch="1:2:4")
    predictor = trtx.load(engine_of(built, tensorrt))
    for batch in (1, 3):
        inputs = noise(built, batch)
        assert_close(
            predictor.infer(inputs)["y"],
            reference.run(built.graph, inputs)["y"],
            fp32_tolerance(built, tensorrt),
        )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["AnchorHead", "DflHead"])
@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "fp32", "decode": "layers"},
        {"precision": "fp16", "decode": "layers"},
        {"precision": "fp16"},
        {"precision": "fp16", "tuning": "off"},
    ],
    ids=str,
)
def test_heads_decode_alike_in_every_way(name, settings, tensorrt):
    built = case(name, batch=2, **settings)
    inputs = noise(built)
    actual = trtx.load(engine_of(built, tensorrt)).infer(inputs)["y"]
    expected = reference.run(built.graph, inputs)["y"]
    tolerance = fp32_tolerance(built, tensorrt) if settings["precision"] == "fp32" else 1e-2
    assert_close(actual[..., :4], expected[..., :4], tolerance)
    assert_close(actual[..., 4], expected[..., 4], tolerance)
    assert (actual[..., 5] == expected[..., 5]).mean() >= 0.97


@pytest.mark.gpu
def test_keep_fp32_holds_values_that_fp16_cannot(tensorrt):
    lines = ("a: Conv(c=8)", "big: a * 1e6", "small: sqrt(abs(big))", "b as y: Conv(c=8)")
    built = written([8, 6, 6], *lines, precision="fp16", keep_fp32=["big", "small"])
    inputs = noise(built)
    actual = trtx.load(engine_of(built, tensorrt)).infer(inputs)["y"]
    assert np.isfinite(actual).all()
    assert_close(actual, reference.run(built.graph, inputs)["y"], 3e-2)


def test_all_that_enters_a_concatenation_kept_in_fp32_is_fp32():
    lines = ("a: Conv(x, c=8)", "b: Conv(x, c=8, k=3)", "both as y: cat(a, b)")
    built = written([8, 6, 6], *lines, precision="fp16", keep_fp32=["a", "both"])
    backend = Backend(nvinfer.Version(False, "8.6.0"))
    joined = builder.lower(optimise(built, backend), backend.version).tensors["both"].step
    assert [tensor.step.pinned for tensor in joined.arguments[0]] == ["float32", "float32"]


@pytest.mark.gpu
def test_the_timing_cache_is_kept_and_no_other_file_is_taken_for_it(tensorrt, tmp_path):
    if tensorrt.version.rtx:
        pytest.skip("TensorRT-RTX times nothing")
    path = tmp_path / "timings.cache"
    path.write_bytes(b"not a cache" * 10)
    built = case("conv", precision="fp32", opt_level=1, timing_cache=path, workspace="64MiB")
    with pytest.raises(trtx.TrtxError, match="is not a timing cache"):
        engine_of(built, tensorrt)
    assert path.read_bytes() == b"not a cache" * 10
    path.unlink()
    engine_of(built, tensorrt)
    first = path.stat().st_size
    engine_of(case("maxpool", precision="fp32", opt_level=1, timing_cache=path), tensorrt)
    assert 110 < first < path.stat().st_size
    with tensorrt.driver.current():
        builder = nvinfer.create_builder()
        timing_cache.attach(builder.create_builder_config(), path)
    assert not nvinfer.failure("a later build fails").hints


def indexing(length):
    """An FP16 network whose argmax is an output, is joined to FP16 values, and enters arithmetic."""
    lines = ("scores: relu(x)", "best: argmax(scores)", "both: cat(best, max(scores, axes=[1], keep=true))")
    lines += ("far: best * 1001 + 1",)
    return written([length], *lines, outputs="best, both, far", precision="fp16", batch=2)


@pytest.mark.parametrize("length", [100, 5000])
@pytest.mark.parametrize("where", ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_an_index_is_exact_in_fp16_and_so_is_what_reads_it(length, where, request):
    backend = Backend() if where == "cpu" else request.getfixturevalue("tensorrt")
    indices = [length - 1, min(4099, length - 3)]
    found = trtx.load(engine_of(indexing(length), backend)).infer(np.eye(length, dtype=np.float32)[indices])
    assert found["best"].tolist() == [[index] for index in indices]
    assert found["both"].tolist() == [[index, 1] for index in indices]
    assert found["far"].tolist() == [[index * 1001 + 1] for index in indices]


def choosing():
    """An FP16 network with outputs of every type, and choices made in both precisions."""
    lines = ("a: relu(x)", "top as best, at: topk(a, k=2)", "picked: gather(a, at)", "mask: x >= 1.0002")
    lines += ("b: relu(x)", "y: where(b > 2, b, 0)")
    return written([4], *lines, outputs="best, at, picked, mask, y", precision="fp16")


@pytest.mark.parametrize("where", ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_an_fp16_engine_gives_outputs_of_every_type(where, request):
    backend = Backend() if where == "cpu" else request.getfixturevalue("tensorrt")
    found = trtx.load(engine_of(choosing(), backend)).infer(np.array([[1.0001, 3, 1.0002, 2]], np.float32))
    assert {name: (str(x.dtype), *x.tolist()) for name, x in found.items()} == {
        "best": ("float32", [3, 2]),
        "at": ("int32", [1, 3]),
        "picked": ("float32", [3, 2]),
        "mask": ("bool", [False, True, True, True]),
        "y": ("float32", [0, 3, 0, 0]),
    }


def test_the_fp16_flag_rounds_neither_a_comparison_of_fp32_values_nor_its_threshold():
    backend = Backend(nvinfer.Version(False, "8.6.0"))
    either = builder.lower(optimise(choosing(), backend), backend.version).tensors["mask"].step
    greater, equal = (tensor.step for tensor in either.arguments[:2])
    threshold = greater.arguments[1].step
    assert [step.pinned for step in (threshold, greater, equal, either)] == ["float32"] * 3 + [None]


@pytest.mark.parametrize("layout", ["trtx", "tensorrtx"])
def test_of_the_constants_that_decode_boxes_only_those_of_a_choice_are_pinned(layout, tmp_path):
    path = networks.write(tmp_path, "yolov8", f"precision: fp16\ndecode: layers\nlayout: {layout}")
    built, backend = model.bound(config.load(path, {})), Backend(nvinfer.Version(False, "8.6.0"))
    graph = optimise(built, backend)
    if layout == "tensorrtx":
        graph = tensorrtx.Interface(built.graph, built.config).applied(graph)
    steps = builder.lower(graph, backend.version).steps
    constants = {step.name: step.pinned for step in steps if step.method == "constant"}
    choices = (node for node in graph.nodes if isinstance(node.op, ops.Compare | ops.Where))
    compared = {name for node in choices for name in node.inputs} & constants.keys()
    assert {name for name, pinned in constants.items() if pinned} == compared
    assert (len(constants) - len(compared), bool(compared)) == {"trtx": (6, False), "tensorrtx": (7, True)}[
        layout
    ]


def test_the_manifest_states_each_outputs_type(rtx):
    outputs = engine_of(choosing(), rtx).manifest.outputs
    assert [output.dtype for output in outputs] == ["float32", "int32", "float32", "bool", "float32"]


def test_rtx_builds_a_long_argmax_in_fp32_after_fp16_layers(rtx):
    built = indexing(5000)
    types = {node.name: node.dtype for node in optimise(built, rtx).nodes}
    assert [types[name] for name in ("scores", "best", "both")] == ["float16", "float32", "float32"]
    assert engine_of(built, rtx).plan
