"""What sampling, rearranging, einsum and the recurrent layers say of arguments that do not fit."""

import re

import pytest

from trtx import TrtxError, netdef

ROWS = "flatten(axis=2)"
REFUSALS = {
    "clamp()": "no limit",
    "grid_sample(x, x)": "with a grid of [1,4,6,8]",
    "GroupNorm(groups=3)": "3 groups do not divide 4",
    "pixel_shuffle(scale=3)": "4 channels are no multiple of 3 x 3",
    "pixel_unshuffle(scale=4)": "4 does not divide",
    "unfold(k=7)": "a window of 7 does not fit in 6",
    "flip(axes=4)": "has no axis 4",
    "einsum(x, equation=2)": "text in quotes",
    "einsum(x, x, equation='bchw->b')": "no equation for 2 tensors",
    "einsum(x, equation='bch->b')": "'bch' does not fit [1,4,6,8]",
    "einsum(x, equation='bchh->b')": "diagonal",
    "einsum(x, equation='bchw->bz')": "no result",
    "einsum(x, x, equation='bchw,bcwh->bc')": "w is both 8 and 6",
    "LSTM(c=2)": "needs [batch,time,features]",
    f"LSTM({ROWS}, x, c=2)": "only one of its first states",
    f"GRU({ROWS}, x, c=2)": "it must be [1,1,2]",
    f"GRU({ROWS}, c=2, layers=251)": "limit of 1,000",
}


@pytest.mark.parametrize("call", REFUSALS)
def test_the_error_names_the_cause(write, call):
    with pytest.raises(TrtxError, match=re.escape(REFUSALS[call])):
        netdef.expand(write(f"y: {call}"), netdef.Request(batch=1))
