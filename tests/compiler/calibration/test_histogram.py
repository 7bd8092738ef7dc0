import numpy as np
import pytest

from trtx.compiler.calibration.histogram import PERCENTILE, Histogram


def of(*batches):
    histogram = Histogram()
    for values in batches:
        histogram.add(np.float32(values).reshape(1, 2, 1, -1))
    return histogram


def test_max_percentile_and_means_are_numpys_in_any_order():
    random = np.random.default_rng(0)
    batches = [random.laplace(1, spread, 200_000) for spread in (0.01, 1, 3)]
    magnitudes = np.abs(batches)
    for histogram in (of(*batches), of(*reversed(batches))):
        assert histogram.peak == pytest.approx(magnitudes.max())
        assert histogram.percentile() == pytest.approx(np.percentile(magnitudes, PERCENTILE), rel=0.02)
        np.testing.assert_allclose(histogram.means, np.reshape(batches, (3, 2, -1)).mean((0, 2)), rtol=1e-4)
    assert np.array_equal(of(*batches).counts, of(*reversed(batches)).counts)


def test_an_outlier_sets_only_the_max():
    values = np.random.default_rng(0).standard_normal(400_000)
    values[0] = -60
    histogram = of(values)
    assert histogram.peak == 60
    assert 3 < histogram.percentile() < 6 and 3 < histogram.entropy() < 8


def test_entropy_keeps_all_of_an_even_spread_despite_a_heap_of_zeros():
    values = np.random.default_rng(0).uniform(-5, 5, 400_000).clip(0)
    assert of(values).entropy() == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize("value", [0, 1e-30, 0.5, 1e30])
def test_a_constant_is_its_own_limit(value):
    histogram = of([value] * 8)
    assert histogram.entropy() == histogram.percentile() == histogram.peak == np.float32(value)
