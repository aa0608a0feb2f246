import pytest
from llmload.analysis.capacity import shortfall
from llmload.model.server import Capacity


@pytest.mark.parametrize(
    ("capacity", "shared", "most"),
    [
        (Capacity((10_000,)), False, 9),
        (Capacity((10_000,), block=1000), False, 5),
        (Capacity((2000, 2000, 2000)), False, 3),
        (Capacity((10_000,), slots=4), False, 4),
        (Capacity((10_000,)), True, 90),
        (Capacity((10_000,), shares_prefix=False), True, 9),
    ],
)
def test_capacity_counts_blocks_ranks_slots_and_shared_prompts(capacity, shared, most):
    assert shortfall(capacity, 1000, most, 100, shared=shared) is None
    assert shortfall(capacity, 1000, most + 1, 100, shared=shared)
