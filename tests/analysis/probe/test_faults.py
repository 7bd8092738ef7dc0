"""Each planted fault is blamed on its own layer."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torchvision

import trtx
from tests import models
from trtx import weights
from trtx.analysis.probe import engines
from trtx.analysis.probe.baseline import Baseline
from trtx.compiler import passes
from trtx.graph import ops

compare = partial(trtx.compare, backend="cpu")

FAULTS = {
    "epsilon": ({"edit": ("right: CBR(stem,", "right: CBR(stem, eps=1e-5,")}, "right.bn", 9),
    "activation": ({"edit": ("left: CBR(stem,", "left: CBR(stem, act=relu,")}, "left.act", 8),
    "concat": ({"edit": ("cat(left, right)", "cat(right, left)")}, "join.conv", 10),
    "tensor": ({"scaled": {"last.conv.weight": 1.01}}, "last.conv", 11),
    "stride": ({"edit": ("c=4,", "c=4, s=2,")}, "last.conv", 11),
}


def with_relu(graph, name):
    nodes = (replace(n, op=ops.Activation("relu")) if n.name == name else n for n in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def test_a_faithful_netdef_passes_and_the_module_is_left_alone(twin):
    report = compare(twin.config(), "noise", twin.module)
    assert report.first_divergence is None
    assert len(report.comparisons[0].rows) == 20  # five blocks, and three modules in each
    assert twin.module.stem.bn.training and not twin.module.stem._forward_hooks
    assert twin.module.stem.bn.num_batches_tracked == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_against_a_module(fault, twin):
    planted, layer, line = FAULTS[fault]
    report = compare(twin.config(**planted), "noise", twin.module)
    assert (report.first_divergence, report.fault[0].kind) == (layer, "against")
    assert f"net.yaml:{line}" in str(report)


@pytest.mark.parametrize("fault", FAULTS)
def test_against_block_results_alone(fault, twin):
    planted, layer, line = FAULTS[fault]
    right = dict(reversed(compare(twin.config(), "noise").tensors.items()))
    report = compare(twin.config(**planted), "noise", right)
    assert (report.first_divergence, report.origin[0].line) == (layer.split(".")[0], line)


def test_a_module_that_is_called_twice_is_passed_over(tmp_path):
    module = torchvision.models.resnet18()
    weights.write(tmp_path / "r.wts", {name: x.numpy() for name, x in module.state_dict().items() if x.ndim})
    report = compare("resnet18", torch.rand(2, 3, 32, 64), module, weights=tmp_path / "r.wts")
    assert report.first_divergence is None
    assert report.passed_over["layer1.0.relu"] == "called more than once"
    assert {"bn1", "layer2.0.downsample", "logits"} <= {row.layer for row in report.comparisons[0].rows}


def test_a_wrong_pass_is_found_on_the_cpu(twin, monkeypatch):
    merge = passes.merge_siblings
    monkeypatch.setattr(passes, "merge_siblings", lambda graph: with_relu(merge(graph), "left.act#merged"))
    report = compare(twin.config(), "noise")
    assert (report.first_divergence, report.fault[0].kind) == ("left.act", "passes")


@pytest.mark.parametrize(
    ("breaks", "layer", "kind", "builds"),
    [
        (lambda taps: False, None, None, [5, 0]),
        (lambda taps: True, "join.act", "engine", [5, 4, 0]),
        (lambda taps: "join.bn" not in taps, "join", "engine", [5, 4, 0]),
        (lambda taps: not taps, "last", "untapped", [5, 0]),
    ],
    ids=["sound", "lowering", "fused-within-a-block", "fused-between-blocks"],
)
def test_narrowing(breaks, layer, kind, builds, twin, monkeypatch):
    make, built = engines.make_engine, []

    def faulty(model, graph, backend, taps):
        built.append(len(taps))
        return make(model, with_relu(graph, "join.act") if breaks(taps) else graph, backend, taps)

    monkeypatch.setattr(engines, "make_engine", faulty)
    found = compare(twin.config(), "noise", tolerance=1e-4).to_json()
    assert (found["first_divergence"], found["found_by"], built) == (layer, kind, builds)


def test_overflow_is_blamed_and_cured(twin):
    config = twin.overflowing()
    report = compare(config, "noise", precision="fp16")
    assert report.first_divergence == "left.bn"
    assert report.keep_fp32 == ("left.bn", "left.act", "join/cat", "join.conv", "join.bn")
    assert compare(config, "noise", precision="fp16", keep_fp32=report.keep_fp32).first_divergence is None
    partly = compare(config, "noise", precision="fp16", keep_fp32="left")
    assert partly.keep_fp32 == ("left", "join/cat", "join.conv", "join.bn")
    assert compare(config, "noise", layers="stem", precision="fp16").first_divergence is None


def test_an_overflow_that_fusion_may_hide_is_said_to_be_one(twin):
    config = twin.config(scaled={"left.conv.weight": 1e6, "left.bn.weight": 1e-6})
    report = compare(config, "noise", precision="fp16")
    assert (report.first_divergence, report.keep_fp32) == ("left.conv", ("left.conv", "left.bn"))
    assert "fuses this layer with its batch norm" in str(report)


def test_a_class_may_flip_only_on_a_near_tie(tmp_path):
    report = compare(models.hot_cell(tmp_path), "fill:1")
    for logits, failed in (([30, 30.0001], False), ([-30, 30], True)):
        graph = report.model.graph
        bias = np.float32([0, 0, 0, 0, -10, *logits])
        graph = replace(graph, values={**graph.values, "head.m.0.bias": bias})
        baseline = Baseline(graph, {"images": report.tensors["images"]})
        flipped = baseline.values["head.out"] * np.float32([1, 1, 1, 1, 1, 0])
        assert baseline.row("head", graph["head"], flipped, 1e-4).failed == failed


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n"])
def test_real_models_match_upstream_and_fp16_has_room(name, real, data):
    layers = data / f"expected/{name}-layers.npz"
    report = compare(name, layers, layers, layers="*", weights=real(name), precision="fp16")
    assert report.first_divergence is None
    assert list(report.passed_over) == ["input", "decoded"]
    assert all(row.difference.relative < row.tolerance / 5 for row in report.comparisons[-1].rows)
