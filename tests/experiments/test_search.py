"""Which loads a search tries: on made-up cells, and live where no delay can change the answer."""

import llmload
import pytest
from llmload.experiments.loads import Loads
from llmload.experiments.search import longer_duration_s
from llmload.model.spec import SendUntil
from support import PLAIN_ROUTES, cells, cli, column, requests, search
from support.observations import MS, at, closed_loop, meter, open_loop, replies

LOOSE = ["ttft.p50<1m"]


@pytest.mark.parametrize(
    ("shape", "slo", "longer_s"),
    [
        ({}, LOOSE, None),
        ({"ttft_ms": lambda _: 600}, LOOSE, 30),
        ({"ttft_ms": lambda _: 600}, ["ttft.p50<500ms"], None),
        ({"tokens": 500}, LOOSE, 45),
    ],
    ids=["steady", "a queue may have begun", "it has failed already", "the server never filled"],
)
def test_a_rate_that_may_not_have_been_steady_runs_longer(shape, slo, longer_s):
    cell = open_loop(replies(range(0, 10_000, 100), **shape), slo=slo)
    assert longer_duration_s(cell, 10, SendUntil(duration_s=10), think_s=0) == longer_s


@pytest.fixture
def made_up_search(fake, monkeypatch):
    """Searches with a function's cells in place of measured ones."""

    def start(cell_for, **settings):
        tried = []

        def measure(_loads, _writer, schedule, stop):
            tried.append((schedule, stop))
            return cell_for(schedule, stop)

        monkeypatch.setattr(Loads, "measure", measure)
        monkeypatch.setattr("llmload.experiments.search.keep_as_earlier_try", lambda *_: None)
        return search(fake(PLAIN_ROUTES).url, **settings).info["search"], tried

    return start


def test_it_finds_a_known_answer(made_up_search):
    # A step takes 20 ms for each request in it, so six keep under 128 ms and seven do not.
    slo = ["ttft.p50<5s", "itl.p50<128ms"]

    def batched(schedule, _):
        rows = replies([0], gap_ms=lambda _: 20 * schedule.streams)
        return closed_loop(rows, schedule.streams, slo=slo)

    found, tried = made_up_search(batched, slo=slo, start=4)
    assert found["best"] == 6
    assert column(found["steps"], "load") == [4, 16, 6, 7]
    assert "up to 6 requests at once; at 7 requests at once, itl.p50<128ms broke" in found["answer"]
    assert [stop.min_requests for _, stop in tried] == [20, 48, 20, 21]


def test_a_load_lost_to_the_client_is_tried_again_and_is_not_the_server_s_limit(made_up_search):
    slo = ["ttft.p50<1s"]

    def lagging_from_three(schedule, _):
        if schedule.streams < 3:
            return closed_loop(replies([0]), schedule.streams, slo=slo)
        rows = replies([0], ttft_ms=lambda _: 2000)
        return closed_loop(rows, schedule.streams, slo=slo, client=meter(stalled_s=4))

    found, tried = made_up_search(lagging_from_three, slo=slo)
    assert found["best"] == 2
    assert found["limited_by"] == "client"
    assert "at least 2" in found["answer"]
    assert [schedule.streams for schedule, _ in tried] == [1, 8, 8, 4, 4, 2, 3, 3]


def twenty_a_second_at_most(schedule, stop):
    """One at a time, 50 ms each. With a cap of one, the queue is on our side."""
    rows = []
    free_ms = 0
    for number in range(round(schedule.rate * stop.duration_s)):
        due_ms = 1000 * number / schedule.rate
        begun_ms = max(due_ms, free_ms)
        free_ms = begun_ms + 50
        (row,) = replies([begun_ms], ttft_ms=lambda _: 50, tokens=1, due_ns=at(due_ms))
        if schedule.max_in_flight == 1:
            row["held_ns"] = round((begun_ms - due_ms) * MS)
        else:
            row["start_ns"] = row["sent_ns"] = at(due_ms)
        rows.append(row)
    return open_loop(rows, schedule.rate, slo=LOOSE)


@pytest.mark.parametrize("cap", [1, None], ids=["the rate is not reached", "the queue grows"])
def test_a_search_by_rate_ends_where_the_server_cannot_keep_up(made_up_search, cap):
    by_rate = {"by": "rate", "start": 10, "duration": 10, "max_in_flight": cap}
    found, _ = made_up_search(twenty_a_second_at_most, slo=LOOSE, **by_rate)
    assert 20 <= found["best"] < found["first_failing"] <= 22
    assert "the server could not keep up" in found["answer"]


def test_every_try_is_kept_and_the_last_decides(sim, monkeypatch):
    monkeypatch.setattr("llmload.experiments.search.blames_client", lambda cell: True)
    monkeypatch.setattr("llmload.experiments.search.longer_duration_s", lambda *_: 0.05)
    # Only the third try is free of errors.
    url = sim("--fault", "status=503", "--fault-after", 15, "--fault-count", 25, pace=0)
    load = {"by": "rate", "start": 400, "max": 400, "duration": 0.05, "max_tokens": 1}
    result = search(url, slo=LOOSE, out="run", **load)
    ids = ["load-rate-400-try-1", "load-rate-400-try-2", "load-rate-400"]
    assert column(cells(result), "cell_id") == ids
    assert column(cells(result), "earlier_try") == [1, 2, None]
    assert [cell["failed_requests"] > 0 for cell in cells(result)] == [True, True, False]
    assert column(result.info["search"]["steps"], "cell_id") == ids[-1:]
    assert column(requests(result), "cell_id") == [
        cell["cell_id"]
        for cell in cells(result)
        for _ in range(cell["completed_requests"] + cell["failed_requests"])
    ]
    assert set(result.server["cell_id"].to_pylist()) == set(ids)
    assert "400 req/s, try 2 was run again" in (result.path / "report.md").read_text()

    copy = llmload.analyse(result, out="copy")
    assert copy.cells.equals(result.cells)
    assert copy.requests.equals(result.requests)
    assert copy.info == result.info


def test_a_step_fails_on_errors_unless_an_objective_allows_them(sim):
    url = sim("--fault", "status=503", "--fault-after", 15, "--fault-every", 3, pace=0)
    sizes = ["--start", 2, "--max", 2, "--prompt-tokens", 64, "--max-tokens", 1, "--duration", 0.1]
    done = cli("search", url, *sizes, "--slo", *LOOSE, "--out", "run")
    assert done.returncode == 1
    assert "2 at once failed: errors<1% broke (" in done.stdout
    assert llmload.load("run").info["search"]["best"] is None

    allowed = llmload.analyse("run", slo=["ttft.p99<1m", "errors<50%"], out="allowed")
    for again in (allowed, llmload.analyse(allowed)):
        assert again.info["search"]["best"] == 2
        assert column(cells(again)[0]["objectives"], "objective") == ["ttft.p99<60s", "errors<50%"]


def test_a_live_search_stops_at_the_kv_capacity(sim):
    sizes = ["--prompt-tokens", 64, "--max-tokens", 16, "--duration", 0.2]
    done = cli("search", sim("--kv-tokens", 400, pace=1), *sizes, "--slo", *LOOSE, "--out", "run")
    assert done.returncode == 0
    assert "up to at least 5 requests at once" in " ".join(done.stdout.split())
    result = llmload.load("run")
    assert result.info["search"]["best"] == 5
    assert result.info["search"]["limited_by"] == "bound"
    assert column(cells(result), "concurrency") == [1, 5]
    assert cells(result)[-1]["completed_requests"] >= 20


def test_a_live_search_in_which_no_load_passes_fails_the_command(sim):
    words = [
        "--by",
        "rate",
        "--start",
        400,
        "--max-tokens",
        1,
        "--prompt-tokens",
        64,
        "--duration",
        0.05,
    ]
    done = cli(
        "search", sim("--first-token-ms", 20), *words, "--slo", "ttft.p50<1ms", "--out", "run"
    )
    assert done.returncode == 1
    found = llmload.load("run").info["search"]
    assert found["best"] is None
    assert found["first_failing"] == 50


def test_a_load_that_is_sure_to_fail_ends_early_and_says_so(sim):
    # In full it would outlast the test's patience. No request can be this quick.
    load = {"start": 2, "max": 2, "duration": 3600, "max_tokens": 2, "out": "run"}
    result = search(sim("--first-token-ms", 20), slo="ttft.max<1ms", **load)
    assert result.info["search"]["best"] is None
    assert column(cells(result), "ended_early") == ["fail", "fail"]
    assert set(column(requests(result), "outcome")) == {"completed"}
    assert "once ttft.max&lt;1ms was sure to break" in (result.path / "report.md").read_text()
    assert llmload.analyse(result).cells.equals(result.cells)

    laxer = llmload.analyse(result, slo=LOOSE)
    assert "ended early" in laxer.info["notes"][-1]
    assert "which ended early" in laxer.info["search"]["answer"]


@pytest.mark.parametrize(
    ("outcome", "ttft_ms", "best"), [("fail", 20, 2), ("pass", 2000, None)], ids=["fail", "pass"]
)
def test_an_early_end_that_its_last_requests_overturn_is_run_in_full(
    made_up_search, outcome, ttft_ms, best
):
    slo = ["ttft.p50<1s"]

    def overturned(schedule, stop):
        cell = closed_loop(replies([0], ttft_ms=lambda _: ttft_ms), schedule.streams, slo=slo)
        cell.ended_early = outcome if stop.ends_when_sure else None
        return cell

    found, tried = made_up_search(overturned, slo=slo, max=2)
    assert found["best"] == best
    assert [stop.ends_when_sure for _, stop in tried] == [True, False] * len(found["steps"])


def test_only_a_load_on_the_way_up_may_pass_early_and_not_under_requests(made_up_search):
    slo = ["itl.p50<128ms"]

    def batched(schedule, _):
        rows = replies([0], gap_ms=lambda _: 20 * schedule.streams)
        return closed_loop(rows, schedule.streams, slo=slo)

    _, tried = made_up_search(batched, slo=slo, requests=15)
    floors = [(schedule.streams, stop.sure_pass_requests) for schedule, stop in tried]
    assert floors == [(1, 15), (8, 15), (6, None), (7, None)]
