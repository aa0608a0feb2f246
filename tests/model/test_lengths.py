from random import Random

import numpy as np
import pytest
from llmload.model.lengths import Length


@pytest.mark.parametrize(
    ("text", "mean", "deviation"),
    [
        ("1k", 1024, 0),
        ("100-400", 250, 87),
        ("normal:500,50", 500, 50),
        ("lognormal:1k,500", 1024, 500),
    ],
)
def test_lengths_have_their_mean_and_spread(text, mean, deviation):
    length = Length.parse(text)
    random = Random(1)
    drawn = np.array([length.draw(random) for _ in range(20_000)])
    assert drawn.mean() == pytest.approx(mean, rel=0.04)
    assert drawn.std() == pytest.approx(deviation, rel=0.04)
