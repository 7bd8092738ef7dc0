"""Tapped engines: built by TensorRT-RTX anywhere, and run where there is a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import trtx
from tests import models
from trtx.analysis.probe import engines, heads, saving, sources
from trtx.analysis.probe.baseline import Baseline, is_computed
from trtx.analysis.probe.probing import probe
from trtx.compiler.optimising import optimise
from trtx.graph import ops


@pytest.mark.parametrize("taps", ["boundaries", "every layer", "one layer"])
@pytest.mark.parametrize("name", ["twin", "detector"])
def test_tapped_graphs_build(name, taps, rtx, twin, tmp_path):
    fed = sources.feed(twin.config() if name == "twin" else models.detector(tmp_path), "noise", {})
    graph = fed.model.graph
    nodes = {
        "boundaries": Baseline(graph, fed.inputs).boundaries().values(),
        "every layer": graph.nodes,
        "one layer": [graph["stem.bn"]],
    }[taps]
    shapes = {node.name: node.shape for node in nodes if is_computed(node)}
    engine = engines.build(fed.model, optimise(fed.model, rtx), rtx, list(shapes))
    assert engine.manifest.tensorrt.rtx
    assert {tensor.name: tensor.shape for tensor in engine.manifest.outputs} == shapes


@pytest.mark.gpu
def test_real_yolov5n_in_fp16_is_not_blamed(tensorrt, real, data):
    report = trtx.compare("yolov5n", data / "images/bus.jpg", weights=real("yolov5n"))
    print(report)
    for comparison in report.comparisons[1:]:
        for row in comparison.rows:
            print(comparison.kind, row.layer, row.difference)
    assert "FP16" in report.source and "TensorRT" in report.source
    assert [(each.kind, len(each.rows)) for each in report.comparisons[1:]] == [
        ("engine", 19),
        ("untapped", 1),
    ]
    assert report.first_divergence is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tuning", ["on", "off", {"merge_siblings": False, "split_slices": True, "aux_streams": 7}], ids=str
)
def test_no_tuning_is_blamed(tuning, tensorrt, twin):
    config = twin.config(("cat(left, right)", "cat(chunk(left, n=2), right)"))
    report = trtx.compare(config, "noise", tuning=tuning)
    print(report)
    assert {each.kind for each in report.comparisons} >= {"engine", "untapped"}
    assert report.first_divergence is None


@pytest.mark.gpu
def test_a_wrong_engine_is_narrowed_to_its_layer(tensorrt, twin, monkeypatch):
    lowered = engines.make_engine

    def with_relu(model, graph, *rest):
        nodes = [replace(n, op=ops.Activation("relu")) if n.name == "join.act" else n for n in graph.nodes]
        return lowered(model, replace(graph, nodes=tuple(nodes)), *rest)

    monkeypatch.setattr(engines, "make_engine", with_relu)
    report = trtx.compare(twin.config(), "noise", twin.module, precision="fp32")
    print(report)
    assert (report.first_divergence, report.fault[0].kind) == ("join.act", "engine")


@pytest.mark.gpu
def test_the_overflow_cure_works_on_the_gpu(tensorrt, twin):
    config = twin.overflowing()
    report = trtx.compare(config, "noise")
    print(report)
    assert report.first_divergence == "left.bn"
    cured = trtx.compare(config, "noise", keep_fp32=report.keep_fp32)
    print(cured)
    assert report.keep_fp32 and cured.first_divergence is None


@pytest.mark.gpu
def test_saved_heads_decode_as_on_the_cpu(tensorrt, tmp_path):
    fed = sources.feed(models.detector(tmp_path), "noise", {})
    cpu = type(tensorrt)()
    saving.save(probe(fed, cpu, layers="head.m.*"), tmp_path / "heads")
    (ours,), (theirs,) = (heads.detect(fed, backend, tmp_path / "heads") for backend in (tensorrt, cpu))
    assert len(ours) == len(theirs) > 0
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)
