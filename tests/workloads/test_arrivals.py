from itertools import islice

import numpy as np
import pytest
from llmload.model.spec import OpenLoop
from llmload.workloads.arrivals import offsets_ns


@pytest.mark.parametrize(("kind", "spread"), [("constant", 0), ("poisson", 1), ("gamma", 2)])
def test_arrivals_have_their_rate_and_spread_and_follow_from_the_seed(kind, spread):
    loop = OpenLoop(50, kind, burstiness=2)
    offsets = list(islice(offsets_ns(loop, seed=7), 40_000))
    gaps = np.diff(offsets)
    assert gaps.mean() == pytest.approx(20e6, rel=0.03)
    assert gaps.std() / gaps.mean() == pytest.approx(spread, abs=0.08)
    assert offsets[0] == 0
    assert list(islice(offsets_ns(loop, seed=7), 100)) == offsets[:100]
