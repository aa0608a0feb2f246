"""Odd streams and failing ones, from the simulator to the stored records."""

import pytest
from llmload.reports.formats import render
from support import PLAIN_ROUTES, cli, faults_in, message, only, refusal, requests, run, session, sweep

LEGAL = "pings no-space crlf cr empty-chunks long-line text-plain reasoning reasoning-content tool-calls no-done"


@pytest.mark.parametrize("fault", LEGAL.split())
def test_a_legal_stream_gives_the_figures_of_a_plain_one(sim, fault):
    result = run(sim(faults=[fault]), requests=2)
    assert [(one["outcome"], one["chunk_tokens"], one["prompt_tokens"]) for one in requests(result)] == [
        ("completed", [1] * 10, 100)
    ] * 2
    assert not faults_in(only(result))


def test_an_early_role_chunk_is_not_the_first_token(sim):
    assert only(run(sim("--first-token-ms", 200, faults=["early-role"]), requests=1))["ttft_ms"] >= 200


def test_the_first_answer_token_comes_after_the_reasoning(sim):
    (one,) = requests(run(sim(faults=["reasoning=4"]), requests=1))
    assert (one["first_token_ns"], one["first_answer_ns"]) == (one["chunk_ns"][0], one["chunk_ns"][4])


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("stream-error=3", "stream", "simulated failure"),
        ("stream-error=0", "stream", "simulated failure"),
        ("empty-body", "protocol", "empty body"),
        ("json-body", "protocol", "one JSON body"),
        ("html", "protocol", "HTML page"),
        ("cut=2", "cut_short", "after 2 tokens with no finish_reason"),
        ("status=500", "http_500", "simulated refusal"),
        ("hang=3", "timeout", "--timeout"),
        ("endless-line", "limit", "32 MiB"),
    ],
)
def test_a_failure_is_recorded_with_its_reason_and_the_run_goes_on(sim, fault, kind, words):
    result = run(sim("--fault-after", 1, "--fault-count", 1, faults=[fault]), requests=3, timeout=3)
    failed, *rest = requests(result)
    assert (failed["outcome"], failed["error_kind"]) == ("error", kind)
    assert words in failed["error"]
    assert [one["outcome"] for one in rest] == ["completed"] * 2
    cell = only(result)
    assert (cell["status"], cell["completed_requests"], cell["output_tokens"]) == ("suspect", 2, 20)
    assert words in message(cell, "request_errors")


def test_a_server_that_cannot_stream_gets_no_invented_figures(sim):
    done = cli("sweep", sim(faults=["json-body"]), "--out", "run")
    assert done.returncode == 1
    assert "one JSON body" in done.stderr.splitlines()[-1]
    assert "Valid" not in done.stdout


def test_a_wrong_key_stops_at_once(sim):
    assert "--api-key" in refusal("sweep", sim("--api-key", "right-key"), "--api-key", "wrong-key", code=1)


def test_a_key_refused_only_on_generation_stops_at_once_too(sim):
    assert "--api-key" in refusal("sweep", sim(faults=["status=401"]), code=1)


@pytest.mark.parametrize("status", [429, 503])
def test_endless_refusals_are_paced_and_every_format_still_renders(sim, status):
    result = run(sim(faults=[f"status={status}"]), duration=1)
    tries = requests(result)
    assert 1 <= len(tries) <= 5
    assert (only(result)["status"], only(result)["errors"]) == (
        "failed",
        [{"kind": f"http_{status}", "count": len(tries)}],
    )
    for form in ("text", "md", "html", "json", "csv"):
        assert f"http_{status}" in render(result, form)


def test_retry_after_is_honoured(fake):
    server = fake(PLAIN_ROUTES | {"/v1/chat/completions": (500, "busy", ("Retry-After", "1"))})
    first, second = requests(run(server.url, requests=2))
    assert second["sent_ns"] - first["end_ns"] >= 1e9


def test_a_short_reply_with_no_usage_is_never_taken_for_a_full_one(sim):
    result = run(sim(faults=["early-stop=20", "no-usage"]), max_tokens=200, requests=2)
    assert [one["output_tokens"] for one in requests(result)] == [20, 20]
    assert (only(result)["status"], faults_in(only(result))) == ("suspect", {"early_stop", "estimated_tokens"})


def test_tokens_a_chunk_are_learned_where_there_is_no_running_count(sim):
    result = sweep(sim("--tokens-per-step", 4, faults=["final-usage"]), concurrency=1)
    cut = requests(result)[-1]
    assert (cut["counted_by"], set(cut["chunk_tokens"])) == ("chunks", {4})
    assert faults_in(only(result, "decode")) == {"estimated_tokens"}
    assert "4.00 tokens a chunk" in message(only(result, "decode"), "estimated_tokens")


def test_the_default_time_limit_grows_with_the_prompt(sim):
    waiting = session(sim())
    assert waiting.load("cell", 0).timeout_ns > 90e9
    assert waiting.load("cell", 262_144).timeout_ns > 262_144 / 60 * 1e9


def test_endless_metrics_are_given_up_and_the_sweep_goes_on(sim):
    result = sweep(sim(faults=["endless-metrics"]))
    assert not faults_in(only(result, "decode"))
    assert "64 MiB" in " ".join(result.info["notes"])
