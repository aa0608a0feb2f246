import pytest
from llmload.model.objectives import Objective


@pytest.mark.parametrize(
    ("statistic", "needed"), [("p50", 20), ("p90", 30), ("p99", 300), ("p99.9", 3000)]
)
def test_an_objective_needs_three_requests_beyond_its_percentile(statistic, needed):
    assert Objective.parse(f"ttft.{statistic}<1s").requests_needed == needed
