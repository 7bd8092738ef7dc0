"""Int32 and bool tensors: the functions on them, their errors, and the engines that give them."""

import numpy as np
import pytest
import torch

import trtx
from tests.primitives import noise, written
from trtx import netdef, reference
from trtx.compiler import passes
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise


def top(x):
    return x.topk(2, 2).indices.int()


CASES = {
    "x > 0.5": lambda x: x > 0.5,
    "[0, 1, 2] <= cast(x * 2, to=int32)": lambda x: torch.arange(3) <= (x * 2).int(),
    "-1 < x <= 0.5": lambda x: (x > -1) & (x <= 0.5),
    "x >= 1 or not x > -1 and x != 0": lambda x: (x >= 1) | ((x <= -1) & (x != 0)),
    "relu(x) == x": lambda x: x >= 0,
    "log(x) >= 0 or log(x) <= 0": lambda x: x >= 0,
    "true and x > 0": lambda x: x > 0,
    "cast(relu(x), to=bool)": lambda x: x > 0,
    "cast(x > 0, to=float)": lambda x: (x > 0).float(),
    "where(x > 0, x, -1)": lambda x: torch.where(x > 0, x, -1),
    "where(x > 0, 1, 0)": lambda x: (x > 0).float(),
    "topk(x, k=2, axis=2, largest=false)[0]": lambda x: x.topk(2, 2, largest=False).values,
    "topk(x, k=2, axis=-2)[1]": top,
    "maximum(7 - topk(x, k=2, axis=2)[1] * 3, 0)": lambda x: (7 - top(x) * 3).clamp(0),
    "argmax(x, to=int32)": lambda x: x.argmax(1, keepdim=True).int(),
    "gather(x, topk(x, k=2, axis=2)[1], axis=2)": lambda x: x.topk(2, 2).values,
    "gather(x, constant([3, 0], shape=[1, 2, 1, 1], type=int32))": lambda x: x[:, [3, 0]],
}


@pytest.mark.parametrize("line", CASES)
def test_it_equals_torch_in_value_and_type(line):
    built = written([4, 5, 3], f'y: "{line}"', batch=2)
    x = noise(built)
    actual = trtx.load(make_engine(built, built.graph, Backend())).infer(x)["y"]
    np.testing.assert_array_equal(actual, CASES[line](torch.from_numpy(x["x"])).numpy(), strict=True)


ERRORS = {
    "relu(x > 0)": "relu takes float tensors, and is given bool",
    "Conv(cast(x, to=int32), c=2)": "Conv takes float tensors, and is given int32",
    "x * (x > 0)": "mul takes float or int32 tensors, and is given bool",
    "cat(x, argmax(x, to=int32))": "one type, and is given float and int32",
    "argmax(x, to=int32) / 2": "div takes float tensors",
    "argmax(x, to=int32) * 0.5": "0.5 cannot be an int32 constant",
    "argmax(x, to=int32) + 2 ** 24 + 2 ** 25": "33554432 cannot be an int32 constant",
    "where(x, x, 0)": "where's condition is float",
    "gather(x, argmax(x))": "gather's indices are float",
    "gather(x, constant([0], type=int32))": "the ranks must be equal",
    "topk(x, k=5)[0]": "fewer than 5 values",
    "topk(x, k=4000)[0]": "limit of 3,840",
    "topk(cast(x, to=int32), k=1)[0]": "topk takes float tensors",
    "x if x > 0 else -x": r"write where\(test, a, b\)",
    "x > 0 and x": "`and` takes bool tensors, and is given float",
    "x > 0 or true": "put what is known at build time first",
    "cast(x, to='int64')": "float or int32 or bool",
}


@pytest.mark.parametrize("line", ERRORS)
def test_a_mismatch_names_the_line(line, write):
    with pytest.raises(trtx.TrtxError, match=rf"(?s)mine.yaml:4: .*{ERRORS[line]}"):
        netdef.expand(write(f"y: {line}"), netdef.Request())


@pytest.mark.parametrize("index", [-1, 4])
def test_the_cpu_refuses_an_index_out_of_range(index):
    built = written([4], f"y: gather(x, constant({index}, shape=[1, 1], type=int32))")
    with pytest.raises(trtx.TrtxError, match=r"(?s)case.yaml:5: gather is given indices.*from 0 to 3"):
        reference.run(built.graph, noise(built))


def test_indices_do_not_draw_the_layers_after_them_into_fp32():
    lines = ("a: relu(x)", "top as best, at: topk(a, k=2)", "picked: gather(sin(a), at)", "y: Linear(c=3)")
    graph = passes.to_half(written([5000], *lines).graph)
    assert [graph[name].dtype for name in ("best", "picked", "y")] == ["float32", "float16", "float16"]


def test_fp16_does_not_round_what_is_chosen_from_fp32_values():
    lines = ("top as best, at: topk(x, k=1)", "y: x > 1.0001")
    built = written([2], *lines, outputs="best, at, y", precision="fp16")
    x = np.array([[1.0001, 1.0002]], np.float32)
    found = reference.run(optimise(built, Backend()), {"x": x})
    assert (found["best"], found["at"], found["y"].tolist()) == (x[0, 1], 1, [[False, True]])


def test_a_network_in_python_has_them_too():
    net = trtx.Network()
    x = net.input("x", [4])
    values, indices = net.add("top as values, indices", net.topk(x, k=2))
    net.output(indices, net.add("kept", net.where((values > 0) & ~(values > 2), values, 0)))
    found = trtx.load(trtx.build(net, backend="cpu")).infer(np.array([[1, 3, -1, 0]], np.float32))
    assert (found["indices"].tolist(), found["kept"].tolist()) == ([[1, 0]], [[0, 1]])
