from random import Random
from statistics import fmean, median
from types import SimpleNamespace

import pytest
from llmload.base.errors import UsageError
from llmload.model.lengths import Length, Pause
from llmload.model.settings import presets
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.workloads.sources.synthetic import SyntheticSource
from llmload.workloads.sources.synthetic_sizes import SyntheticWorkload


def pool_of(name, limit=None, **flags):
    traffic = SyntheticWorkload(SearchSettings(workload=name, **flags)).traffic(limit, "", 0)
    return SyntheticSource(traffic, SimpleNamespace(can_vary=True), 0).pool()


@pytest.mark.parametrize("name", presets.NAMES)
def test_a_workload_is_a_whole_search_and_its_stored_settings_give_it_again(name):
    settings = SearchSettings(workload=name)
    assert len(settings.objectives) >= 2
    assert SearchSettings(**settings.as_stored()).as_stored() == settings.as_stored()
    assert RunSettings(workload=name, rate=2).prompt_tokens == settings.prompt_tokens


def test_chat_has_the_turns_of_its_source():
    pool = pool_of("chat")
    assert fmean(map(len, pool)) == pytest.approx(2.54, rel=0.05)
    assert fmean(len(turns) > 1 for turns in pool) == pytest.approx(0.41, abs=0.04)


def test_coding_agents_have_the_sizes_and_pauses_of_their_source():
    pool = pool_of("coding-agent")
    turns = [turn for conversation in pool for turn in conversation]
    assert median(turn.prompt_tokens for turn in turns) == pytest.approx(110_000, rel=0.1)
    assert median(turn.reply_tokens for turn in turns) == pytest.approx(218, rel=0.05)
    assert median(turn.pause_s for turn in turns) == pytest.approx(10, rel=0.1)
    assert max(turn.pause_s for turn in turns) == 60
    resent = sum(turn.prompt_tokens for conversation in pool for turn in conversation[:-1])
    assert resent / sum(turn.prompt_tokens for turn in turns) == pytest.approx(0.96, abs=0.015)


@pytest.mark.parametrize("name", presets.NAMES)
@pytest.mark.parametrize("limit", [2048, 32768])
def test_no_request_of_a_workload_passes_the_limit(name, limit):
    turns = [turn for conversation in pool_of(name, limit) for turn in conversation]
    assert max(turn.prompt_tokens + turn.reply_tokens for turn in turns) <= limit


def test_a_workload_is_scaled_or_refused_and_says_which():
    agents = SyntheticWorkload(SearchSettings(workload="coding-agent", max_tokens=100))
    assert agents.outline(262_144).caveat is None
    assert agents.outline(32_768).caveat == "scaled to 12% of their usual sizes"
    assert agents.traffic(32_768, "", 0).reply_tokens == Length.fixed(100)
    with pytest.raises(UsageError, match=r"limit is 4,096\. .* not scaled to fit"):
        agents.outline(4096)


def test_flags_override_a_workload_and_what_they_rule_out_gives_way():
    chat = SearchSettings(workload="chat", turns=1, think_time=0, slo="tpot.p50<1s")
    assert (chat.turn_tokens, bool(chat.pause)) == (None, False)
    assert list(map(str, chat.slo)) == ["tpot.p50<1s"]
    assert SearchSettings(workload="coding-agent", prompt_tokens="4k").prefix_tokens == 1433
    traced = SearchSettings(workload="coding-agent", trace="traces")
    assert traced.from_workload == {"slo"}
    assert SearchSettings(workload="chat", dataset="rows.json").max_tokens is None


def test_fixed_turns_and_pauses_are_stored_as_numbers():
    stored = RunSettings(turns="4", turn_tokens="1k", think_time="500ms").as_stored()
    assert (stored["turns"], stored["turn_tokens"], stored["think_time"]) == (4, 1024, 0.5)


@pytest.mark.parametrize(
    ("text", "mean_s"),
    [
        ("4", 4),
        (1e-05, 1e-5),
        ("1s-3s", 2),
        ("normal:1m,5s", 60),
        ("lognormal(2s, 1s)", 2),
        ("0-2", 1),
    ],
)
def test_a_pause_takes_a_distribution(text, mean_s):
    pause = Pause.parse(text)
    assert pause.mean_s == pytest.approx(mean_s, rel=0.05)
    assert Pause.parse(pause) == pause
    assert Pause.parse("normal:0,1").draw(Random(1)) >= 0


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"turns": "2.5"}, "not a whole number"),
        ({"turns": "0-4"}, "too small"),
        ({"turns": "2-2000"}, "past the limit"),
        ({"think_time": "9s-1s"}, "runs backwards"),
        ({"think_time": "lognormal:0,1"}, "must be above 0"),
        ({"think_time": 1, "rate": 2}, "needs --turns above 1 in an open loop"),
        ({"max_think_time": 1}, "needs --think-time or --trace"),
        ({"inject": "8k", "rate": 2}, "--rate does not go with --inject"),
        ({"inject": "8k", "workload": "chat"}, "--workload does not go with --inject"),
        ({"workload": "agents"}, "not a choice"),
    ],
)
def test_a_mistake_is_named(flags, complaint):
    with pytest.raises(UsageError, match=complaint):
        RunSettings(**flags)
