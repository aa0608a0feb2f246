"""`llmload run` and `llmload search`."""

import json
from itertools import islice
from pathlib import Path
from random import Random

import llmload
import numpy as np
import pytest
from llmload.analysis.objectives import Objective
from llmload.errors import UsageError
from llmload.workloads.arrivals import offsets_ns
from llmload.workloads.command import LoadCommand
from llmload.workloads.lengths import Length
from llmload.workloads.search import next_load
from llmload.workloads.traces import Trace
from support import PLAIN_ROUTES, cells, cli, codes, faults_in, only, refusal, reply, requests, run, shared


def jsonl(*rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


@pytest.mark.parametrize(("kind", "spread"), [("constant", 0), ("poisson", 1), ("gamma", 2)])
def test_arrivals_have_their_rate_and_spread(kind, spread):
    gaps = np.diff(list(islice(offsets_ns(kind, 50, 2, 7), 40_000)))
    assert (gaps.mean(), gaps.std() / gaps.mean()) == (pytest.approx(20e6, rel=0.03), pytest.approx(spread, abs=0.08))
    assert next(islice(offsets_ns(kind, 50, 2, 7), 100, None)) == gaps[:100].sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_short_random_schedule_has_the_rate_that_it_is_named_for(sim, seed):
    result = run(sim(), rate=100, warmup=0.2, duration=0.5, seed=seed)
    assert (only(result)["completed_requests"], len(requests(result))) == (50, 70)


@pytest.mark.parametrize(
    ("text", "mean", "deviation"),
    [("1k", 1024, 0), ("100-400", 250, 87), ("normal:500,50", 500, 50), ("lognormal:1k,500", 1024, 500)],
)
def test_lengths_have_their_mean_and_spread(text, mean, deviation):
    length, random = Length.parse(text), Random(1)
    drawn = np.array([length.draw(random) for _ in range(20_000)])
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), rel=0.04)


def test_a_freed_stream_refills_while_a_slow_reply_goes_on(sim):
    slow, *rest = requests(
        run(sim("--fault-after", 1, "--fault-count", 1, faults=["slow=4000"]), concurrency=4, requests=20)
    )
    assert max(row["end_ns"] for row in rest) < slow["first_token_ns"]


def test_an_open_loop_does_not_wait_for_the_server(sim):
    rows = requests(run(sim("--first-token-ms", 3000), rate=50, arrivals="constant", requests=20))
    assert np.diff([row["due_ns"] for row in rows]).tolist() == [20_000_000] * 19
    assert all(row["due_ns"] <= row["sent_ns"] < rows[0]["first_token_ns"] for row in rows)


def test_a_cap_shows_in_latency_from_the_due_time_and_in_the_rate(sim):
    cell = only(
        run(sim("--first-token-ms", 200), rate=50, arrivals="constant", max_in_flight=2, requests=10, max_tokens=1)
    )
    assert cell["achieved_rate"] < 12 < cell["offered_rate"]
    assert cell["latency_from_due_max_ms"] >= 820
    assert faults_in(cell) == {"rate_not_reached"}


def test_a_list_is_a_curve_and_the_warm_up_is_left_out(sim):
    result = run(sim(), rate="20,40", arrivals="constant", warmup=0.5, duration=0.5)
    assert [(cell["rate"], cell["completed_requests"]) for cell in cells(result)] == [(20, 10), (40, 20)]
    assert [row["outcome"] for row in requests(result)] == ["completed"] * 60


def test_a_closed_loop_measures_requests_though_those_of_the_warm_up_outlast_it(sim):
    assert only(run(sim(), concurrency=2, warmup=0.1, duration=0.1, max_tokens=100))["completed_requests"] == 2


def test_a_shared_prefix_hits_the_cache_as_intended(sim):
    cell = only(run(sim(), prompt_tokens=1000, prefix_tokens=800, prefix_groups=2, requests=10))
    assert (cell["intended_cached_share"], cell["cached_share"]) == (
        pytest.approx(0.64),
        pytest.approx(0.64, abs=0.015),
    )


def test_later_turns_carry_the_server_s_own_replies(fake):
    server = fake(PLAIN_ROUTES | {"/v1/chat/completions": lambda body: reply('"é😀', f"\n{len(body['messages'])}")})
    talk = [
        {"from": who, "value": text}
        for who, text in [("gpt", "Hi"), ("human", "A"), ("gpt", "x"), ("human", "B"), ("gpt", "y"), ("human", "C")]
    ]
    Path("talks.json").write_text(json.dumps([{"conversations": []}, {"conversations": talk}], indent=1))
    result = run(server.url, dataset="talks.json", turns=5, think_time=0.1)
    assert [message["content"] for message in server.bodies[-1]["messages"]] == ["A", '"é😀\n1', "B", '"é😀\n3', "C"]
    first, second, _ = requests(result)
    assert second["sent_ns"] - first["end_ns"] >= 1e8
    assert [turn["turn"] for turn in only(result)["turns"]] == [1, 2, 3]
    assert "1 row of the dataset had no prompt" in result.info["notes"][0]


def test_synthetic_turns_grow_and_reuse_the_cache(sim):
    first, second = only(run(sim(), turns=2, requests=6))["turns"]
    assert (first["requests"], first["prompt_tokens"], first["cached_share"]) == (3, 100, 0)
    assert (second["prompt_tokens"], second["cached_share"] > 0.5) == (184, True)


def test_the_intended_cache_share_counts_later_turns(sim):
    cell = only(run(sim(), turns=3, requests=6, prompt_tokens=2000))
    assert cell["intended_cached_share"] == pytest.approx(cell["cached_share"], abs=0.01)


def test_a_row_s_tools_go_with_its_messages(fake):
    server, tools = fake(PLAIN_ROUTES), [{"type": "function", "function": {"name": "look_up"}}]
    run(server.url, dataset=jsonl({"messages": [{"role": "user", "content": "Hi"}], "tools": tools}))
    assert server.bodies[-1]["tools"] == tools


def test_a_batch_file_s_bodies_go_whole_to_their_own_endpoints(fake):
    server, messages = fake(PLAIN_ROUTES), [{"role": "user", "content": "Hi"}]
    chat = {
        "custom_id": "1",
        "url": "/v1/chat/completions",
        "body": {"model": "x", "messages": messages, "top_p": 0.5, "max_tokens": 7},
    }
    run(server.url, dataset=jsonl(chat, {"custom_id": "2", "url": "/v1/completions", "body": {"prompt": "Once"}}))
    (chat_path, _, sent), (text_path, _, _) = server.seen[-2:]
    assert (chat_path, text_path) == ("/v1/chat/completions", "/v1/completions")
    assert sent.items() >= {"model": "m", "messages": messages, "top_p": 0.5, "max_tokens": 7, "stream": True}.items()


def test_rows_too_long_are_counted_and_reported(sim):
    url = sim("--context-limit", 1000)
    sizes = [
        {"timestamp": 0, "input_length": prompt, "output_length": output}
        for prompt, output in ((100, 5), (999, 5), (100, 0))
    ]
    result = run(url, trace=jsonl(*sizes))
    assert only(result)["completed_requests"] == 1
    assert ["too long" in result.info["notes"][0], "0 response tokens" in result.info["notes"][1]] == [True, True]
    result = run(url, dataset=jsonl({"prompt": "a", "output_tokens": 3}, {"prompt": "word " * 2000}))
    assert (only(result)["output_tokens"], result.info["notes"]) == (
        3,
        ["The server refused 1 request as too long for the model."],
    )


def test_a_trace_keeps_its_times_sizes_and_prefixes(sim):
    rows = [(0, 900, [1]), (50_000, 1100, [2**64 - 1, 2, 3]), (51_000, 1500, [2**64 - 1, 2]), (52_000, 1100, [4, 2, 3])]
    trace = jsonl(
        *({"timestamp": ms, "input_length": size, "output_length": 3, "hash_ids": ids} for ms, size, ids in rows)
    )
    sent = requests(run(sim(), trace=trace, speed=2, start_offset=10, max_in_flight=1))
    assert [(row["due_ns"] - sent[0]["due_ns"], row["prompt_tokens"]) for row in sent] == [
        (0, 1100),
        (5e8, 1500),
        (1e9, 1100),
    ]
    assert [(row["intended_cached_tokens"], row["cached_tokens"]) for row in sent] == [(0, 0), (1024, 1024), (0, 0)]


@pytest.mark.parametrize(("name", "speed"), [("mooncake-conversation.jsonl", 20), ("azure-2023-code.csv", 100)])
def test_the_public_samples_replay(sim, name, speed):
    rows = list(Trace(shared(f"traces/{name}"), None))
    result = run(sim("--kv-tokens", "8m", pace=1), trace=shared(f"traces/{name}"), speed=speed)
    sent = sorted(requests(result), key=lambda row: row["conversation"])
    assert [row["due_ns"] - sent[0]["due_ns"] for row in sent] == [round(row.at_ns / speed) for row in rows]
    assert [(row["prompt_tokens"], row["output_tokens"]) for row in sent] == [
        (max(15, row.prompt_tokens), row.output_tokens) for row in rows
    ]
    assert only(result)["cached_share"] == pytest.approx(only(result)["intended_cached_share"] or 0, abs=0.005)


def test_a_missed_objective_fails_the_command(sim):
    words = ["run", sim("--first-token-ms", 50), "--requests", 3, "--max-tokens", 3, "--slo"]
    assert cli(*words, "ttft.p99<1m").returncode == 0
    done = cli(*words, "ttft.p50<10ms")
    assert (done.returncode, "Fail" in done.stdout, "0.00 requests a second met" in done.stdout) == (1, True, True)


def test_flags_that_cannot_work_are_refused_before_any_load(sim):
    url = sim("--context-limit", 1000, "--send-log", "sent")
    assert "--max-in-flight" in refusal("run", url, "--rate", 1, "--concurrency", 1, code=2)
    assert "ttft.p99<2s" in refusal("run", url, "--slo", "ttft<2", code=2)
    assert "--trace" in refusal("run", url, "--speed", 2, code=2)
    assert "limit is 1,000" in refusal("run", url, "--prompt-tokens", "2k", code=2)
    assert "line 2" in refusal("run", url, "--dataset", jsonl({"prompt": "a"}, {"other": 1}), code=2)
    assert "--slo" in refusal("search", url, code=2)
    assert Path("sent").read_text() == ""


def test_a_bad_row_far_into_a_file_keeps_what_was_measured(sim, monkeypatch):
    monkeypatch.setattr("llmload.workloads.source._CHECK_S", 0)
    with pytest.raises(UsageError, match="line 1101"):
        run(
            sim(), dataset=jsonl(*[{"prompt": "a", "output_tokens": 1}] * 1100, {"other": 1}), concurrency=32, out="run"
        )
    assert (only(llmload.load("run"))["status"], only(llmload.load("run"))["completed_requests"]) == ("failed", 1100)


@pytest.mark.parametrize(("truth", "best"), [(0, None), (1, 1), (37, 37), (64, 64), (500, 100)])
@pytest.mark.parametrize("start", [1, 20])
def test_doubling_and_bisecting_find_the_edge(truth, best, start):
    passed = failed = None
    while load := next_load(passed, failed, start, 100, whole=True):
        passed, failed = (load, failed) if load <= truth else (passed, load)
    assert passed == best


def test_a_step_needs_three_requests_beyond_its_percentile():
    assert [Objective.parse(f"ttft.{name}<1s").requests_needed for name in ("p50", "p90", "p99", "p99.9")] == [
        20,
        30,
        300,
        3000,
    ]


def search(url, *words):
    done = cli("search", url, "--prompt-tokens", 64, "--duration", 0.2, "--out", "run", *words)
    return done, llmload.load("run").info["search"]


def test_the_search_finds_the_simulator_s_known_answer(sim):
    # A step takes 20 ms for each request in it, so six keep under 128 ms and seven do not.
    url = sim("--step-ms", 0, "--step-ms-per-seq", 20, "--step-ms-per-ktoken", 0, "--prefill-tok-s", 0, pace=None)
    done, found = search(url, "--slo", "ttft.p50<5s", "--slo", "itl.p50<128ms", "--max-tokens", 16, "--start", 4)
    assert (done.returncode, found["best"]) == (0, 6)
    assert [step["load"] for step in found["steps"]] == [4, 8, 6, 7]
    assert "up to 6 requests at once; at 7 requests at once, itl.p50<128ms broke" in " ".join(done.stdout.split())
    assert all(cell["completed_requests"] >= 20 for cell in cells(llmload.load("run")))


def test_the_search_stops_at_the_kv_capacity(sim):
    _, found = search(sim("--kv-tokens", 400), "--slo", "ttft.p50<1m", "--max-tokens", 16)
    assert (found["best"], found["limited_by"]) == (5, "bound")


def test_a_search_by_rate_ends_where_the_server_cannot_keep_up(sim):
    # Two at a time, 100 ms each: 20 requests a second at most.
    url, loop = sim("--first-token-ms", 100), ["--by", "rate", "--arrivals", "constant", "--max-in-flight", 2]
    _, found = search(url, *loop, "--start", 10, "--slo", "ttft.p50<1m", "--max-tokens", 1)
    assert 10 <= found["best"] < found["first_failing"] <= 25


def test_a_rate_that_only_a_growing_queue_holds_does_not_pass(sim):
    # One at a time, 50 ms each: 20 requests a second at most, whatever the objective allows.
    speeds = ("--step-ms", 25, "--step-ms-per-seq", 0, "--step-ms-per-ktoken", 0, "--prefill-tok-s", 0)
    url, loop = sim("--max-seqs", 1, *speeds, pace=None), ["--by", "rate", "--arrivals", "constant", "--start", 10]
    _, found = search(url, *loop, "--max", 40, "--slo", "ttft.p50<1m", "--max-tokens", 3)
    assert 10 <= found["best"] < 25
    assert any("overloaded" in codes(cell) for cell in cells(llmload.load("run")))


def test_when_no_load_passes_the_best_is_null(sim):
    done, found = search(sim("--first-token-ms", 20), "--slo", "ttft.p50<1ms", "--max-tokens", 1)
    assert (done.returncode, found["best"]) == (1, None)


def test_a_step_lost_to_the_client_is_not_the_server_s_limit(sim, monkeypatch):
    from llmload.driving.progress import Progress
    from llmload.workloads.search import SearchCommand

    def lagging(self, writer, step):
        objective = {"objective": "ttft.p50<1s", "limit_ms": 1000, "value_ms": 2000, "met": step.concurrency < 3}
        findings = [] if objective["met"] else [{"code": "client_lag", "message": ""}]
        tried.append(
            cell := step.row()
            | {"status": "valid", "objectives": [objective], "findings": findings, "failed_requests": 0}
        )
        return cell

    tried = []
    monkeypatch.setattr(LoadCommand, "measure", lagging)
    found = SearchCommand({"url": sim(), "slo": "ttft.p50<1s"}, Progress(enabled=False)).run().info["search"]
    assert (found["best"], found["limited_by"], "at least 2" in found["answer"]) == (2, "client", True)
    assert [(cell["concurrency"], bool(codes(cell))) for cell in tried][2:4] == [(4, True), (4, True)]
