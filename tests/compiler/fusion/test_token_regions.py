"""Which layers become token kernels, and how they go into the graph. None of it needs a GPU."""

from dataclasses import replace

import pytest

from tests import models
from tests.compiler.fusion import graphs, token_graphs
from trtx.compiler import tensorrt as builder
from trtx.compiler.fusion import calls
from trtx.compiler.fusion.tokens import constants, layer, regions
from trtx.compiler.fusion.tokens.patterns import Attention, DeformableAttention
from trtx.graph import ops
from trtx.nvidia.nvinfer import Version

ATTENTION = "attention(q, q, q, heads=2)"


def network(folder, *lines, more=""):
    text = "netdef: 1\nignore: ['*/constant*']\ninputs:\n  x: [20, 16]\nlayers:\n  q: Linear(x, c=16)\n"
    text += "".join(f"  {line}\n" for line in lines) + "outputs: [y]\n"
    return token_graphs.optimised(models.write(folder, "net", text, more))


def fused(graph):
    found = layer.programs(graph, 1, graphs.H200)
    return calls.fuse(graph, [layer.compiled(each, lambda texts: [b"none"] * len(texts)) for each in found])


@pytest.mark.parametrize(
    ("name", "depth"), [("rtdetr_r18vd", 3), ("rtdetr_r50vd", 6), ("dfine_n", 3), ("dfine_l", 6)]
)
def test_a_real_time_detr_is_left_with_only_maps_and_one_layer_for_its_decoder(name, depth):
    graph = graphs.shipped(name)
    known, (_, decoder) = constants.find(graph), regions.find(graph)
    assert sum(isinstance(node.op, DeformableAttention) for node in decoder.steps) == depth
    left = [
        node for node in fused(graph).pruned().nodes if not isinstance(node.op, calls.FusedCall | ops.Item)
    ]
    assert all(len(node.shape) == 4 for node in left if node.name not in known)


@pytest.mark.parametrize("name", ["yolo11n", "yolo12n", "yolo26n", "dinov2_small"])
def test_convolved_attention_and_wide_transformers_stay_tensorrts(name):
    assert not list(regions.find(graphs.shipped(name)))


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("y: Linear(relu(q), c=16)", ""),
        ("y: attention(q, q, q, heads=4)", ""),
        ("y: attention(q, q, q, heads=2, mask=reshape(max(q, axes=2), to=[1, 1, 20]))", ""),
        (f"y: {ATTENTION}", "keep_fp32: [y]"),
    ],
)
def test_without_attention_that_the_kernel_computes_there_is_no_region(tmp_path, line, more):
    assert not list(regions.find(network(tmp_path, line, more=more)))


def test_a_layer_that_reads_fp32_tokens_in_fp32_stays_tensorrts(tmp_path):
    graph = network(tmp_path, f"a: {ATTENTION}", "b: LayerNorm()", "y: Linear(c=4)", more="keep_fp32: [b, y]")
    (region,) = regions.find(graph)
    assert [(node.name, node.dtype) for node in region.outputs] == [("b", "float32")]


def test_a_path_through_tensorrts_layers_parts_two_regions(tmp_path):
    graph = network(
        tmp_path, f"a: {ATTENTION}", "b: permute(permute(a, to=[0, 2, 1]) * 2, to=[0, 2, 1])",
        "c: a + b", "y: attention(c, q, q, heads=2)",
    )  # fmt: skip
    first, second = regions.find(graph)
    assert [node.name for node in first.outputs] == ["q", "a"]
    assert {node.name for node in second.inputs} == {"q", "a", "b"}
    assert [sum(isinstance(x.op, Attention) for x in each.steps) for each in (first, second)] == [1, 1]


def test_a_region_that_lacks_the_shared_memory_stays_tensorrts():
    graph = graphs.shipped("rtdetr_r18vd")
    assert not list(layer.programs(graph, 1, replace(graphs.ORIN, shared_bytes=32_768)))


@pytest.mark.parametrize("version", [Version(False, "8.6.0"), Version(False, "11.1.0")])
def test_the_rankings_stay_readable_and_inner_layers_can_be_tapped(tmp_path, version):
    graph = token_graphs.optimised(token_graphs.write(tmp_path, "rtdetr"))
    after = fused(graph)
    assert all(calls.producer(after, node.name) for node in graph.pruned().ranking_indices.values())
    methods = [step.method for step in builder.lower(after, version).steps]
    assert methods.count("plugin") == 2 and "topk" not in methods
    tapped = builder.lower(after.with_outputs(["model.decoder.layers.0"]), version)
    assert "grid_sample" in [step.method for step in tapped.steps]
