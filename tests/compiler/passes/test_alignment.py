"""No FP16 convolution reads the padding of a concatenation, which TensorRT 8.6 leaves unwritten."""

import numpy as np
import pytest

from tests.compiler.fusion import graphs
from tests.primitives import assert_close, noise, written
from trtx import reference
from trtx.compiler import passes
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.graph import ops
from trtx.nvidia.engines.plan import Plan
from trtx.runtime import predictor

SHAPE = [16, 20, 20]
# Each netdef's lines, and the widths that its concatenations join afterwards.
UNSAFE = {
    "D-FINE's block": (
        ["a: CBR(x, c=64)", "b: CBR(c=21, k=3)", "c: CBR(c=21, k=3)", "y: CBR(cat(a, b, c), c=16)"],
        [(64, 24, 24)],
    ),
    "an odd input in an even total": (
        ["a: CBR(x, c=21)", "b: CBR(c=11, k=3)", "y: CBR(cat(a, b), c=16)"],
        [(24, 16)],
    ),
    "a pruned C2f": (["a: CBR(x, c=16)", "y: C2f(c=26, n=1, add=true)"], [(16, 16, 16)]),
    "a pruned SPPF": (["a: CBR(x, c=26)", "y: SPPF(c=16)"], [(16, 16, 16, 16)]),
    "a dense layer": (["a: Conv(x, c=12, k=3)", "b: relu(BN(cat(x, a)))", "y: Conv(c=16)"], [(16, 16)]),
    "a grouped reader": (["a: CBR(x, c=10)", "y: Conv(cat(x, a), c=16, g=2)"], [(16, 16)]),
    "a transposed reader": (["a: CBR(x, c=5)", "y: Deconv(cat(x, a), c=8, k=2, s=2)"], [(16, 8)]),
    "one input twice": (["a: CBR(x, c=5)", "y: Conv(cat(a, x, a), c=16)"], [(8, 16, 8)]),
    "one inside another": (
        ["a: CBR(x, c=5)", "b: maxpool(cat(x, a), k=3, s=1, p=1)", "y: Conv(cat(b, x), c=16)"],
        [(16, 8), (24, 16)],
    ),
}
SAFE = {
    "whole vectors": ["a: CBR(x, c=8)", "y: Conv(cat(x, a), c=5)"],
    "no convolution reads it": ["a: CBR(x, c=5)", "y: flatten(cat(x, a))"],
    "an even total of unshared inputs": ["a: Conv(x, c=4)", "b: Conv(x, c=12)", "y: Conv(cat(a, b), c=8)"],
    "GhostNet's depthwise half": ["a: CBR(x, c=12)", "b: CBR(c=12, k=3, g=12)", "y: Conv(cat(a, b), c=8)"],
}


def joined_widths(graph):
    concats = (node for node in graph.pruned().nodes if node.op == ops.Concat(1))
    return [tuple(graph[name].shape[1] for name in node.inputs) for node in concats]


def assert_every_name_keeps_its_value(graph, inputs):
    names = [node.name for node in graph.nodes if not isinstance(node.op, ops.Input)]
    before, after = (
        reference.run(passes.without_rounding(each).with_outputs(names), inputs)
        for each in (graph, passes.align_concats(graph))
    )
    for name in names:
        assert_close(after[name], before[name], 1e-5)


@pytest.mark.parametrize("name", UNSAFE)
def test_each_input_is_padded_and_no_value_changes(name):
    lines, widths = UNSAFE[name]
    built = written(SHAPE, *lines, batch="1:2:2")
    graph = passes.to_half(built.graph)
    assert joined_widths(passes.align_concats(graph)) == widths
    assert_every_name_keeps_its_value(graph, noise(built))


@pytest.mark.parametrize("seed", range(30))
def test_a_random_network_keeps_its_values(seed):
    graph = graphs.Network(seed).graph
    (x,) = graph.inputs
    inputs = {x.name: np.random.default_rng(seed).standard_normal((2, *x.shape[1:]), np.float32)}
    assert_every_name_keeps_its_value(graph, inputs)


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_concatenation_is_left_alone(name):
    graph = passes.to_half(written(SHAPE, *SAFE[name]).graph)
    assert passes.align_concats(graph) is graph


def test_fp32_is_left_alone():
    graph = written(SHAPE, *UNSAFE["D-FINE's block"][0]).graph
    assert passes.align_concats(graph) is graph


def test_the_padding_is_finite_after_a_function_that_has_no_value_at_zero():
    built = written(SHAPE, "a: log(Conv(x, c=5, bias=true))", "y: Conv(cat(x, a), c=8)")
    graph = passes.to_half(built.graph)
    graph.values.update({"a.weight": np.zeros((5, 16, 1, 1), "f"), "a.bias": np.ones(5, "f")})
    assert np.isfinite(reference.run(passes.align_concats(graph), noise(built))["y"]).all()


def test_dfine_nano_is_aligned_with_no_added_layer():
    graph = graphs.shipped("dfine_n")
    assert joined_widths(graph).count((256, 24, 24)) == 2
    assert not [node.name for node in graph.pruned().nodes if "#aligned" in node.name and node.op.parameters]


@pytest.mark.gpu
@pytest.mark.parametrize("name", UNSAFE)
def test_an_engine_is_right_when_its_memory_starts_as_nan(name, tensorrt, monkeypatch):
    def poisoned(plan):
        memory, stream = zeroed(plan), plan.driver.stream()
        plan.driver.upload(memory.pointer, np.full(memory.size, 0xFF, np.uint8), stream)
        plan.driver.synchronize(stream)
        return memory

    zeroed = Plan.scratch
    monkeypatch.setattr(Plan, "scratch", poisoned)
    built = written(SHAPE, *UNSAFE[name][0], precision="fp16")
    engine, inputs = make_engine(built, optimise(built, tensorrt), tensorrt), noise(built)
    assert_close(predictor.load(engine).infer(inputs)["y"], reference.run(built.graph, inputs)["y"], 0.01)
