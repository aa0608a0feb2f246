import re
from pathlib import Path

import llmload
import pytest
from llmload.experiments import user_steps
from llmload.experiments.next_load import Ladder
from llmload.model.objectives import Objective
from support import cells, cli, only, run, search
from support.searches import cell_with, climb

ITL = Objective.parse("itl.p50<100ms")


@pytest.mark.parametrize("truth", [1, 9, 66, 119, 1000, 4321])
def test_users_are_narrowed_to_three_percent(truth):
    ladder = Ladder(17, 100_000, whole=True, resolution=user_steps.RESOLUTION)
    tried = climb(ladder, lambda users, _: cell_with(users, ITL, 10 + 90 * users / (truth + 0.5)))
    best = max(cell.concurrency for cell in tried if not cell.missed_objectives)
    assert 0.97 * truth <= best <= truth
    assert best == truth or truth > 66
    assert len(tried) <= 9


def test_no_jump_goes_far_past_what_the_cache_holds():
    ladder = Ladder(6, 100_000, whole=True, resolution=user_steps.RESOLUTION, knee=25)
    tried = climb(ladder, lambda users, _: cell_with(users, ITL, 10 if users <= 31 else 9000))
    assert max(cell.concurrency for cell in tried) <= 33
    far = climb(ladder, lambda users, _: cell_with(users, ITL, 10 if users <= 900 else 9000))
    assert max(cell.concurrency for cell in far if not cell.missed_objectives) >= 873


@pytest.mark.parametrize(("slots", "prefill_tok_s", "cause"), [(2, 0, "slots"), (99, 2000, None)])
def test_a_wait_for_a_slot_is_told_from_one_for_prefill(sim, slots, prefill_tok_s, cause):
    url = sim(
        "--max-seqs", slots, "--prefill-tok-s", prefill_tok_s, "--batch-tokens", 64, pace=None
    )
    cell = only(run(url, concurrency=8, max_tokens="20-40", requests=16, metrics="none"))
    assert cell["queued_for"] == cause


def test_too_few_requests_for_the_objectives_are_said(sim):
    result = run(sim(), workload="chat", think_time=0.1, duration=0.1)
    assert any("objectives need 60" in note for note in result.info["notes"])


def test_a_search_looks_briefly_until_it_is_near():
    far = [cell_with(10, ITL, 50), cell_with(40, ITL, 200)]
    assert user_steps.look_requests(far, 30, top=100) == 15
    assert user_steps.look_requests([*far, cell_with(30, ITL, 90)], 35, top=100) is None
    assert user_steps.look_requests([], 100, top=100) is None


def test_a_search_for_users_outgrows_the_cache_and_opens_with_its_answer(sim):
    url = sim("--kv-tokens", "16k", pace=1)
    load = ["--turns", 4, "--think-time", "0.5", "--prompt-tokens", "1k", "--max-tokens", 4]
    flags = ["--slo", "ttft.p50<1m", "--start", 4, "--max", 40, "--duration", 0.2, "--requests", 20]
    facts = ["--price-per-hour", 2, "--meta", "gpu=2 x H200"]
    done = cli("search", url, *load, *flags, *facts, "--out", "run")
    text = " ".join(done.stdout.split())
    assert (
        "This server carries at least 40 users within ttft.p50<60s and errors<1%, "
        "or 20 for each GPU, at a cost of at most 0.05 for each user-hour."
    ) in text
    assert text.index("This server") < text.index("As users grow") < text.index("Hardware")

    result = llmload.load("run")
    assert 8 < result.info["search"]["evictions_from"] < 40
    first, *_, last = cells(result)
    assert (first["evicted_share"], first["ended_early"] or "pass") == (0, "pass")
    assert last["evicted_share"] > 0.5
    assert last["completed_requests"] >= 80
    charts = re.findall(r"<figcaption>(.*?)<", Path("run/report.html").read_text())
    assert "speed against the total" in charts[0]
    assert charts[1:3] == ["TTFT by depth of conversation", "Cache hits as users grow"]

    assert llmload.analyse("run").info["search"] == result.info["search"]
    stricter = llmload.analyse("run", slo="speed.p10>1e5").info["search"]["answer"]
    assert stricter.startswith("This server cannot carry one user within speed.p10>100000")


def test_a_search_sees_deep_turns_however_short_its_steps(sim):
    result = search(sim(), turns=200, slo="ttft.p50<1m", start=5, max=5, requests=20)
    deepest = max(turn["turn"] for turn in only(result)["turns"])
    assert deepest > 150


def test_a_workload_needs_no_other_flag_and_credits_its_source(sim):
    done = cli("search", sim(pace=0), "--workload", "batch", "--max", 2, "--duration", 0.1)
    text = " ".join(done.stdout.split())
    assert "carries at least 2 batch streams within latency.p95<30s" in text
    assert "Azure LLM inference trace" in text


def test_a_freeze_shows_in_the_objectives_that_feel_it_and_in_no_other(sim):
    url = sim("--freeze-at-step", 100, faults=["freeze=1500"], pace=1)
    kept = ["gap.p90<1s", "freeze.p50<1s", "speed.p50>2", "speed.mean>2", "tpot.p50<500ms"]
    broken = ["freeze.max<1s", "gap.max<1s", "speed.min>70"]
    cell = only(run(url, requests=3, max_tokens=100, slo=kept + broken))
    assert {one["objective"]: one["met"] for one in cell["objectives"]} == {
        objective: objective in kept for objective in kept + broken
    }
    assert cell["goodput"] < cell["request_rate"]


def test_a_step_goes_on_only_while_it_is_near_a_limit(sim):
    # A reply takes at least 360 ms, which is over half of the nearer limit.
    url = sim(pace=40)
    step = {"start": 4, "max": 4, "turns": 4, "think_time": "10ms-30ms", "max_tokens": 10}
    far = only(search(url, slo="latency.p50<10m", **step))
    near = only(search(url, slo="latency.p50<700ms", **step))
    assert far["ended_early"] is None
    assert far["completed_requests"] < 15 * 4 <= near["completed_requests"]
