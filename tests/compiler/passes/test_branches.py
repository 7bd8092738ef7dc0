"""RepVGG's branches become one convolution, and only where that computes the same."""

import numpy as np
import pytest

from tests import models
from trtx import reference
from trtx.compiler import config, model
from trtx.compiler.passes import merge_branches
from trtx.graph import ops

NETDEF = """\
netdef: 1
inputs: {{images: [4, 8, 10]}}
layers:
  a: {a}
  b: {b}
  out: {out}
outputs: [out]
"""


@pytest.mark.parametrize(
    ("a", "b", "out", "convolutions"),
    [
        ("CBR(images, c=6, k=3, act=identity)", "CBR(images, c=6, act=identity)", "silu(a + b)", 1),
        ("Conv(images, c=4, k=3, s=2, g=4)", "Conv(images, c=4, k=7, s=2, g=4, bias=true)", "a + b", 1),
        ("Conv(images, c=6, k=[1, 3])", "Conv(images, c=6, k=[3, 1])", "a + b", 2),
        ("Conv(images, c=6, k=3, d=2)", "Conv(images, c=6)", "a + b", 2),
        ("CBR(images, c=6, k=3)", "Conv(images, c=6)", "a + b", 2),
        ("Conv(images, c=6, k=3)", "Conv(relu(images), c=6)", "a + b", 2),
        ("Conv(images, c=6, k=3)", "Conv(images, c=1)", "a + b", 2),
        ("Conv(images, c=6, k=3)", "Conv(images, c=6)", "(a + b) * b", 2),
    ],
)
def test_branches(tmp_path, a, b, out, convolutions):
    graph = model.bound(config.load(models.write(tmp_path, "m", NETDEF.format(a=a, b=b, out=out)))).graph
    merged = merge_branches(graph)
    assert sum(isinstance(node.op, ops.Conv) for node in merged.pruned().nodes) == convolutions
    inputs = {"images": np.random.default_rng(0).standard_normal((1, 4, 8, 10), np.float32)}
    found, expected = (reference.run(each, inputs)["out"] for each in (merged, graph))
    np.testing.assert_allclose(found, expected, atol=1e-5)
