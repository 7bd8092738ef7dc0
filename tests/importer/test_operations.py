"""Sampling, sequences and contractions, traced and then compared with PyTorch's own."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

import trtx
from tests.importer.test_from_module import Own, assert_same_outputs, each, imported, noise

SAMPLINGS = list(itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")))
OPERATIONS = {
    "grid_sample": lambda: Own(lambda _, x: [
        functional.grid_sample(x, x[..., :2], *how, align_corners=index % 2 == 1)
        for index, how in enumerate(SAMPLINGS)
    ]),
    "bicubic": lambda: each(
        nn.Upsample((7, 5), mode="bicubic"), nn.Upsample(scale_factor=2, mode="bicubic", align_corners=True),
    ),
    "clamp": lambda: Own(lambda _, x: (
        x.clamp(-1, 0.5), x.clamp(max=0), (x * 1e5).clamp(0, torch.finfo().max), x.clamp(x.sin(), x.cos()),
    )),
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATIONS)
def test_it_equals_torch_and_builds(name, tmp_path, rtx):
    module = OPERATIONS[name]()
    path, text = imported(module, tmp_path, noise(1, 4, 6, 8))
    assert "only a batch" not in text
    assert_same_outputs(path, module, noise(3, 4, 6, 8))
    assert trtx.build(path, target="sm_89", batch="1:2:4", opt_level=0).plan
