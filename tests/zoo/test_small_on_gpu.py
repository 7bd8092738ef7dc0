"""A small classifier, ViT and U-Net in FP16, against the reference. On the CPU, FP16 is simulated."""

import numpy as np
import pytest

import trtx
from tests.primitives import assert_close
from trtx import reference, weights
from trtx.compiler import config, model
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.graph import ops

SMALL = {
    "lenet": {},
    "vit_tiny_patch16_224": {"size": 32, "patch": 8, "width": 48, "depth": 1, "classes": 10},
    "unet": {"size": "32x48", "width": 4, "classes": 3},
}


def small(name, folder, given=None):
    """The model, with seeded weights that keep the signal alive, and eight unlike images."""
    settings = {**SMALL[name], "batch": 8, "precision": "fp16", "opt_level": 0}
    graph, random = model.unbound(config.load(name, settings)).graph, np.random.default_rng(0)
    wanted = {key: p.shape for key, (p, _) in graph.parameters.items() if "/" not in key}  # no literals

    def draw(key, shape):
        if len(shape) > 1:
            rows = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, (shape[0], np.prod(shape[1:])))
            return (rows - rows.mean(1, keepdims=True)).reshape(shape)  # or one class wins everywhere
        return random.uniform(*((0.7, 1.3) if key.endswith(("weight", "_var")) else (-0.1, 0.1)), shape)

    drawn = {key: draw(key, shape) for key, shape in wanted.items()}
    weights.write(folder / "small.wts", drawn | (given or {}))
    shape = graph.inputs[0].shape
    images = random.normal(0, 0.3, shape) + random.normal(0, 1, (*shape[:3], 1))
    built = model.bound(config.load(name, {**settings, "weights": folder / "small.wts"}))
    return built, {"images": images.astype(np.float32)}


@pytest.mark.parametrize("name", SMALL)
def test_fp16_finds_the_same_classes(name, backend, tmp_path):
    built, inputs = small(name, tmp_path)
    expected = reference.run(built.graph, inputs)["logits"]
    actual = trtx.load(make_engine(built, optimise(built, backend), backend)).infer(inputs)["logits"]
    assert_close(actual, expected, 2e-2)
    ranked = np.sort(expected, 1)
    clear = ranked[:, -1] - ranked[:, -2] > 1e-2 * np.abs(expected).max()  # rounding may turn a near tie
    assert clear.mean() >= 0.75
    assert len(np.unique(expected.argmax(1)[clear])) > 1
    np.testing.assert_array_equal(actual.argmax(1)[clear], expected.argmax(1)[clear])


def test_a_vit_whose_attention_scores_stay_in_fp32(backend, tmp_path, caplog):
    # The bias of the values lifts the bound on the scores, and leaves the scores themselves small.
    bias = {"blocks.0.attn.qkv.bias": np.repeat([0.0, 0.0, 12.0], 48)}
    built, inputs = small("vit_tiny_patch16_224", tmp_path, bias)
    graph = optimise(built, backend)
    assert [node.dtype for node in graph.nodes if isinstance(node.op, ops.MatMul)] == ["float32", "float16"]
    actual = trtx.load(make_engine(built, graph, backend)).infer(inputs)["logits"]
    assert_close(actual, reference.run(built.graph, inputs)["logits"], 2e-2)
    assert "building again" not in caplog.text
