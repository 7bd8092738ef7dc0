import inspect
from dataclasses import replace

import numpy as np
import pytest

import trtx
from trtx import TrtxError
from trtx.cli import samples
from trtx.compiler import config, model

YAML = """
netdef: 1
use: [blocks/yolo]
prefix: model
params: {classes: 10, width: 8, act: silu}
variants:
  wide: {width: 16}
fit: [classes]
defaults:
  CBR: {act: act, eps: 1e-3}
define:
  half(n): max(n // 2, 1)
  Residual(x, *, k=3, add=true):
    0: CBR(c=half(x.c), k=k)
    cv2: CBR(c=x.c, k=k, act=identity)
    out: relu(x + cv2) if add and k > 1 else -cv2
inputs:
  images: [3, 32, 32]
  gain: [1, 1, 1]
layers:
  0: CBR(images * gain, c=width, k=3, s=2)
  1 as c1: repeat(2, Residual(k=2 * i + 1))
  2: C2f(c=width, n=2)
  3 as a, b: chunk(n=2)
  4 as maps: chain(2, seq(Conv(c=4, s=2), none, BN()))
  5 as heads: each(maps[::-1], Conv(c=len(maps) * a.shape[1]))
  6 as large: upsample((1 - b) ** 2 / [1, 2, 3, 4, 5, 6, 7, 8][-1], mode=bilinear)
  fc as logits: Linear(mean(heads[0], axes=[2, 3]), c=classes)
outputs: [logits, large, model.1.0.cv2]
"""


def composed():
    net = trtx.Network("mine", use="blocks/yolo", prefix="model")
    classes, width = net.param("classes", 10, fit=True), net.param("width", 8)
    net.variant("wide", width=16)
    net.defaults("CBR", act=net.param("act", net.silu), eps=1e-3)

    @net.define
    def half(n):
        return net.max(n // 2, 1)

    @net.define
    def Residual(x, *, k: int = 3, add=True):
        first = net.add(0, net.CBR(x, c=half(x.c), k=k))
        cv2 = net.add("cv2", net.CBR(first, c=x.c, k=k, act=net.identity))
        return net.when(add & (k > 1), net.relu(x + cv2), -cv2)

    images, gain = net.input("images", (3, 32, 32)), net.input("gain", np.ones(3, int))
    x = net.add(0, net.CBR(images * gain, c=width, k=np.int64(3), s=2))
    net.add("1 as c1", net.repeat(2, Residual(k=2 * net.i + 1)))
    x = net.add(2, net.C2f(c=width, n=2))
    a, b = net.add("3 as a, b", net.chunk(x, n=2))
    maps = net.add("4 as maps", net.chain(2, net.seq(net.Conv(c=4, s=2), None, net.BN())))
    heads = net.add("5 as heads", net.each(maps[::-1], net.Conv(c=net.len(maps) * a.shape[1])))
    large = net.add("6 as large", net.upsample((1 - b) ** 2 / 8, mode="bilinear"))
    logits = net.add("fc as logits", net.Linear(net.mean(heads[0], axes=[2, 3]), c=classes))
    net.output(logits, large, "model.1.0.cv2")
    return net


def graph_of(source, **settings):
    graph = model.unbound(config.load(source, settings)).graph
    values = {name: array.tolist() for name, array in graph.values.items()}
    layers = {name: layer.node for name, layer in graph.layers.items()}
    return [replace(node, origin=()) for node in graph.nodes], graph.outputs, layers, values


@pytest.mark.parametrize(
    "settings", [{}, {"variant": "wide", "classes": 3, "batch": "1:2:4", "size": "64x96"}]
)
def test_it_makes_the_same_graph_as_yaml(settings, tmp_path):
    (tmp_path / "written.yaml").write_text(YAML)
    (tmp_path / "printed.yaml").write_text(str(composed()))
    expected = graph_of(tmp_path / "written.yaml", **settings)
    assert len(expected[0]) > 50
    assert graph_of(composed(), **settings) == expected
    assert graph_of(tmp_path / "printed.yaml", **settings) == expected


def test_it_extends_a_shipped_netdef():
    net = trtx.Network(extends="lenet")
    net.add("pool2", net.avgpool(k=2))
    assert graph_of(net) == graph_of("lenet", replace={"pool2": "avgpool(k=2)"})


def test_build_and_compare_take_it(tmp_path):
    module = samples.module("resblock")
    samples.save_weights(module, tmp_path / "block.wts")
    net = trtx.Network()
    net.output(net.add("block", net.ResBlock(net.input("x", [4, 8, 8]), c=8, s=2)))
    settings = {"weights": tmp_path / "block.wts", "backend": "cpu"}
    for _ in range(2):  # the second time, the engine exists
        predictor = trtx.load(trtx.build(net, tmp_path / "block.engine", **settings).path)
    assert samples.differences(module, predictor, samples.noise(predictor.manifest))["block"][1] < 1e-4
    assert trtx.compare(net, "noise:1", module, **settings).first_divergence is None
    module.block.bn2.eps = 0.1
    report = trtx.compare(net, "noise:1", module, **settings)
    assert (report.first_divergence, report.origin[-1].file) == ("block.bn2", __file__)


def test_a_network_with_no_weights_needs_no_file():
    net = trtx.Network(plugins="customScalar")
    x = net.input("x", [2])
    net.output(net.add(0, np.array([1, -2]) * x), net.add("in", net.customScalar(x, scalar=1, scale=2)))
    found = trtx.load(trtx.build(net, backend="cpu")).infer(np.array([[3, 4]]))
    assert {name: array.tolist() for name, array in found.items()} == {"0": [[3, -8]], "in": [[8, 10]]}


def inside_a_block(net, x):
    @net.define
    def Block(x):
        net.add("conv", net.Conv(x, c=4, g=2))  # here
        net.add("bn", net.BN())

    net.add("block", Block(x))


def hidden_by_an_argument(net, outer):
    @net.define
    def Block(x):
        net.add("total", x + outer)  # here


MISTAKES = [
    (lambda net, x: net.add("y", net.Conb(x, c=4)), "did you mean Conv"),
    (lambda net, x: net.add("y", net.Conv(x, c=4, kernel=3)), "no setting kernel"),
    (lambda net, x: net.add("y", net.reshape(x, to=[5])), "cannot reshape"),
    (lambda net, x: net.add("x", net.relu(x)), "already taken"),
    (lambda net, x: net.add("two words", net.relu(x)), "cannot name a layer"),
    (lambda net, x: net.add("y", x * float("nan")), "nan cannot be part"),
    (lambda net, x: net.add("y", net.CBR(x, c=4, act=abs)), "@net.define"),
    (lambda net, x: net.add("y", net.Conv(x, c=max(x.c, 4))), "net.when"),
    (lambda net, x: [*net.chunk(x, n=3)], "name as a, b"),
    (lambda net, x: range(x.c), "net.repeat"),
    (lambda net, x: net.add("y", trtx.Network().input("x", [1])), "another block or network"),
    (lambda net, x: net.input("x", [1]), "already given"),
    (lambda net, x: net.output(net.relu(x)), "has no name"),
    (lambda net, x: net.output("lsat"), "did you mean last"),
    (inside_a_block, "(?s)groups do not divide.*called from .*test_compose.py"),
    (hidden_by_an_argument, "pass it as an argument"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_an_error_points_at_the_users_line(mistake, message):
    net = trtx.Network()
    with pytest.raises(TrtxError, match=message) as raised:
        mistake(net, x := net.input("x", [3, 4, 4]))
        net.output(net.add("last", net.relu(x)))
        graph_of(net)
    lines, first = inspect.getsourcelines(mistake)
    offset = next((index for index, line in enumerate(lines) if "# here" in line), 0)
    assert str(raised.value.place) == f"{__file__}:{first + offset}"


def test_an_unfinished_network_says_what_it_lacks():
    net = trtx.Network()
    net.add("y", net.relu(net.input("x", [1])))
    with pytest.raises(TrtxError, match=r"call net\.output"):
        trtx.build(net, backend="cpu")
