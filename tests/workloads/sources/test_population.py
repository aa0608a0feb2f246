import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from llmload.measure.rig import set_up
from llmload.model.settings.load import RunSettings
from llmload.workloads.sources.synthetic import SyntheticSource
from llmload.workloads.sources.synthetic_sizes import SyntheticWorkload
from support import CHAT, PLAIN_ROUTES, codes, column, jsonl, only, reply, requests, run

SECOND = 10**9


def firsts_of(result):
    """Each user's first request."""
    return list({one["stream"]: one for one in reversed(requests(result))}.values())


def served(log):
    lines = map(json.loads, Path(log).read_text().splitlines())
    return [line for line in lines if line["kind"] == "request"]


def test_users_who_pause_are_spread_from_the_start(sim):
    result = run(sim(pace=1), concurrency=64, turns=50, think_time="2s", duration=2)
    cell = only(result)
    due = [one["due_ns"] - cell["window_start_ns"] for one in firsts_of(result)]
    by_quarter = Counter(ns * 4 // SECOND for ns in due if ns > 0)
    assert len(by_quarter) == 8
    assert max(by_quarter.values()) <= 9
    assert "imprecise" not in codes(cell)


def test_users_start_at_all_depths_with_their_histories_cached(sim):
    url = sim("--truth-log", "truth.jsonl")
    sizes = {"turns": 20, "turn_tokens": 300, "max_tokens": 20}
    result = run(url, concurrency=9, duration=0.3, **sizes)
    firsts = firsts_of(result)
    assert fmean(column(firsts, "turn")) == pytest.approx(10.5, abs=0.5)
    assert len(set(column(firsts, "turn"))) == 9
    assert all(one["prompt_tokens"] - one["cached_tokens"] <= 16 for one in firsts)

    cell = only(result)
    warming = [one for one in served("truth.jsonl") if one["output_tokens"] == 1]
    assert len(warming) >= cell["warming_requests"] == 9
    assert cell["completed_requests"] == len(requests(result)) - 9
    assert cell["server_tokens"] in (None, sum(column(requests(result), "output_tokens")))


def test_a_later_load_finds_the_histories_cached(sim):
    url = sim("--truth-log", "truth.jsonl")
    sizes = {"turns": 20, "turn_tokens": 500, "think_time": 0.3}
    result = run(url, concurrency=[3, 4], duration=0.5, **sizes)
    first_cell_end_ns = result.cells["window_end_ns"][0].as_py()
    later = [one for one in served("truth.jsonl") if one["received_ns"] > first_cell_end_ns]
    warming = sorted(later, key=lambda one: one["received_ns"])[:4]
    assert sum(one["cached_tokens"] > one["prompt_tokens"] / 2 for one in warming) == 3


def test_a_load_does_not_wait_out_the_pauses_that_outlast_it(sim):
    result = run(sim(), concurrency=200, turns=3, think_time="100s", duration=1)
    assert 1 <= only(result)["completed_requests"] <= 3


def test_a_count_is_met_by_those_who_speak_first(sim):
    result = run(sim(), concurrency=400, turns=3, think_time="100s", requests=3)
    sent = requests(result)
    assert [one["due_ns"] - sent[0]["due_ns"] for one in sent] == [0, SECOND // 4, SECOND // 2]


def test_a_user_pauses_between_conversations_too(sim):
    first, second = requests(run(sim(), think_time="200ms", requests=2))
    assert second["conversation"] == first["conversation"] + 1
    assert second["due_ns"] - first["end_ns"] >= 0.2 * SECOND


def test_turns_their_sizes_and_pauses_are_drawn(sim):
    drawn = {"turns": "2-4", "turn_tokens": "20-200", "think_time": "1ms-9ms"}
    sent = requests(run(sim(pace=0), requests=90, **drawn))
    lengths = Counter(column(sent, "conversation"))
    assert set(list(lengths.values())[:-1]) == {2, 3, 4}
    assert len({one["prompt_tokens"] for one in sent if one["turn"] == 2}) > 15


def test_a_conversation_ends_before_it_outgrows_the_model(sim):
    url = sim("--context-limit", 1024, pace=0)
    result = run(url, requests=200, turns="lognormal:5,9", turn_tokens="lognormal:100,300")
    assert only(result)["failed_requests"] == 0
    assert any("ends early" in note for note in result.info["notes"])


def test_a_conversation_holds_as_much_for_its_last_turn_as_for_its_third(sim):
    settings = RunSettings(sim(), turns=1000, max_tokens=10)
    traffic = SyntheticWorkload(settings).traffic(None, "name", 0)
    turns = next(SyntheticSource(traffic, set_up(settings).makers, 0).jobs()).turns
    assert len(turns) == 1000
    assert len(turns[-1].pieces) == len(turns[2].pieces)


@pytest.mark.parametrize("endpoint", ["chat", "completions"])
def test_a_datasets_users_are_warmed_with_the_start_of_what_they_send(fake, endpoint):
    server = fake(PLAIN_ROUTES)
    talks = [{"turns": [f'talk {row} "turn" {turn}' for turn in range(6)]} for row in range(9)]
    dataset = jsonl(*talks)
    settings = {"turns": 6, "concurrency": 3, "duration": 0.1, "max_tokens": 5}
    result = run(server.url, dataset=dataset, endpoint=endpoint, **settings)
    assert len(set(column(firsts_of(result), "turn"))) == 3
    prompts = [json.dumps(body.get("messages") or body["prompt"]) for body in server.bodies]
    said = [prompt for prompt in prompts if "talk" in prompt]
    assert set(said[:3]) <= set(said[3:])


def test_histories_that_could_not_be_warmed_make_the_cell_suspect(fake):
    def answer(body):
        is_warming = body["max_tokens"] == 1 and len(body["messages"]) > 1
        return (503, "busy") if is_warming else reply("a", "b")

    cell = only(run(fake(PLAIN_ROUTES | {CHAT: answer}).url, turns=9, duration=0.1))
    assert "unwarmed" in cell["suspect_for"]


def test_a_load_has_the_same_hits_whatever_ran_before_it(sim):
    sizes = {"turns": 4, "max_tokens": 200, "think_time": "1s"}
    result = run(sim(pace=0.1), concurrency=[8, 9], duration=1, **sizes)
    later_turns = [one for one in requests(result) if one["turn"] > 1 and one["max_tokens"] == 200]
    is_fresh = [one["prompt_tokens"] - one["cached_tokens"] > 200 for one in later_turns]
    assert len(later_turns) >= 8
    assert is_fresh.count(False) <= 1


def test_behind_a_balancer_the_caches_settle_before_the_load_is_measured(sim):
    url = sim("--replicas", 2)
    result = run(url, concurrency=4, turns=9, think_time=0.1, duration=0.1)
    assert only(result)["window_start_ns"] - min(column(requests(result), "due_ns")) > 0.15 * SECOND
    assert any("several caches" in note for note in result.info["notes"])
