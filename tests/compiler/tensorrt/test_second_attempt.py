"""Which failed builds are tried again, and with which pins. The attempts are stand-ins for TensorRT."""

import pytest

from tests.compiler.passes.test_fp32_rules import CAUSES, network
from tests.primitives import written
from trtx import TrtxError
from trtx.compiler import passes
from trtx.compiler.tensorrt import lower, plan
from trtx.nvidia.nvinfer import Version

REFUSED = "TensorRT says: 10: Could not find any implementation for node {ForeignNode[a...b]}."
COPIES = {"constant", "slice", "shuffle", "topk"}


@pytest.fixture
def attempts(monkeypatch):
    """Returns a build whose attempts fail for the given reasons, and the kinds of layer that each pins."""
    pinned = []

    def build(*reasons, half=True, graph=None):
        def attempt(recipe, *_):
            pinned.append({step.method for step in recipe.steps if step.pinned})
            if len(pinned) <= len(reasons):
                raise TrtxError("could not build the engine", reasons[len(pinned) - 1])
            return b"plan"

        monkeypatch.setattr(plan, "_build_recipe", attempt)
        graph = graph or network(*CAUSES).graph
        recipe = lower(passes.to_half(graph) if half else graph, Version(False, "8.6.0"), pin_half=True)
        return plan.build_plan(recipe, plan.Settings())

    return build, pinned


def test_a_refused_graph_is_built_again_with_only_its_arithmetic_pinned(attempts, caplog):
    build, pinned = attempts
    assert build(REFUSED) == b"plan"
    first, second = pinned
    assert first - second == COPIES
    assert second >= {"elementwise", "grid_sample", "matrix_multiply", "softmax"}
    assert "building again" in caplog.text


def test_a_graph_refused_twice_is_built_with_no_fp16_pins(attempts, caplog):
    build, pinned = attempts
    lines = ("maps: maxpool(x, k=3, s=1)", "best: topk(flatten(maps), k=8)[0]")
    assert build(REFUSED, REFUSED, graph=written([1, 32, 32], *lines, outputs="best").graph) == b"plan"
    _, second, third = pinned
    assert second - third == {"pooling_nd"}
    assert "tuning.pin_fp16=false" in caplog.text


def test_a_layer_with_no_fp16_kernel_loses_its_pin_and_the_fp32_ones_stay(attempts):
    build, pinned = attempts
    lines = ("maps: Conv(x, c=16, g=2)", "best: topk(flatten(maps), k=8)[0]")
    graph = written([26, 8, 8], *lines, outputs="best").graph
    assert build("Could not find any implementation for node maps.", graph=graph) == b"plan"
    first, second = pinned
    assert first - second == {"convolution_nd"}


def test_tokens_have_no_fp16_pins_in_a_network_that_samples():
    """With them, TensorRT 8.6 refuses the decoders of RT-DETR and D-FINE."""

    def pinned(*more):
        lines = (
            "map: relu(x) * Param(shape=[1])",
            "tokens: reshape(map, to=[32, 32])",
            "gate: sigmoid(tokens)",
            *more,
        )
        graph = written([1, 32, 32], *lines, outputs="gate, sampled" if more else "gate").graph
        recipe = lower(passes.to_half(graph), Version(False, "8.6.0"), pin_half=True)
        return {step.name for step in recipe.steps if step.pinned == "float16"}

    assert pinned() == {"map/relu", "map/mul", "gate"}
    assert pinned("sampled: grid_sample(x, constant([[[[0.5, 0.5]]]]))") == {"map/relu", "map/mul"}


@pytest.mark.parametrize(
    ("maps", "has_pins"),
    [("silu(x)", False), ("x * sigmoid(x)", False), ("relu(x)", True), ("Conv(silu(x), c=1)", True)],
)
def test_nothing_is_pinned_to_fp16_where_a_sigmoid_would_be_compiled_with_the_tokens(maps, has_pins):
    """TensorRT 8.6 builds D-FINE only so, unless convolutions part its encoder's SiLU from its decoder."""
    lines = (
        f"maps: {maps}",
        "tokens: reshape(maps, to=[32, 32])",
        "sampled: grid_sample(x, constant([[[[0.5, 0.5]]]]))",
    )
    graph = written([1, 32, 32], *lines, outputs="tokens, sampled").graph
    recipe = lower(passes.to_half(graph), Version(False, "8.6.0"), pin_half=True)
    assert any(step.pinned == "float16" for step in recipe.steps) == has_pins


@pytest.mark.parametrize(
    ("reasons", "half"), [(["out of memory"], True), ([REFUSED], False), ([REFUSED, REFUSED], True)]
)
def test_other_failures_are_final(attempts, reasons, half):
    build, pinned = attempts
    with pytest.raises(TrtxError, match="could not build"):
        build(*reasons, half=half)
    assert len(pinned) == len(reasons)
