import numpy as np
import pytest
from llmload.analysis.distribution import Distribution


def test_percentiles_of_many_values_stay_within_a_thousandth():
    values = np.random.default_rng(1).lognormal(3, 1, 300_000)
    spread = Distribution()
    for part in np.split(values, 100):
        spread.add(part)
    for percentile in (50, 90, 99):
        exact = np.percentile(values, percentile)
        assert spread.statistic(f"p{percentile}") == pytest.approx(exact, rel=1e-3)
    assert spread.statistic("max") == pytest.approx(values.max())
    assert spread.statistic("mean") == pytest.approx(values.mean())
