"""No FP16 convolution reads padding that TensorRT 8.6 may leave unwritten."""

import numpy as np
import pytest

from tests.compiler.fusion import graphs
from tests.compiler.passes.comparing import assert_every_name_keeps_its_value
from tests.primitives import assert_close, noise, written
from trtx import reference
from trtx.compiler import passes
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.graph import ops
from trtx.nvidia.engines.plan import Plan
from trtx.runtime import predictor

SHAPE = [16, 20, 20]
# Each netdef's lines, and how many convolutions it gains to copy channels.
ODD = {
    "D-FINE's block": (
        ["a: CBR(x, c=64)", "b: CBR(c=21, k=3)", "c: CBR(c=21, k=3)", "y: CBR(cat(a, b, c), c=16)"],
        0,
    ),
    "an odd input in an even total": (["a: CBR(x, c=21)", "b: CBR(c=11, k=3)", "y: CBR(cat(a, b), c=16)"], 0),
    "a pruned C2f": (["a: CBR(x, c=16)", "y: C2f(c=26, n=1, add=true)"], 0),
    "halves of a whole vector": (["y: C2f(x, c=40, n=2, add=true)"], 0),
    "a pruned C3": (["y: C3(x, c=26, n=1)"], 0),
    "a pruned SPPF": (["a: CBR(x, c=26)", "y: SPPF(c=16)"], 0),
    "a pruned neck": (["a: CBR(x, c=13)", "b: upsample(CBR(c=11, k=3, s=2))", "y: Conv(cat(b, a), c=8)"], 0),
    "squeeze and excitation": (
        [
            "a: CBR(x, c=20)",
            "b: CBR(c=20, k=3, g=20)",
            "c: relu(Conv(mean(b, axes=[2, 3], keep=true), c=5))",
            "d: b * sigmoid(Conv(c=20))",
            "y: Conv(c=8)",
        ],
        0,
    ),
    "a broadcast gate": (["a: CBR(x, c=13)", "b: sigmoid(Conv(c=1))", "y: Conv(a * b * 0.5, c=8)"], 0),
    "a weight for each channel": (["a: CBR(x, c=5)", "b: a * Param(shape=[5, 1, 1])", "y: Conv(c=8)"], 0),
    "ESPNet's PReLU": (["a: CBR(x, c=3)", "b: BN(cat(a, x))", "c: PReLU()", "y: Conv(c=8, k=3)"], 0),
    "a dense layer": (["a: Conv(x, c=12, k=3)", "b: relu(BN(cat(x, a)))", "y: Conv(c=16)"], 0),
    "a transposed reader": (["a: CBR(x, c=5)", "y: Deconv(cat(x, a), c=8, k=2, s=2)"], 0),
    "one input twice": (["a: CBR(x, c=5)", "y: Conv(cat(a, x, a), c=16)"], 0),
    "one inside another": (
        ["a: CBR(x, c=5)", "b: maxpool(cat(x, a), k=3, s=1, p=1)", "y: Conv(cat(b, x), c=16)"],
        0,
    ),
    "a slice of a map that is also read whole": (
        ["a: CBR(x, c=26)", "b: CBR(slice(a, start=13), c=8)", "y: Conv(cat(a, b), c=8)"],
        1,
    ),
    "inputs that no convolution gives": (["y: Conv(cat(x, mean(x, axes=1, keep=true)), c=8, k=3)"], 1),
    "a sum of maps that are padded differently": (
        ["a: CBR(x, c=5)", "b: CBR(c=6)", "c: CBR(c=11)", "y: Conv(cat(a, b) + c, c=8)"],
        1,
    ),
    "the same sum the other way round": (
        ["a: CBR(x, c=5)", "b: CBR(c=6)", "c: CBR(c=11)", "y: Conv(c + cat(a, b), c=8)"],
        1,
    ),
}
LEFT_ALONE = {
    "whole vectors": ["a: CBR(x, c=8)", "y: Conv(cat(x, a), c=5)"],
    "no convolution reads it": ["a: CBR(x, c=5)", "y: flatten(cat(x, a))"],
    "an even total of unshared inputs": ["a: Conv(x, c=4)", "b: Conv(x, c=12)", "y: Conv(cat(a, b), c=8)"],
    "GhostNet's depthwise half": ["a: CBR(x, c=12)", "b: CBR(c=12, k=3, g=12)", "y: Conv(cat(a, b), c=8)"],
    "a channel shuffle": ["a: CBR(x, c=10)", "b: shuffle(groups=2)", "y: Conv(c=8)"],
}


def convolutions(graph):
    return [node for node in graph.pruned().nodes if isinstance(node.op, ops.Conv | ops.Deconv)]


def assert_padding_changes_no_value(graph, inputs):
    before, after = map(passes.without_rounding, (graph, passes.pad_channels(graph)))
    assert_every_name_keeps_its_value(before, after, inputs)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("name", ODD)
def test_convolutions_read_whole_vectors_and_no_value_changes(name, merged):
    lines, copies = ODD[name]
    built = written(SHAPE, *lines, batch="1:2:2")
    graph = passes.to_half(passes.merge_siblings(built.graph) if merged else built.graph)
    padded = passes.pad_channels(graph)
    assert len(convolutions(padded)) == len(convolutions(graph)) + copies
    odd = [x for node in convolutions(padded) if (x := padded[node.inputs[0]]).shape[1] % 8]
    assert all(isinstance(x.op, ops.Reduce) for x in odd)
    assert_padding_changes_no_value(graph, noise(built))


@pytest.mark.parametrize("name", ODD)
def test_tensorrt_rtx_builds_the_padded_graph(name, rtx):
    built = written(SHAPE, *ODD[name][0], precision="fp16", batch="1:2:2")
    engine = make_engine(built, optimise(built, rtx), rtx)
    assert any("#padded" in layer.name for layer in engine.manifest.layers)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_network_keeps_its_values(seed):
    graph = graphs.Network(seed).graph
    (x,) = graph.inputs
    inputs = {x.name: np.random.default_rng(seed).standard_normal((2, *x.shape[1:]), np.float32)}
    assert_padding_changes_no_value(graph, inputs)


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_needs_no_padding_or_cannot_take_it_is_left_alone(name):
    graph = passes.to_half(written(SHAPE, *LEFT_ALONE[name]).graph)
    assert passes.pad_channels(graph) is graph


def test_fp32_is_left_alone():
    graph = written(SHAPE, *ODD["D-FINE's block"][0]).graph
    assert passes.pad_channels(graph) is graph


def test_only_the_fp16_part_of_an_int8_network_is_padded(rtx):
    lines = ["a: CBR(x, c=5)", "b: CBR(cat(x, a), c=13)", "c: CBR(c=11)", "y: Conv(cat(b, c), c=8)"]
    built = written(SHAPE, *lines, precision="fp16")
    graph = passes.quantize(passes.to_int8(passes.to_half(built.graph), ["a", "b", "c"]), None)
    padded = passes.pad_channels(graph)
    read = [(node.dtype, padded[node.inputs[0]].shape[1]) for node in convolutions(padded)]
    assert [width for dtype, width in read if dtype == "int8"] == [24]
    assert [width for dtype, width in read if dtype == "float16"] == [16, 24, 16]
    assert_padding_changes_no_value(graph, noise(built))
    assert any("#padded" in layer.name for layer in make_engine(built, padded, rtx).manifest.layers)


def test_the_padding_is_finite_after_a_function_that_has_no_value_at_zero():
    built = written(SHAPE, "a: log(Conv(x, c=5, bias=true))", "y: Conv(cat(x, a), c=8)")
    graph = passes.to_half(built.graph)
    graph.values.update({"a.weight": np.zeros((5, 16, 1, 1), "f"), "a.bias": np.ones(5, "f")})
    assert np.isfinite(reference.run(passes.pad_channels(graph), noise(built))["y"]).all()


@pytest.mark.parametrize("name", ["dfine_n", "yolov9m", "yolo11n-pose"])
def test_a_shipped_model_reads_whole_vectors_after_its_stem(name):
    graph = graphs.shipped(name)
    assert all(graph[node.inputs[0]].shape[1] % 8 == 0 for node in convolutions(graph)[1:])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ODD)
def test_an_engine_is_right_when_its_memory_starts_as_nan(name, tensorrt, monkeypatch):
    """Level 0 picks other layouts in each build, so a fault fails only some runs."""

    def poisoned(plan):
        memory, stream = zeroed(plan), plan.driver.stream()
        plan.driver.upload(memory.pointer, np.full(memory.size, 0xFF, np.uint8), stream)
        plan.driver.synchronize(stream)
        return memory

    zeroed = Plan.scratch
    monkeypatch.setattr(Plan, "scratch", poisoned)
    built = written(SHAPE, *ODD[name][0], precision="fp16")
    engine, inputs = make_engine(built, optimise(built, tensorrt), tensorrt), noise(built)
    assert_close(predictor.load(engine).infer(inputs)["y"], reference.run(built.graph, inputs)["y"], 0.01)


@pytest.mark.gpu
def test_groups_of_an_odd_width_build_though_they_may_have_no_fp16_kernel(tensorrt):
    built = written(SHAPE, "a: CBR(x, c=10)", "y: Conv(cat(x, a), c=16, g=2)", precision="fp16")
    engine, inputs = make_engine(built, optimise(built, tensorrt), tensorrt), noise(built)
    assert_close(predictor.load(engine).infer(inputs)["y"], reference.run(built.graph, inputs)["y"], 0.01)
