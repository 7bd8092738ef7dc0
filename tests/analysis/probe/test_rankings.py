"""Rounding may reorder a top-k's near ties. That is no divergence, and a wrong choice still is."""

import numpy as np
import pytest
import torch

from tests.primitives import written
from trtx import reference
from trtx.analysis.probe import Deferred, engines
from trtx.analysis.probe.baseline import Baseline
from trtx.analysis.probe.probing import probe
from trtx.analysis.probe.sources import Feed
from trtx.compiler.backend import Backend
from trtx.compiler.passes import to_half

LINES = (
    "scores: max(Conv(x, c=1), axes=[3], keep=true)",
    "best as values, rows: topk(scores, k=40, axis=2)",
    "y: gather(x, rows, axis=2)",
)
INDICES = "best/topk/item"


def fed(precision):
    """Rows that differ widely, and whose scores differ by less than FP16 can show."""
    built = written([1, 64, 8], *LINES, precision=precision)
    built.graph.values["scores.weight"][:] = 1
    rows = np.random.default_rng(0).uniform(-1, 1, (1, 1, 64, 8)).astype(np.float32)
    rows[..., 0] = 2 + np.arange(64) * 1e-5
    rows[..., :8, 0] = 1
    return Feed(built, {"x": rows})


def test_another_order_is_no_divergence(backend):
    feed = fed("fp16")
    half, full = (reference.run(x, feed.inputs)["y"] for x in (to_half(feed.model.graph), feed.model.graph))
    assert np.abs(half - full).max() > 1
    report = probe(feed, backend)
    assert report.first_divergence is None, report
    assert [each.kind for each in report.comparisons] == ["passes", "engine", "untapped"]


@pytest.mark.parametrize("index", [0, 64, -1])
def test_an_engine_that_chooses_wrongly_is_blamed_at_its_topk(index, monkeypatch):
    run = engines.run

    def choosing_wrongly(*arguments):
        values = run(*arguments)
        values[INDICES][..., 0, :] = index
        return values

    monkeypatch.setattr(engines, "run", choosing_wrongly)
    assert probe(fed("fp16"), Backend()).fault[1].node.block == "best"


def test_following_a_poor_choice_does_not_excuse_it():
    feed, poor = fed("fp16"), np.arange(40, dtype=np.int32).reshape(1, 1, 40, 1)
    baseline = Baseline(feed.model.graph, feed.inputs).following({INDICES: poor})
    np.testing.assert_array_equal(baseline.values[baseline.graph["y"].name], feed.inputs["x"][:, :, :40])
    assert baseline.row(INDICES, baseline.graph[INDICES], poor, 0.1).failed


class Choosing(torch.nn.Module):
    def __init__(self, largest):
        super().__init__()
        self.largest = largest

    def forward(self, x):
        scores = x.amax(3, keepdim=True)
        rows = scores.round(decimals=2).topk(40, 2, self.largest).indices
        return x.gather(2, rows.expand(1, 1, 40, 8))


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(("largest", "divergence"), [(True, None), (False, "y")])
def test_a_module_breaks_its_ties_as_the_reference_does_and_makes_its_own_choice(
    deferred, largest, divergence
):
    feed, module = fed("fp32"), Choosing(largest)
    x = torch.from_numpy(feed.inputs["x"])
    assert probe(feed, Backend(), {"y": module(x)}).first_divergence == "y"
    against = Deferred(lambda: {"y": module(x)}) if deferred else module
    assert probe(feed, Backend(), against).first_divergence == divergence
