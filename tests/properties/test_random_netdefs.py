"""Random small netdefs: our shapes are PyTorch's and TensorRT's, and the passes change no value."""

import re
from contextlib import suppress
from functools import cache
from random import Random

import numpy as np
import pytest

from tests.compiler.tensorrt.test_lowering import assert_same_shapes
from tests.primitives import noise, written
from trtx import TrtxError, reference
from trtx.compiler import passes
from trtx.graph import dims

SEEDS = 40
# A is the latest tensor and B any earlier one; {1|2} is a choice.
SIDES = "[{1|2|3}, {1|2|3}]"
CALLS = [
    f"Conv(A, c={{2|4|6}}, k={SIDES}, s={SIDES}, p={{0|1|2}}, d={{1|2}}, g={{1|2}}, bias={{true|false}})",
    f"Deconv(A, c={{2|4}}, k={SIDES}, s={{1|2}}, p={{0|1}}, output_padding={{0|1}}, g={{1|2}})",
    f"maxpool(A, k={SIDES}, s={SIDES}, p={{0|1}}, ceil={{true|false}})",
    f"avgpool(A, k={SIDES}, s={SIDES}, p={{0|1}}, ceil={{true|false}}, count_padding={{true|false}})",
    "CBR(B, c={2|4}, k={1|1|3}, act={silu|silu|relu})",
    "{C3|C2f|SPPF|ResBlock}(A, c={4|8})",
    "{BN|LayerNorm|relu|mish|hardswish|gelu}(A)",
    "Linear(A, c={1|5})",
    f"upsample(A, scale={SIDES}, mode={{nearest|bilinear}})",
    "resize(A, to=[{1|5|8}, {3|7}], mode={nearest|bilinear})",
    "pad(A, top={0|1}, bottom={0|2}, left={0|3}, right={0|1})",
    "slice(A, axis={1|1|2|-1}, start={0|1|-3}, stop={2|4|-1}, step={1|1|2})",
    "chunk(A, n=2, axis={1|1|-1})[{0|1}]",
    "cat(A, B, axis={1|2|-1})",
    "A {+|-|*} B",
    "{sum|mean|max}(A, axes={[1]|[-1]|[2, 3]}, keep={true|true|false})",
    "softmax(A, axis={1|-1})",
    "matmul(A, B, transpose={true|false})",
    "permute(A, to={[0, 2, 1, 3]|[0, 3, 1, 2]|[0, 2, 1]})",
    "reshape(A, to={[2, -1]|[-1, 2, 3]|[4, 2, -1]})",
    "shuffle(A, groups=2)",
    "select(A, axis={1|-1}, index={0|-1})",
]


@cache
def network(seed):
    """Lines are drawn until six fit. A line that does not fit must be refused with a message."""
    random = Random(seed)
    shape = [random.choice([3, 4]), random.randint(5, 12), random.choice([6, 7, 8, 12])]
    settings = {"precision": "fp32", "batch": random.choice(["2", "1:2:4"])}
    stem = ["Conv(x, c=4, k={2|3|6}, s=2, p={0|1|2})"] * (seed % 2)
    names, lines = ["x"], []
    while len(lines) < 6:
        call = re.sub(
            r"{(.*?)}", lambda m: random.choice(m[1].split("|")), (stem or [random.choice(CALLS)]).pop()
        )
        call = re.sub(r"\b[AB]\b", lambda m: names[-1] if m[0] == "A" else random.choice(names[-3:]), call)
        name = f"t{len(lines)}"
        with suppress(TrtxError):
            line = f"n{name} as {name}: {call}"
            built = written(shape, *lines, line, outputs=", ".join([*names[1:], name]), **settings)
            names.append(name)
            lines.append(line)
    print(shape, settings, *lines, sep="\n")
    return built


def values(built, graph):
    names = [node.name for node in built.graph.nodes[1:]]
    return reference.run(graph.with_outputs(names), noise(built))


def test_shapes_are_pytorch_s(effort):
    for built in map(network, range(SEEDS * effort)):
        for name, value in values(built, built.graph).items():
            assert value.shape == dims.evaluate(built.graph[name].shape, {"batch": 2}), name


def test_shapes_are_tensorrt_s(rtx, effort):
    for built in map(network, range(SEEDS * effort)):
        assert_same_shapes(built, rtx)


@pytest.mark.parametrize(
    "rewrites",
    [
        [passes.merge_siblings],
        [passes.split_slices],
        [passes.merge_siblings, passes.split_slices, passes.fold_stem],
    ],
    ids=["siblings", "slices", "all"],
)
def test_passes_keep_every_value(rewrites, effort):
    changed = dict.fromkeys(rewrites, 0)
    for built in map(network, range(SEEDS * effort)):
        graph = built.graph
        for rewrite in rewrites:
            graph, earlier = rewrite(graph), graph
            changed[rewrite] += graph.nodes != earlier.nodes
        after = values(built, graph)
        for name, value in values(built, built.graph).items():
            np.testing.assert_allclose(
                after[name], value, 0, 1e-4 * max(1, np.abs(value).max()), err_msg=name
            )
    assert min(changed.values()) >= 3
