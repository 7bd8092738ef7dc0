"""A small network for each primitive and block, with random weights."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from trtx.compiler import config, model
from trtx.graph import BATCH, dims

IMAGE, TOKENS = [8, 10, 12], [6, 16]
UNARY = "relu relu6 leaky_relu elu sigmoid tanh silu mish gelu hardswish hardsigmoid softplus exp abs sin cos"
ANCHOR_HEAD = "AnchorHead([avgpool(x, k=2), avgpool(x, k=4)], classes=7, anchors=4)"
DFL_HEAD = "DflHead([avgpool(x, k=2), avgpool(x, k=4)], classes=5)"
BOXES = "slice(x, stop=4), slice(x, start=4, stop=7)"
GRID = "slice(x, axis=3, stop=2)"  # a third of its values lie outside the image
HEADS = {
    "grid-masks": "x, head=grid, classes=3, masks=6",
    "keypoints": f"{BOXES}, slice(x, start=8), head=distances, classes=3, keypoints=[2, 3]",
    "keypoints-direct": f"{BOXES}, slice(x, start=8), head=distances, classes=3, "
    "keypoints=[3, 2], direct=true",
    "angle": f"{BOXES}, slice(x, start=13), head=distances, classes=3, angle=true",
    "angle-direct": f"{BOXES}, slice(x, start=13), head=distances, classes=3, angle=true, direct=true",
}

# The input's shape, and the one line that computes from it.
LINES = {
    **{name: (IMAGE, f"{name}(x * 3)") for name in (*UNARY.split(), "erf")},
    **{name: (IMAGE, f"{name}(abs(x) + 0.5)") for name in ("log", "sqrt")},
    **{f"reduce-{name}": (IMAGE, f"{name}(axes=[1, 3])") for name in ("sum", "max", "min", "mean")},
    "reduce-prod": (IMAGE, "prod(axes=[1], keep=true)"),
    "arithmetic": (IMAGE, "(x - mean(x, axes=[1], keep=true)) / (abs(x) + 1) ** 1.5"),
    "maximum-minimum": (IMAGE, "minimum(maximum(x, sin(x)), 0.7)"),
    "argmax": (IMAGE, "argmax(axis=1)"),
    "topk": (IMAGE, "topk(k=3, axis=2)[0]"),
    "topk-indices": (TOKENS, "topk(k=4, axis=2, largest=false)[1] * 2 + 1"),
    "gather-rows": (TOKENS, "gather(x, topk(slice(x, axis=2, stop=1), k=3)[1])"),
    "gather-fixed": (TOKENS, "gather(x, constant([5, 0, 5], shape=[1, 3, 1], type=int32))"),
    "where": (IMAGE, "where(x > 0.5, x, -1)"),
    "compare": (IMAGE, "-1 <= x < 1 and not x == 0.5 or x >= 2 and relu(x) != 3"),
    "compare-integers": (TOKENS, "where(argmax(x, to=int32) > 2, argmax(x, to=int32), -1)"),
    "cast": (IMAGE, "cast(cast(x * 3, to=int32) + cast(cast(relu(x), to=bool), to=int32), to=float)"),
    "cast-mask": (IMAGE, "x * cast(x < 0, to=float)"),
    "softmax": (IMAGE, "softmax(axis=2)"),
    "conv": (IMAGE, "Conv(c=6, k=[3, 1], s=[2, 1], bias=true)"),
    "conv-grouped-dilated": (IMAGE, "Conv(c=12, k=3, d=2, g=4)"),
    "deconv": (IMAGE, "Deconv(c=4, k=3, s=2, p=1, output_padding=1)"),
    "batchnorm": (IMAGE, "BN(eps=1e-3)"),
    "batchnorm-rows": ([16], "BN()"),
    "batchnorm-tokens": (TOKENS, "BN()"),
    "linear": ([16], "Linear(c=5, bias=false)"),
    "linear-tokens": (TOKENS, "Linear(c=5)"),
    "layernorm": (TOKENS, "LayerNorm(eps=1e-6)"),
    "attention": (TOKENS, "attention(x, sin(x), cos(x), heads=2)"),
    "class-token": (TOKENS, "cat(Param(shape=[1, 1, 16]), x, axis=1)"),
    "maxpool": (IMAGE, "maxpool(k=3, s=2, p=1)"),
    "maxpool-ceil": (IMAGE, "maxpool(k=3, s=2, ceil=true)"),
    "avgpool": (IMAGE, "avgpool(k=3, s=1, p=1)"),
    "avgpool-inside": (IMAGE, "avgpool(k=3, s=2, p=1, count_padding=false)"),
    "avgpool-ceil": (IMAGE, "avgpool(k=3, s=2, p=1, ceil=true)"),
    "adaptive-uneven": (IMAGE, "adaptive_avgpool(to=[3, 5])"),
    "standardize": (IMAGE, "standardize(axes=[2, 3])"),
    "expand": (IMAGE, "expand(unsqueeze(axis=2), axis=2, to=3)"),
    "view": (IMAGE, "view(relu(view(to=[-1, 5, 12])), to=[-1, 16, 60])"),
    "LayerNorm2d": (IMAGE, "LayerNorm2d()"),
    "upsample": (IMAGE, "upsample()"),
    "resize-nearest": (IMAGE, "resize(to=[7, 17])"),
    "resize-bilinear": (IMAGE, "resize(to=[13, 7], mode=bilinear)"),
    "resize-corners": (IMAGE, "upsample(mode=bilinear, align_corners=true)"),
    "resize-bicubic": (IMAGE, "resize(to=[13, 7], mode=bicubic)"),
    "resize-bicubic-corners": (IMAGE, "upsample(mode=bicubic, align_corners=true)"),
    "grid-sample": (IMAGE, f"grid_sample(x, {GRID})"),
    "grid-sample-nearest": (IMAGE, f"grid_sample(x, {GRID}, mode=nearest, padding=border)"),
    "grid-sample-corners": (IMAGE, f"grid_sample(x, {GRID}, padding=reflection, align_corners=true)"),
    "grid-sample-bicubic": (IMAGE, f"grid_sample(x, {GRID}, mode=bicubic)"),
    "clamp": (IMAGE, "clamp(min=-0.5, max=0.7)"),
    "flip": (IMAGE, "flip(axes=[1, 3])"),
    "pixel-shuffle": (IMAGE, "pixel_shuffle()"),
    "pixel-unshuffle": (IMAGE, "pixel_unshuffle()"),
    "unfold": (IMAGE, "unfold(k=[3, 2], s=2, p=[1, 0])"),
    "cumsum": (TOKENS, "cumsum()"),
    "einsum": (IMAGE, "einsum(x, sin(x), equation='bchw,bdhw->bdc')"),
    "groupnorm": (IMAGE, "GroupNorm(x * 3 + 1, groups=2)"),
    "prelu": (IMAGE, "PReLU()"),
    "lstm": ([3, 16], "LSTM(c=8, bidirectional=true)"),
    "gru": ([3, 16], "GRU(c=8)"),
    "pad": (IMAGE, "pad(top=1, bottom=0, left=2, right=3)"),
    "concat": (IMAGE, "cat(x, relu(x), axis=2)"),
    "slice": (IMAGE, "slice(axis=3, start=1, stop=11, step=3)"),
    "select": (TOKENS, "select(axis=1, index=2)"),
    "shuffle": (IMAGE, "shuffle(first=[0, 2, 1, 3], to=[20, -1], second=[0, 2, 1])"),
    "channel-shuffle": (IMAGE, "shuffle(groups=2)"),
    "CBR": (IMAGE, "CBR(c=8, k=3)"),
    "ConvBNSiLU": (IMAGE, "ConvBNSiLU(c=8, k=3, s=2)"),
    "Bottleneck": (IMAGE, "Bottleneck()"),
    "C3": (IMAGE, "C3(c=16)"),
    "C2f": (IMAGE, "C2f(c=16, add=true)"),
    "SPPF": (IMAGE, "SPPF(c=8)"),
    "ResBlock": (IMAGE, "ResBlock(c=16, s=2)"),
    "ResBottleneck": (IMAGE, "ResBottleneck(c=4)"),
    "AnchorHead": ([8, 8, 12], ANCHOR_HEAD),
    **{name: ([14, 4, 6], f"yolo_layer({arguments})") for name, arguments in HEADS.items()},
    "DflHead": ([8, 8, 12], DFL_HEAD),
}


def randomised(unbound, seed=0):
    """The model with weights that keep activations near 1."""
    random, graph = np.random.default_rng(seed), unbound.graph
    values = dict(graph.values)
    for name, (parameter, _) in graph.parameters.items():
        if values[name].strides != (0,) * len(parameter.shape):
            continue  # a literal
        if name.endswith(("running_var", "anchors")):
            values[name] = random.uniform(0.5, 2, parameter.shape).astype(np.float32)
        else:
            spread = (parameter.size / parameter.shape[0]) ** -0.5
            values[name] = (spread * random.standard_normal(parameter.shape)).astype(np.float32)
    return replace(unbound, graph=replace(graph, values=values))


def written(shape, *lines, outputs="y", **settings):
    """The model of these netdef lines, which start from `x` and end in `y`."""
    layers = "".join(f"  {line}\n" for line in lines)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case.yaml")
        path.write_text(
            f"netdef: 1\nuse: [blocks/yolo]\ninputs: {{x: {shape}}}\nlayers:\n{layers}outputs: [{outputs}]"
        )
        return randomised(model.unbound(config.load(path, {"opt_level": 0, **settings})))


def case(name, **settings):
    shape, line = LINES[name]
    if name == "grid-masks":  # masks need their prototypes
        return written(shape, "z: slice(x, stop=6)", f"y: {line}", outputs="y, z", **settings)
    return written(shape, f"layer as y: {line}", **settings)


def noise(built, batch=2, seed=1):
    random = np.random.default_rng(seed)
    shapes = {node.name: dims.evaluate(node.shape, {"batch": batch}) for node in built.graph.inputs}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def assert_close(actual, expected, tolerance):
    """Within the tolerance, as a share of the largest expected value. Integers and bools must be equal."""
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False
    )


def _graph(name, batch):
    return case(name, batch="1:2:4" if batch == BATCH else batch).graph


CASES = {name: partial(_graph, name) for name in LINES}
