"""The loop container, and the functions of detection transformers where no model's test reaches."""

import numpy as np
import pytest
import torch

from tests import models
from trtx import TrtxError, reference
from trtx.compiler import config, model

NETDEF = """\
netdef: 1
define:
  Turn(x, total):
    shared: Linear(x, c=4)
    own.{{i}} as y: Linear(c=4, bias=false)
    out: "[y, total + y]"
inputs: {{x: {shape}}}
prefix: model
ignore: ["*/constant*"]
layers:
  {line}
outputs: [result]
"""


def graph_of(folder, line, shape=(4,)):
    path = models.write(folder, "m", NETDEF.format(line=line, shape=list(shape)))
    return model.bound(config.load(path)).graph


def test_a_loop_shares_the_weights_of_lines_that_have_no_number(tmp_path):
    graph = graph_of(tmp_path, "turns as last, result: loop(3, [x, x], Turn(state[0], state[1]))")
    values = graph.values
    assert set(values) == {
        "model.shared.weight",
        "model.shared.bias",
        *(f"model.own.{i}.weight" for i in range(3)),
    }
    x = y = total = np.float32([[1, -2, 3, 0.5]])
    for i in range(3):
        y = (y @ values["model.shared.weight"].T + values["model.shared.bias"]) @ values[
            f"model.own.{i}.weight"
        ].T
        total = total + y
    np.testing.assert_allclose(reference.run(graph, {"x": x})["result"], total, rtol=1e-5)
    assert {"model.shared", "model.shared@1", "model.shared@2"} <= graph.by_name.keys()


@pytest.mark.parametrize("to", [(3, 4), (11, 9)])
def test_smooth_resize_is_pytorchs_antialiased_bicubic(tmp_path, to):
    graph = graph_of(tmp_path, f"result: smooth_resize(x, to={list(to)})", (2, 7, 6))
    x = torch.randn(1, 2, 7, 6, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(x, to, mode="bicubic", antialias=True)
    np.testing.assert_allclose(reference.run(graph, {"x": x.numpy()})["result"], expected, atol=1e-5)


def test_anchors_at_the_edge_are_unusable_and_fit_fp16(tmp_path):
    graph = graph_of(
        tmp_path, "both as logits, usable: anchor_boxes(x)\n  result: cat(logits, usable, axis=2)", (1, 1, 80)
    )
    (rows,) = reference.run(graph, {"x": np.zeros((1, 1, 1, 80))})["result"]
    assert rows[:, 4].tolist() == [0, *[1] * 78, 0]
    assert torch.from_numpy(rows[0, :4]).half().isfinite().all()
    np.testing.assert_allclose(1 / (1 + np.exp(-rows[:2, :4])), [[1] * 4, [1.5 / 80, 0.5, 0.05, 0.05]], 1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("turns as y, result: Turn(x, x)", "is not in a loop's block"),
        ("result: loop(2, Turn(x, x))", r"write loop\(n, first state"),
        ("result: loop(5000, x, relu())", "pass the limit"),
        ("result: arange(n=10 ** 9)", "passes the limit"),
        ("result: sine_positions(size=2, c=6)", "multiple of 4"),
        ("result: deformable_attention(x, x, x, points=4)", "do not suit positions"),
    ],
)
def test_mistakes_are_named(tmp_path, line, message):
    with pytest.raises(TrtxError, match=message):
        graph_of(tmp_path, line)
