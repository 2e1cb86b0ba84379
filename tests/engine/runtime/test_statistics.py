import numpy as np
import pytest

from opscope.engine.runtime.statistics import statistics_of


@pytest.mark.parametrize("size", [1000, 300_000, 5_000_000])
def test_chunks_and_threads_add_up_to_numpy(size):
    x = np.random.default_rng(0).normal(1e4, 2, size).astype(np.float32)
    x[[3, -1]], x[size // 2], x[7:10], x[-9] = np.nan, np.inf, -np.inf, 0
    finite, found = x[np.isfinite(x)].astype(np.float64), statistics_of(x)
    assert (found.nan, found.positive_inf, found.negative_inf, found.zeros) == (2, 1, 3, 1)
    assert (found.minimum, found.maximum) == (0, finite.max())
    assert (found.mean, found.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-10)
