import numpy as np
import pytest

from trtx.analysis.difference import difference


@pytest.mark.parametrize(("norm", "relative"), [("max", 0.25), ("rms", 2**0.5 / 5), ("elementwise", 1 / 3)])
def test_each_norm(norm, relative):
    found = difference(np.float32([3, 4, -np.inf]), np.float32([4, 3, -np.inf]), norm)
    assert (found.max_abs, found.relative, found.cosine) == pytest.approx((1, relative, 0.96))


def test_nan_equals_nan_only_on_request():
    actual, expected = np.float32([np.nan, 0.5]), np.float32([np.nan, 0.25])
    assert difference(actual, expected).problem == "1 of 2 values are NaN or infinite"
    assert difference(actual, expected, "elementwise", equal_nan=True).relative == 0.25


@pytest.mark.parametrize(
    ("actual", "expected"), [([np.nan], [1]), ([1], [np.nan]), ([1], [np.inf]), ([1, 1], [1])]
)
def test_incomparable_tensors_are_infinitely_far_apart(actual, expected):
    found = difference(np.float32(actual), np.float32(expected), equal_nan=True)
    assert found.problem and found.relative == found.max_abs == np.inf


def test_integers_and_booleans_are_compared_exactly():
    assert difference(np.int32([2**31 - 1]), np.int32([2**31 - 2])).max_abs == 1
    assert difference(np.int32([2**31 - 1]), np.int32([-(2**31)])).max_abs == 2**32 - 1
    assert difference(np.array([True, False]), np.array([True, True])).relative == 1
