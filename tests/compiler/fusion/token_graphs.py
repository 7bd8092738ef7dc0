"""Small transformers for token kernels, and the check of those kernels against the reference."""

from dataclasses import replace

import numpy as np
import yaml

from benchmarks import rtdetr
from tests.compiler.fusion import graphs
from trtx import reference, weights
from trtx.compiler import config, model
from trtx.compiler.fusion.tokens import layer
from trtx.graph import dims, ops
from trtx.nvidia.plugins import Format

_DECODER = {"classes": 5, "width": 32, "heads": 4, "ffn": 40, "queries": 21, "depth": 2}
_ENCODER = {"encoder_depth": 1, "encoder_heads": 2, "encoder_ffn": 24}
DETECTORS = {
    "rtdetr": _DECODER | _ENCODER | {
        "stem": 8, "widths": [16, 24, 32, 40], "depths": [1] * 4, "encoder_width": 32,
    },
    "dfine": _DECODER | _ENCODER | {
        "stem": [8, 8], "middles": [8] * 4, "widths": [16, 16, 32, 32], "blocks": [1] * 4, "convs": [1] * 4,
        "encoder_width": 32, "repeats": 1,
    },
    "rfdetr": _DECODER | {
        "patch": 8, "grid": 5, "windows": 2, "vit_width": 16, "vit_heads": 2, "vit_ffn": 24, "whole": [0, 1],
        "taps": [1, 2], "repeats": 1, "sampling_heads": 2, "groups": 2,
    },
    "detr": _DECODER | _ENCODER | {"depths": [1] * 4, "block": "ResBlock"},
}  # fmt: skip

# Every kind of step and formula that a DETR lacks, with sizes that fill no tile.
ODD = """\
netdef: 1
params: {tokens: 19, heads: 3, features: 8}
inputs:
  x: [tokens, 21]
layers:
  q: Linear(x, c=heads * features)
  memory: Linear(cat(x, slice(x, axis=1, start=2, step=3), axis=1), c=heads * features, bias=false)
  packed: chunk(Param(shape=[1, 2 * heads * features, heads * features]), n=2)
  attended: attention(q, matmul(memory, packed[1] / 4, transpose=true), relu(memory), heads=heads)
  mixed: Linear(attended, c=heads * features) * slice(q, axis=1, start=4, stop=5)
  apart: reshape(mixed, to=[tokens, heads, features])
  shifted: flip(apart, axes=[1, 2]) + Param(shape=[1, tokens, 1, features]) * 2
  normal: LayerNorm()
  shares: softmax(cat(normal, slice(apart, axis=3, step=2), axis=3), axis=-1)
  sums: cat(sum(shares, axes=3), mean(apart, axes=3), min(apart, axes=3), max(apart, axes=3), axis=2)
  ranked: topk(x, k=3, axis=2)
  positive: abs(x) + 0.5
  curves: >-
    cat(relu6(x), leaky_relu(x), tanh(x), silu(x), mish(x), gelu(x), hardswish(x), hardsigmoid(x),
    softplus(x), elu(x), exp(x), log(positive), sqrt(positive), sin(x), cos(x), erf(x), positive ** x,
    x / positive, axis=2)
  joined: cat(sums, ranked[0], cast(ranked[1], to=float), curves, axis=2)
  regrouped: reshape(mixed, to=[-1, tokens])
outputs: [joined, regrouped]
"""


def write(folder, name, more="", **params):
    """Writes the config and weights of a small detector or of `ODD`, whose batch is chosen at run time."""
    if name == "odd":
        (folder / "net.yaml").write_text(ODD)
        settings = {"netdef": "net.yaml", "params": params}
    else:
        settings = {"netdef": name, "size": "64x96", "params": DETECTORS[name] | params}
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump({"config": 1, "weights": "net.wts", "batch": "1:2:3", **settings}) + more)
    weights.write(folder / "net.wts", drawn_weights(path))
    return path


def drawn_weights(source):
    """Weights with which activations keep their scale. The names with a slash are the netdef's own tables."""
    needed = model.unbound(config.load(source)).graph.parameters
    return {key: rtdetr.drawn(key, x.shape) for key, (x, _) in needed.items() if "/" not in key}


def optimised(path):
    return graphs.optimised(model.bound(config.load(path)))


def check(run, graph, gpu, batch=2):
    """Gives each region the reference's inputs. Its rankings may differ from the reference's in near ties."""
    graph = graph.pruned()
    (x,) = graph.inputs
    noise = np.random.default_rng(0).normal(0, 1, dims.evaluate(x.op.size, {"batch": batch}))
    values = {node.name: y.numpy() for node, y in reference.results(graph, {x.name: noise})}
    found = list(layer.programs(graph, batch, gpu))
    assert found
    for scheduled in found:
        call = layer.compiled(scheduled, lambda texts: map(run.compile, texts))
        given = outputs(run, call, values)
        _compare(graph, call.group, values, given)
    return found


def outputs(run, call, values):
    """Runs a region's layer. `values` has its inputs, and the shapes of its outputs."""
    region = call.group
    nodes = [*region.inputs, *region.outputs]
    formats = [call.spec.format(index, len(region.inputs)) for index in range(len(nodes))]
    views = [
        np.moveaxis(values[node.name], 1, -1 if layout == Format.HALF_CHANNELS_LAST else 1)
        for node, layout in zip(nodes, formats, strict=True)
    ]
    arrays = [view.astype(layout.dtype, order="C") for view, layout in zip(views, formats, strict=True)]
    inputs, results = arrays[: len(region.inputs)], arrays[len(region.inputs) :]
    for array in results:
        array.view(np.uint8).fill(0xFF)
    run(call.spec, inputs, results, [values[node.name].shape for node in nodes])
    return {
        node.name: np.moveaxis(array, -1, 1) if layout == Format.HALF_CHANNELS_LAST else array
        for node, array, layout in list(zip(nodes, arrays, formats, strict=True))[len(inputs) :]
    }


def _compare(graph, region, values, given):
    """Runs the reference from the region's inputs, in the order that the kernels ranked."""
    fed = {x.name: replace(x, op=ops.Input(x.shape), inputs=()) for x in region.inputs}
    needed = {*fed, *(name for node in region.nodes for name in graph.ancestors([node.name]))}
    part = replace(graph, nodes=tuple(fed.get(x.name, x) for x in graph.nodes if x.name in needed))
    part = replace(part, nodes=tuple(x for x in part.nodes if x.name in part.ancestors(given)))
    rankings = {top: given[x.name] for top, x in graph.ranking_indices.items() if x.name in given}
    results = reference.results(part, {name: values[name] for name in fed}, rankings=rankings)
    expected = {node.name: y.numpy() for node, y in results}
    for top, indices in rankings.items():
        node = graph.by_name[top]
        scores = expected[node.inputs[0]]
        assert (np.diff(np.sort(indices, axis=-1)) > 0).all(), f"{top} chose an index twice"
        best = -np.sort(-scores, axis=-1)[..., : node.op.k]
        np.testing.assert_allclose(expected[top], best, atol=0.01 * scores.std(), err_msg=top)
    for name, value in given.items():
        scale = np.abs(expected[name]).max(axis=(0, 1)) + 0.1
        error = np.abs(value - expected[name]) / scale
        assert error.max() < 0.01, f"{name}: {np.mean(~(error < 0.01)):.1%} are wrong, by {error.max()}"
