"""A traced netdef computes what its module does at another size, or refuses that size."""

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import trtx
from tests.importer.test_from_module import Own, assert_same_outputs, each, imported, noise


def tokens(m, x):
    batch, channels, height, width = x.shape
    y = m.fc(x.flatten(2).transpose(1, 2))
    return y.transpose(1, 2).reshape(batch, channels, height, width) / width


def strips(x):
    height, width = x.shape[2:]
    rows, columns = functional.adaptive_avg_pool2d(x, (None, 1)), x.mean(2, keepdim=True).transpose(2, 3)
    rows, columns = torch.cat([rows, columns], 2).sigmoid().split([height, width], 2)
    return x * rows * columns.transpose(2, 3)


FREE = {
    "pixel shuffle": lambda: nn.Sequential(nn.Conv2d(4, 12, 3, 1, 1), nn.PixelShuffle(2)),
    "tokens": lambda: Own(tokens, fc=nn.Linear(4, 4)),
    "coordinate attention": lambda: Own(lambda _, x: strips(x)),
    "resized back": lambda: Own(
        lambda _, x: x + functional.interpolate(functional.max_pool2d(x, 3), x.shape[2:], mode="bilinear")
    ),
    "edges": lambda: each(nn.ReflectionPad2d(2), nn.ConstantPad2d(1, 3.0), nn.PixelUnshuffle(2)),
}


@pytest.mark.parametrize("name", FREE)
def test_another_size_of_the_same_area_and_a_larger_one(name, tmp_path):
    module = FREE[name]()
    path, _ = imported(module, tmp_path, noise(1, 4, 12, 16))
    for size in ((16, 12), (20, 34)):
        assert_same_outputs(path, module, noise(2, 4, *size), size=size)


FIXED = {
    "numbers in a reshape": lambda: Own(lambda _, x: x.reshape(-1, 3, 16, 16).softmax(2)),
    "a grid": lambda: Own(lambda _, x: x.flatten(2) + torch.arange(x.shape[2] * x.shape[3]) % x.shape[3]),
    "a linear layer": lambda: nn.Sequential(nn.Flatten(), nn.Linear(768, 2)),
    "a ViT": lambda: torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 8),
}


@pytest.mark.parametrize("name", FIXED)
def test_a_module_that_holds_for_one_size_refuses_another(name, tmp_path):
    path, _ = imported(FIXED[name](), tmp_path, noise(1, 3, 16, 16))
    with pytest.raises(trtx.TrtxError, match="holds only for 16x16, and is given 8x32"):
        trtx.build(path, backend="cpu", size=(8, 32))


def test_a_branch_on_the_size_refuses_the_sizes_that_take_the_other_way(tmp_path):
    module = Own(lambda _, x: x.relu() if x.shape[2] < x.shape[3] else x.sigmoid())
    path, _ = imported(module, tmp_path, noise(1, 3, 6, 8))
    assert_same_outputs(path, module, noise(1, 3, 5, 20), size=(5, 20))
    with pytest.raises(trtx.TrtxError, match="8x6 does not meet"):
        trtx.build(path, backend="cpu", size=(8, 6))


def test_every_missing_operation_is_listed_at_once(tmp_path):
    module = nn.Sequential(Own(lambda _, x: x.cumprod(1).tan()), nn.MaxPool2d(2, dilation=2), nn.Softshrink())
    with pytest.raises(trtx.TrtxError, match=r"(?s)for 4 of.*cumprod; tan.*with dilation.*softshrink"):
        imported(module, tmp_path, noise(1, 3, 8, 8))
