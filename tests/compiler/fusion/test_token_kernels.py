"""Token kernels against the reference: a few on the CPU's emulation of a GPU, and more on a real one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import models
from tests.compiler.fusion import graphs, running, token_graphs
from trtx.compiler.fusion import workers
from trtx.compiler.fusion.tokens import layer, source

NETWORKS = ["odd", *token_graphs.DETECTORS]
FULL_WIDTH = {"width": 256, "heads": 8, "ffn": 1024, "queries": 90, "classes": 80}
RANKING = """\
netdef: 1
ignore: ["*/constant*"]
inputs:
  x: [40, 8]
  scores: [1100]
layers:
  best as highest, places: topk(scores, k=40)
  q: Linear(x * unsqueeze(highest, axis=2), c=8)
  y: attention(q, q, q, heads=1)
outputs: [y, places]
"""


def check(run, gpu, folder, name, **params):
    return token_graphs.check(run, token_graphs.optimised(token_graphs.write(folder, name, **params)), gpu)


@pytest.mark.parametrize("name", NETWORKS)
def test_they_equal_the_reference_when_emulated(tmp_path, name):
    check(running.Emulated(tmp_path), graphs.ORIN, tmp_path, name)


def test_a_block_takes_more_tokens_where_that_keeps_the_gpu_busy(tmp_path):
    small = replace(graphs.ORIN, multiprocessors=2)
    ((_, kernels),) = check(running.Emulated(tmp_path), small, tmp_path, "odd", tokens=70, features=24)
    assert max(kernel.rows for kernel in kernels) == 64


@pytest.mark.parametrize("architecture", ["sm_80", "sm_87", "sm_89", "sm_90", "sm_120"])
def test_they_compile_for_every_supported_gpu(architecture):
    _, (program, kernels) = layer.programs(graphs.shipped("rtdetr_r18vd"), 1, graphs.GEFORCE)
    assert all(kernel.shared_bytes <= graphs.GEFORCE.shared_bytes for kernel in kernels)
    for kernel in kernels[-2:]:
        assert workers.compile_source(source.write(program, kernel).text, architecture).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_they_equal_the_reference(real, tmp_path, name):
    check(*real, tmp_path, name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", token_graphs.DETECTORS)
def test_they_equal_the_reference_at_full_width(real, tmp_path, name):
    check(*real, tmp_path, name, **FULL_WIDTH)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("tokens", "heads", "features"), [(5, 1, 64), (33, 20, 16), (300, 2, 40), (2500, 2, 32)]
)
def test_attention_takes_any_number_of_tokens_and_heads(real, tmp_path, tokens, heads, features):
    check(*real, tmp_path, "odd", tokens=tokens, heads=heads, features=features)


@pytest.mark.parametrize("where", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_top_k_takes_the_first_of_equal_scores_and_nan_before_all(tmp_path, request, where):
    run, gpu = (
        (running.Emulated(tmp_path), graphs.ORIN) if where == "emulated" else request.getfixturevalue("real")
    )
    graph = token_graphs.optimised(models.write(tmp_path, "ranking", RANKING, "batch: 4\n"))
    (scheduled,) = layer.programs(graph, 4, gpu)
    call = layer.compiled(scheduled, lambda texts: map(run.compile, texts))
    scores = np.random.default_rng(0).normal(0, 1, (4, 1100)).astype(np.float32)
    scores[1], scores[2] = scores[1].round() + 0.0, -np.inf
    scores[3, [700, 5]] = np.nan, np.inf
    inputs = {"scores": scores, "x": np.zeros((4, 40, 8), np.float32)}
    given = token_graphs.outputs(run, call, {x.name: np.zeros(x.shape) for x in call.group.outputs} | inputs)
    expected = torch.from_numpy(scores).sort(descending=True, stable=True).indices[:, :40]
    np.testing.assert_array_equal(given[graph.outputs["places"]], expected)
