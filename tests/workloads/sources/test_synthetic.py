import pytest
from support import column, only, run


def test_a_shared_prefix_hits_the_cache_as_intended(sim):
    cell = only(run(sim(), prompt_tokens=1000, prefix_tokens=800, prefix_groups=2, requests=10))
    assert cell["intended_cached_share"] == pytest.approx(0.64)
    assert cell["cached_share"] == pytest.approx(0.64, abs=0.015)


def test_turns_grow_and_reuse_the_cache(sim):
    turns = only(run(sim(), turns=2, requests=6))["turns"]
    assert column(turns, "requests") == [3, 3]
    assert column(turns, "prompt_tokens") == [100, 184]
    assert turns[0]["cached_share"] == 0
    assert turns[1]["cached_share"] > 0.5


def test_the_intended_cache_share_counts_later_turns(sim):
    cell = only(run(sim(), turns=3, requests=6, prompt_tokens=2000))
    assert cell["intended_cached_share"] == pytest.approx(cell["cached_share"], abs=0.01)
