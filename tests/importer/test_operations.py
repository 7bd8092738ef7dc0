"""Each kind of operation, traced and then compared with PyTorch's own."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

import trtx
from tests.importer.test_from_module import Own, assert_same_outputs, each, imported, noise


def assigned(x):
    y = x.sigmoid()
    y[:, :2] = y[:, :2] * 2 - 0.5
    y[:, 3] += x[:, 0]
    y[..., -1:] = 0
    return y


def without_gradients(x):
    with torch.autocast("cpu", enabled=False):
        return x.exp()


TRIANGLE = torch.ones(6, 8, dtype=torch.bool).triu(1)
SAMPLINGS = list(itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")))
OPERATIONS = {
    "convolutions": lambda: each(
        nn.Conv2d(4, 6, (3, 2), padding="same"), nn.Conv2d(4, 8, 3, (1, 2), 2, 2, 2), nn.Conv2d(4, 2, 2),
        nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"), nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 3, 1)),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3, 2, 1), nn.BatchNorm1d(5), nn.MaxPool1d(2),
                      nn.ConvTranspose1d(5, 3, 2, 2), nn.AvgPool1d(3), nn.AdaptiveAvgPool1d(3)),
    ),
    "norms": lambda: each(
        nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.BatchNorm2d(4, affine=False),
        nn.LayerNorm([6, 8]), nn.LayerNorm(8, bias=False), nn.RMSNorm(8), nn.PReLU(4),
    ),
    "activations": lambda: each(
        nn.ReLU6(), nn.Hardtanh(-0.5, 0.7), nn.GELU("tanh"), nn.ELU(0.5), nn.LeakyReLU(0.2), nn.Softplus(2),
        nn.Mish(), nn.Hardswish(), nn.LogSoftmax(1), nn.Softmax(-1), nn.Dropout(), nn.Identity(),
    ),
    "images": lambda: each(
        nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d(1), nn.Upsample(scale_factor=(2, 3)),
        nn.Upsample((7, 5), mode="bilinear"), nn.UpsamplingBilinear2d(scale_factor=2), nn.PixelShuffle(2),
        nn.PixelUnshuffle(2), nn.ChannelShuffle(2), nn.ZeroPad2d((1, 0, 2, 3)), nn.ConstantPad2d(1, -2.0),
        nn.ReplicationPad2d(2), nn.CircularPad2d(1),
    ),
    "arithmetic": lambda: Own(lambda _, x: (
        1 - x, x - (x.sin() - 2), x / (x.abs() + 1) / 3, 2**x, -(x**2), (x * x + 1).rsqrt(), x.clamp(min=-1),
        torch.add(x, x.cos(), alpha=3), torch.max(x, x.erf()), *x.min(1), x.argmax(2), x.std((2, 3)),
        x.var(1, unbiased=False), functional.normalize(x), x.sum(-1), x @ x.mT, x.masked_fill(TRIANGLE, 3),
        x + torch.arange(8), x.maximum(torch.zeros_like(x)),
        functional.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True),
    )),
    "layout": lambda: Own(lambda _, x: (
        x[:, 1:, ::2, -3:], x[:, -1, None], *x.chunk(3, 3), *x.split([1, 3], 1), x.unbind(1)[2],
        torch.stack([x, -x], -1), x.roll((1, -2), (2, 3)), x.repeat(1, 2, 1, 3),
        x.transpose(0, 2).reshape(6, -1).softmax(0).reshape(6, 4, -1, 8).transpose(0, 2),
        functional.pad(x, (0, 0, 0, 0, 1, 2)), x[:, :1].expand(-1, 3, -1, -1),
    )),
    "assignments": lambda: Own(lambda m, x: (assigned(m.bn(x)), without_gradients(x)), bn=nn.BatchNorm2d(4)),
    "transformer": lambda: Own(
        lambda m, x: m.layer(x.flatten(2)), layer=nn.TransformerEncoderLayer(48, 2, 16, batch_first=True)
    ),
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
    "layers": lambda: each(
        nn.GroupNorm(2, 4, 0.1), nn.GroupNorm(1, 4, affine=False), nn.PReLU(), nn.PReLU(4),
        nn.Sequential(nn.Flatten(), nn.PReLU(192), nn.GroupNorm(3, 192)),
        nn.Sequential(nn.PixelUnshuffle(2), nn.PixelShuffle(4)),
        nn.Unfold((3, 2), (1, 2), (1, 0), (2, 1)), nn.Unfold(2, stride=2), nn.Unfold(3, stride=3),
    ),
    "along an axis": lambda: Own(lambda _, x: (
        x.flip(1, -1), x.flip(0), x.fliplr(), x.cumsum(2), x.cumsum(-1, dtype=torch.float32),
        x[:, :1].cumsum(1), x.unfold(3, 3, 2), x.unfold(1, 2, 2),
    )),
    "einsum": lambda: Own(lambda m, x: (
        torch.einsum("bchw,bdhw->bdc", x, x.sin()), torch.einsum("...ij, ...kj", x, x.cos()),
        torch.einsum("bchw,wc->bh", x, m.table), torch.einsum("bchw,bcHw->bcHhw", x, x[:, :1, :2]),
        torch.einsum("bchw,wd,bdHw->bHc", x, m.table, x), torch.einsum("b...w->bw...", x),
    ), table=nn.Parameter(noise(8, 4))),
    "lstm": lambda: Own(
        lambda m, x: (m.deep(x[:, 0, :3])[0], *m.plain(x[:, 1, :2].transpose(0, 1))[1]),
        deep=nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True), plain=nn.LSTM(8, 3, bias=False),
    ),
    "gru": lambda: Own(
        lambda m, x: (m.deep(x[:, 0, :3]), m.plain(x[:, 1, :2].transpose(0, 1))[0]),
        deep=nn.GRU(8, 5, 2, batch_first=True, bidirectional=True), plain=nn.GRU(8, 3, bias=False),
    ),
    "first states": lambda: Own(
        lambda m, x: (
            m.lstm(x[:, 0, :2], (x[:, :, 0].transpose(0, 1), x[:, :, 1].transpose(0, 1)))[0],
            m.gru(x[:, 0, :2], m.first.expand(1, x.shape[0], 3))[0],
        ),
        lstm=nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True), gru=nn.GRU(8, 3, batch_first=True),
        first=nn.Parameter(noise(1, 1, 3)),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATIONS)
def test_it_equals_torch_and_builds(name, tmp_path, rtx):
    module = OPERATIONS[name]()
    path, text = imported(module, tmp_path, noise(1, 4, 6, 8))
    assert "only a batch" not in text
    assert_same_outputs(path, module, noise(3, 4, 6, 8))
    assert trtx.build(path, target="sm_89", batch="1:2:4", opt_level=0).plan


@pytest.mark.parametrize("function", [lambda x: x.sort()[0], lambda x: torch.fft.fft(x).real, torch.lgamma])
def test_no_block_is_advised_for_what_the_language_cannot_express(function, tmp_path):
    with pytest.raises(trtx.TrtxError, match=r"(?s)0 is a Own, which calls .*ONNX") as caught:
        imported(nn.Sequential(Own(lambda _, x: function(x))), tmp_path, noise(1, 4))
    assert "block" not in str(caught.value)
    assert "define:" not in str(caught.value)
