"""Each known cause of wrong FP16 results is wrong without its rule, and right with it."""

from dataclasses import replace

import numpy as np
import pytest

import trtx
from tests.compiler.tensorrt.test_lowering import engine_of
from tests.primitives import written
from trtx import reference
from trtx.compiler import config, model, passes
from trtx.compiler.passes import fp32_rules
from trtx.compiler.tensorrt.lowering import lower
from trtx.graph import ops
from trtx.nvidia.nvinfer import Version

SHAPE = [4, 32, 32]
TOKENS = "tokens: reshape(x, to=[128, 32])"
# By rule: lines that end in a layer of the rule's name, and the error allowed there.
CAUSES = {
    "norms": (["norms: standardize(tokens * 300, axes=[2])"], 0.02),
    "large_constants": (
        [
            "anchors: tokens + constant([1e38] + [0.5] * 31)",
            "large_constants: sigmoid(anchors * (tokens * 0))",
        ],
        0.01,
    ),
    "inverse_sigmoids": (
        [
            "box: sigmoid(tokens + 6)",
            "inverse_sigmoids: sigmoid(log(maximum(box, 1e-5) / maximum(1 - box, 1e-5)) - 6)",
        ],
        0.003,
    ),
    "sampling_positions": (
        [
            "grid: reshape(tokens, to=[64, 32, 2]) * 0.01 + 0.9",
            "sampling_positions: grid_sample(reshape(x, to=[1, 2, 2048]), grid)",
        ],
        0.02,
    ),
    "top_k_scores": (
        [
            "best as scores, rows: topk(select(tokens, axis=2, index=0) * 0.01 + 30, k=8)",
            "top_k_scores: cast(rows, to=float)",
        ],
        0,
    ),
    "attention_scores": (
        ["large: tokens * 150", "attention_scores: attention(large, large, tokens, heads=1)"],
        0.01,
    ),
}


def network(*names, **settings):
    lines = (line for name in names for line in CAUSES[name][0])
    return written(SHAPE, TOKENS, *lines, outputs=", ".join(names), **settings)


def image():
    """Values that FP16 holds exactly, so that only the network's own rounding shows."""
    return {"x": np.random.default_rng(0).standard_normal((1, *SHAPE)).astype(np.float16).astype(np.float32)}


def errors(graph, actual):
    return {name: np.abs(actual[name] - right).max() for name, right in reference.run(graph, image()).items()}


def in_fp32(graph):
    return {node.name for node in passes.to_half(graph).nodes if node.dtype == "float32"} - {"x"}


@pytest.mark.parametrize("name", CAUSES)
def test_a_cause_is_wrong_without_its_rule_and_right_with_it(name, monkeypatch):
    graph, allowed = network(name).graph, CAUSES[name][1]
    assert errors(graph, reference.run(passes.to_half(graph), image()))[name] <= allowed
    monkeypatch.setattr(fp32_rules, "RULES", [rule for rule in fp32_rules.RULES if rule.__name__ != name])
    assert not errors(graph, reference.run(passes.to_half(graph), image()))[name] <= 5 * allowed


@pytest.mark.parametrize(
    "norm",
    [
        "big / sqrt(mean(big ** 2, axes=[2], keep=true) + 1e-6)",
        "big / maximum(sqrt(sum(big * big, axes=[2], keep=true)), 1e-12)",
        "(big - m) / sqrt(mean(big * big, axes=[2], keep=true) - m * m + 1e-5)",
    ],
)
def test_other_spellings_of_a_norm_are_kept_and_the_layers_around_them_are_not(norm):
    lines = [
        "big: tokens * 300 + 400",
        "m: mean(big, axes=[2], keep=true)",
        f"norm: {norm}",
        "y: Linear(c=4)",
    ]
    graph = written(SHAPE, TOKENS, *lines).graph
    assert errors(graph, reference.run(passes.to_half(graph), image()))["y"] < 0.02
    assert in_fp32(graph).isdisjoint({"tokens", "big", "y"})


def test_attention_stays_in_fp16_while_its_weights_prove_the_scores_small():
    lines = ["n: LayerNorm()", "q: Linear(c=32)", "k: Linear(n, c=32)", "y: attention(q, k, n, heads=2)"]
    graph = written(SHAPE, TOKENS, *lines).graph
    assert not in_fp32(graph)
    larger = replace(graph, values={**graph.values, "n.weight": graph.values["n.weight"] * 300})
    assert {type(graph[name].op) for name in in_fp32(larger)} == {ops.MatMul, ops.Softmax}
    assert len(in_fp32(larger)) == 2


def test_the_layer_that_gives_top_k_its_scores_is_kept_and_the_features_are_not():
    lines = [
        "features: Linear(c=8)",
        "classes: Linear(c=4)",
        "best as scores, rows: topk(max(classes, axes=[2]), k=8)",
        "y: Linear(gather(features, unsqueeze(rows, axis=2)), c=4)",
    ]
    kept = in_fp32(written(SHAPE, TOKENS, *lines).graph)
    assert "classes" in kept
    assert kept.isdisjoint({"features", "y/gather", "y"})


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n", "yolo12n", "yolo26n"])
def test_no_rule_touches_a_yolo(name):
    assert not fp32_rules.needing_fp32(model.unbound(config.load(name, {"size": 64})).graph)


def test_every_float_layer_of_a_kept_node_is_pinned_or_typed():
    graph = passes.to_half(network(*CAUSES).graph)
    flagged, typed = (
        lower(graph, version) for version in (Version(False, "8.6.0"), Version(False, "11.1.0"))
    )
    kept = [x for x in flagged.steps if x.node.data_type == "float32" and x.method not in ("input", "cast")]
    assert len(kept) > 30
    assert [step.name for step in kept if step.pinned != "float32"] == []
    for step in typed.steps:
        if step.node.data_type == "float32" and step.method != "cast":
            sources = [x.step for x in step.arguments if hasattr(x, "step")]
            assert all(x.node.data_type != "float16" for x in sources), step.name


@pytest.mark.gpu
def test_every_cause_is_right_on_tensorrt_in_fp16(tensorrt):
    built = network(*CAUSES, precision="fp16")
    found = errors(built.graph, trtx.load(engine_of(built, tensorrt)).infer(image()))
    assert all(found[name] <= allowed for name, (_, allowed) in CAUSES.items()), found


def test_every_cause_builds_strongly_typed(rtx):
    assert engine_of(network(*CAUSES, precision="fp16"), rtx).plan
