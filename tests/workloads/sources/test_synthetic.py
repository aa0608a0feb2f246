from pathlib import Path

import pytest
from support import CHAT, PLAIN_ROUTES, column, only, reply, run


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


def counting_words(body):
    return reply('a "b"', prompt_tokens=len(body["messages"][0]["content"].split()))


@pytest.mark.parametrize(
    "settings",
    # With no cap, arrivals during a slow reply would spend the requests on first turns.
    [{}, {"rate": 500, "max_in_flight": 1}, {"max_tokens": "5-9"}, {"corpus": "corpus.txt"}],
    ids=["one job", "a job an arrival", "lengths that vary", "own text"],
)
def test_conversations_share_their_group_s_prefix_and_nothing_else(fake, settings):
    Path("corpus.txt").write_text('She said "no" to C:\\new\tand 😀 left.\n' * 50)
    server = fake(PLAIN_ROUTES | {CHAT: counting_words})
    run(server.url, prefix_tokens=40, prefix_groups=3, turns=2, requests=24, **settings)
    said = [column(body["messages"], "content") for body in server.bodies]
    second_turns = [contents for contents in said if len(contents) == 3]
    assert len(second_turns) == 12
    prompts, replies, follow_ups = zip(*second_turns, strict=True)
    assert all([prompt] in said for prompt in prompts)
    assert set(replies) == {'a "b"'}
    assert len({tuple(prompt.split()[:30]) for prompt in prompts}) == 3
    assert len(set(prompts)) == len(set(follow_ups)) == len(second_turns)


def test_a_prefix_of_nearly_the_whole_prompt_leaves_each_its_own_tag(fake):
    server = fake(PLAIN_ROUTES | {CHAT: counting_words})
    result = run(server.url, prompt_tokens=200, prefix_tokens=199, requests=10)
    assert len({body["messages"][0]["content"] for body in server.bodies[-10:]}) == 10
    assert only(result)["prompt_tokens"] == pytest.approx(200, abs=2)
