from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.passes.comparing import assert_every_name_keeps_its_value
from tests.primitives import HEADS, assert_close, case, noise, randomised, written
from trtx import TrtxError, reference
from trtx.compiler import config, model, passes
from trtx.compiler.backend import Backend
from trtx.compiler.optimising import Options, choose, optimise, run_passes
from trtx.compiler.passes.chains import ConvChain, conv_chains
from trtx.compiler.passes.rewrite import Rewrite
from trtx.graph import ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia import nvinfer

REWRITES = [passes.merge_siblings, passes.split_slices, passes.fold_stem, passes.decode_with_layers]


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.pruned().nodes)


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n"])
@pytest.mark.parametrize(
    "rewrites", [*([one] for one in REWRITES), REWRITES], ids=lambda r: r[0].__name__[:5] * len(r)
)
def test_rewrites_preserve_every_layer(name, rewrites):
    built = randomised(model.unbound(config.load(name, {"size": "64x96", "batch": "1:2:2", "classes": 3})))
    graph = built.graph
    for rewrite in rewrites:
        graph = rewrite(graph)
    assert_every_name_keeps_its_value(built.graph, graph, noise(built))


@pytest.mark.parametrize("name", HEADS)
def test_layers_decode_every_kind_of_head(name):
    built = case(name, batch=2)
    assert_every_name_keeps_its_value(built.graph, passes.decode_with_layers(built.graph), noise(built))


def test_c3s_two_convolutions_become_one():
    graph = case("C3").graph
    assert count(passes.merge_siblings(graph), ops.Conv) == count(graph, ops.Conv) - 1


def test_siblings_that_differ_are_left_apart():
    lines = ("a: CBR(x, c=4, eps=1e-3)", "b: CBR(x, c=4)", "c: CBR(x, c=4, k=3)", "d: CBR(x, c=4, act=silu)")
    graph = written([8, 6, 6], *lines, "y: cat(a, b, c, d)").graph
    assert count(passes.merge_siblings(graph), ops.Conv) == 4


def test_c2f_is_left_with_no_slice():
    graph = case("C2f").graph
    assert (count(graph, ops.Slice), count(passes.split_slices(graph), ops.Slice)) == (2, 0)


@pytest.mark.parametrize(("kernel", "padding"), [(2, 0), (3, 1), (4, 1), (5, 2), (6, 2), (7, 3), (3, 0)])
def test_a_stem_of_any_kernel_folds(kernel, padding):
    built = written([3, 12, 16], f"y: Conv(c=4, k={kernel}, s=2, p={padding}, bias=true)")
    graph = passes.fold_stem(built.graph)
    assert graph.inputs[0].shape == (1, 12, 6, 8)
    assert_every_name_keeps_its_value(built.graph, graph, noise(built))


@pytest.mark.parametrize(
    ("shape", "line"), [([3, 11, 16], "Conv(c=4, k=3, s=2)"), ([3, 12, 16], "Conv(c=4, k=3)")]
)
def test_other_stems_are_left_alone(shape, line):
    graph = written(shape, f"y: {line}").graph
    assert passes.fold_stem(graph) is graph


def test_a_chain_ends_at_a_tensor_with_two_readers():
    graph = written([4, 6, 6], "a: CBR(x, c=4)", "b: Conv(c=4)", "c: relu(b)", "y: b + c").graph
    chains = conv_chains(Rewrite(graph))
    assert [[node.name for node in chain.nodes] for chain in chains] == [["a.conv", "a.bn", "a.act"], ["b"]]
    assert ConvChain.match(graph["a.conv"], lambda node: None).nodes == (graph["a.conv"],)


@pytest.mark.parametrize("bias", ["true", "false"])
def test_folded_weights_compute_the_batch_norm_too(bias):
    built = written([4, 6, 6], f"a: Conv(c=5, bias={bias})", "y: BN()")
    (chain,), inputs = conv_chains(Rewrite(built.graph)), noise(built)
    weight, shift = chain.folded(built.graph.values)
    actual = np.einsum("oi,nihw->nohw", weight[..., 0, 0], inputs["x"]) + shift[:, None, None]
    assert_close(actual, reference.run(built.graph, inputs)["y"], 1e-5)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ""),
        ({"precision": "fp16"}, "to_half"),
        ({"tensorrt": True, "decode_with_layers": True}, "merge_branches merge_siblings decode_with_layers"),
        (
            {"precision": "fp16", "tensorrt": True},
            "to_half merge_branches merge_siblings fold_stem pad_channels",
        ),
        ({"precision": "int8"}, "to_half to_int8 merge_siblings split_slices fold_batch_norms quantize"),
        (
            {"precision": "int8", "scales": {}},
            "to_half to_int8 merge_siblings split_slices fold_batch_norms correct_biases quantize",
        ),
    ],
)
def test_the_options_choose_the_passes(changes, expected):
    options = Options(
        "fp32", tensorrt=False, letterbox=True, decode_with_layers=False, tuning=config.Tuning()
    )
    chosen = choose(replace(options, **changes))
    assert [getattr(each, "func", each).__name__ for each in chosen] == expected.split()


def test_int8_without_scales_keeps_every_value_once_rounding_is_off():
    built = case("C2f")
    graph = run_passes(built.graph, replace(Options.of(built, Backend(), "int8"), keep_fp16=()))
    assert count(graph, ops.Quantize) > 0
    assert_every_name_keeps_its_value(built.graph, passes.without_rounding(graph), noise(built))


def test_tuning_off_leaves_the_netdefs_own_layers():
    built = model.unbound(config.load("yolov8n", {"tuning": "off"}))
    graph = optimise(built, Backend(nvinfer.Version(False, "8.6.0")))
    assert [node.op for node in graph.nodes] == [node.op for node in built.graph.nodes]
    assert graph.inputs[0].dtype == "float32"


@pytest.mark.parametrize(("tuning", "slices"), [({}, 2), ({"split_slices": True}, 0)])
def test_fp16_splits_c2f_only_on_request(tuning, slices):
    built = case("C2f", precision="fp16", tuning=tuning)
    assert count(optimise(built, Backend(nvinfer.Version(False, "8.6.0"))), ops.Slice) == slices


@pytest.mark.parametrize(("tuning", "slices"), [({}, 0), ({"split_slices": False}, 16)])
def test_int8_splits_c2f_unless_told_not_to(tuning, slices):
    built = model.unbound(config.load("yolov8n", {"precision": "int8", "tuning": tuning}))
    assert count(optimise(built, Backend(nvinfer.Version(False, "8.6.0"))), ops.Slice) == slices


def test_decoding_stays_in_fp32_either_way():
    graph = passes.to_half(case("DflHead").graph)
    assert [type(node.op) for node in graph.nodes if node.dtype == "float32"] == [ops.Input, YoloDecode]
    added = [node for node in passes.decode_with_layers(graph).nodes if node.name not in graph.by_name]
    assert {node.dtype for node in added} == {"float32"}


def test_keep_fp32_takes_a_whole_block_and_not_its_namesakes():
    graph = model.unbound(config.load("yolov5n")).graph
    kept = [node.name for node in passes.to_half(graph, ["model.1"]).nodes if node.dtype == "float32"]
    assert kept == ["images", "model.1.conv", "model.1.bn", "model.1.act", "model.24.out"]
    with pytest.raises(TrtxError, match=r"did you mean model\.1"):
        passes.to_half(graph, ["modle.1"])


def test_the_reference_overflows_where_fp16_would():
    built = written([4], "big: x * 1e4", "y: big * 100")
    inputs = {"x": np.ones((1, 4), np.float32)}
    assert np.isinf(reference.run(passes.to_half(built.graph), inputs)["y"]).all()
    assert (reference.run(passes.to_half(built.graph, ["y"]), inputs)["y"] == 1e6).all()
