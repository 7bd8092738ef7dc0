"""What a traced netdef looks like. Each import also checks itself against its module."""

import pytest
import torch
from timm.layers import Attention
from torch import nn
from torch.nn import functional

from tests.importer.test_from_module import Own, assert_same_outputs, imported, noise
from trtx.importer import writer


def apart(x):
    return x.unflatten(2, (2, -1)).transpose(1, 2)


def by_hand(m, x):
    scores = apart(m.q(x)) @ apart(m.k(x)).mT / 2 + torch.zeros(1, 1, 6, 6)
    return (scores.softmax(-1) @ apart(x)).transpose(1, 2).flatten(2)


def heads_shuffled(m, x):
    """This joins its heads in another order than attention() does."""
    return (
        functional.scaled_dot_product_attention(apart(x), apart(m.q(x)), apart(x))
        .permute(0, 2, 3, 1)
        .flatten(2)
    )


def causal(m, x):
    q, k = apart(m.q(x)), apart(m.k(x))
    return (
        functional.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.3).transpose(1, 2).flatten(2)
    )


def projected(function):
    return Own(function, q=nn.Linear(8, 8), k=nn.Linear(8, 8))


FORMS = {
    "attention(q, k, x_0, heads=2)": lambda: projected(by_hand),
    "attention(q, k, k, heads=2, scale=0.3, mask=constant)": lambda: projected(causal),
    "attention(chunk[0], chunk[1], chunk[2], heads=2)": lambda: Attention(8, 2),
    "attention(chunk[0], chunk[1], chunk[2], heads=4)": lambda: Own(
        lambda m, x: m.a(x, x, x, need_weights=False)[0], a=nn.MultiheadAttention(8, 4, batch_first=True)
    ),
    "attention(": lambda: projected(heads_shuffled),
}


@pytest.mark.parametrize("call", FORMS)
def test_attention_is_one_call(call, tmp_path):
    module = FORMS[call]()
    path, text = imported(module, tmp_path, noise(1, 6, 8))
    assert call in text
    assert "softmax" not in text
    assert ("heads=" in text) == ("heads=" in call)
    assert_same_outputs(path, module.eval(), noise(3, 6, 8))


def test_attention_whose_weights_are_wanted_stays_in_pieces(tmp_path):
    module = Own(lambda m, x: ((weights := (x @ x.mT).softmax(-1)) @ x, weights))
    assert "softmax" in imported(module, tmp_path, noise(1, 6, 8))[1]


def test_what_changes_nothing_is_dropped_unless_it_is_a_weight_or_broadcasts(tmp_path):
    def forward(m, x):
        same = (x.masked_fill(torch.zeros(6, 8, dtype=torch.bool), -1e9) + 0) * 2 * 3
        return same.sin() + m.bias, x[:, :1] + torch.zeros(6, 8)

    module = Own(forward, bias=nn.Parameter(torch.zeros(8)))
    path, text = imported(module, tmp_path, noise(1, 6, 8))
    assert "sin(x_0 * 6)" in text
    assert text.count("Param(") == 2
    assert_same_outputs(path, module, noise(2, 6, 8))


def test_long_lines_are_wrapped_and_still_read(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_COLUMNS", 16)
    blocks = (Own(lambda m, x: m.conv(x).relu() + 1, conv=nn.Conv2d(c, c + 1, c, c - 1)) for c in (2, 3))
    text = imported(nn.Sequential(*blocks), tmp_path, noise(1, 2, 9, 9))[1]
    assert "? Own(x, *," in text


def test_top_k_and_gather_are_traced(tmp_path):
    def forward(m, x):
        best, rows = x.max(-1).values.topk(3, dim=1)
        wide = rows.unsqueeze(-1)
        return best, x.gather(1, wide.expand(-1, -1, 8)), x.sin().gather(1, wide.repeat(1, 1, 8))

    path, _ = imported(Own(forward), tmp_path, noise(1, 6, 8))
    assert_same_outputs(path, Own(forward), noise(2, 6, 8))
