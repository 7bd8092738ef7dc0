"""A LayerNorm that an export writes in pieces becomes one operator, and any other norm is named."""

from pathlib import Path

import numpy as np
import pytest

from tests.compiler.onnx.models import evaluate, for_rtx, in_tensorrt, model, noise, onnx
from trtx.compiler.onnx import norms
from trtx.compiler.onnx.reading import Onnx

PIECES = {
    "mean": "ReduceMean<axes=[-1]>(x)",
    "centred": "Sub(x, mean)",
    "square": "Pow(centred, two)",
    "variance": "ReduceMean<axes=[-1]>(square)",
    "padded": "Add(variance, epsilon)",
    "root": "Sqrt(padded)",
    "normal": "Div(centred, root)",
    "scaled": "Mul(normal, scale)",
    "y": "Add(scaled, bias)",
}
LARGE = {"x": 400 * noise(1, 8, 8)}


def in_pieces(opset=16, outputs=("y",), **changed):
    lines = "\n".join(f"{name} = {text}" for name, text in (PIECES | changed).items())
    results = ", ".join(f"float[1,8,?] {name}" for name in outputs)
    constants = "float two = {2}, float three = {3}, float epsilon = {5000}, int64[1] last = {-1}"
    weights = {"scale": (8,), "bias": (8,), "column": (8, 1)}
    return model(f"(float[1,8,8] x) => ({results}) <{constants}> {{ {lines} }}", weights, opset)


def fused(source):
    norms.fuse_layer_norms(edited := Onnx(Path("model.onnx"), source.SerializeToString()))
    return edited


def assert_same_results(edited, source, inputs):
    """ONNX's evaluator, unlike TensorRT's parser, takes LayerNormalization only from opset 17."""
    edited.proto.opset_import[0].version = max(source.opset_import[0].version, 17)
    expected = evaluate(source, inputs)
    for name, found in evaluate(edited.proto, inputs).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-5)


def kinds(proto):
    return [node.op_type for node in proto.graph.node]


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"square": "Mul(centred, centred)"},
        {"padded": "Add(epsilon, variance)", "scaled": "Mul(scale, normal)", "y": "Add(bias, scaled)"},
        {"opset": 18, "mean": "ReduceMean(x, last)", "variance": "ReduceMean(square, last)"},
    ],
)
def test_the_pieces_become_one_node_with_the_same_results(changed, caplog):
    edited = fused(source := in_pieces(**changed))
    assert kinds(edited.proto) == ["LayerNormalization"]
    assert_same_results(edited, source, LARGE)
    norms.warn_of_norms_in_pieces(edited)
    assert not caplog.text


def test_a_piece_that_something_else_reads_is_kept():
    edited = fused(source := in_pieces(outputs=("y", "centred")))
    assert kinds(edited.proto) == ["ReduceMean", "Sub", "LayerNormalization"]
    assert_same_results(edited, source, LARGE)


@pytest.mark.parametrize(
    ("changed", "warns"),
    [
        ({"mean": "ReduceMean<axes=[1]>(x)", "variance": "ReduceMean<axes=[1]>(square)"}, True),
        ({"mean": "ReduceMean<axes=[-1], keepdims=0>(x)"}, True),
        ({"square": "Pow(x, two)"}, True),
        ({"centred": "Sub(mean, x)"}, True),
        ({"centred": "Sub(scale, mean)"}, True),
        ({"scaled": "Mul(normal, column)"}, True),
        ({"y": "Add(scaled, x)"}, True),
        ({"padded": "Add(variance, bias)"}, True),
        ({"square": "Pow(centred, three)"}, False),
    ],
)
def test_anything_else_stays_and_a_sum_of_squares_is_named(changed, warns, caplog):
    edited = fused(source := in_pieces(**changed))
    assert kinds(edited.proto) == kinds(source)
    norms.warn_of_norms_in_pieces(edited)
    assert ("ReduceMean_3 sums squares" in caplog.text) == warns


def test_a_half_precision_build_gives_tensorrt_its_normalization_layer(rtx):
    source = in_pieces(opset=11)
    for value in (*source.graph.input, *source.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in source.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(np.half(onnx.numpy_helper.to_array(tensor)), tensor.name)
        )
    layers = {layer.kind for layer in for_rtx(source).manifest.layers}
    assert "normalization" in layers and "reduce" not in layers


@pytest.mark.gpu
def test_values_whose_squares_overflow_are_right_in_fp16(tensorrt):
    if tensorrt.version.strongly_typed:
        pytest.skip("this TensorRT keeps the model's FP32")
    found = in_tensorrt(in_pieces(), precision="fp16")(LARGE)["y"]
    np.testing.assert_allclose(found, evaluate(in_pieces(), LARGE)["y"], atol=0.02)
