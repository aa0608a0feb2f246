"""Odd streams and failing ones, from the simulator to the stored records."""

import pytest
from llmload.measure.rig import set_up
from llmload.model.settings.common import CommonSettings
from llmload.reports.formats import render
from support import (
    CHAT,
    MEASURED,
    PLAIN_ROUTES,
    cli,
    codes,
    column,
    message,
    only,
    refusal,
    requests,
    run,
    sweep,
)

LEGAL = (
    "pings no-space crlf cr empty-chunks long-line text-plain reasoning reasoning-content "
    "tool-calls no-done"
).split()


@pytest.mark.parametrize("fault", LEGAL)
def test_a_legal_stream_gives_the_records_of_a_plain_one(sim, fault):
    rows = requests(run(sim(faults=[fault]), requests=2))
    assert column(rows, "outcome") == ["completed"] * 2
    assert column(rows, "chunk_tokens") == [[1] * 10] * 2
    assert column(rows, "prompt_tokens") == [100] * 2
    assert column(rows, "counted_by") == ["running"] * 2


def test_an_early_role_chunk_is_not_the_first_token(sim):
    url = sim("--first-token-ms", 200, faults=["early-role"])
    assert only(run(url, requests=1))["ttft_ms"] >= 200


def test_the_first_answer_token_comes_after_the_reasoning(sim):
    (row,) = requests(run(sim(faults=["reasoning=4"]), requests=1))
    assert row["first_token_ns"] == row["chunk_ns"][0]
    assert row["first_answer_ns"] == row["chunk_ns"][4]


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
    url = sim("--fault-after", 2, "--fault-count", 1, faults=[fault])
    result = run(url, requests=3, timeout=3 if kind == "timeout" else None)
    rows = requests(result)
    assert column(rows, "outcome") == ["error", "completed", "completed"]
    assert rows[0]["error_kind"] == kind
    assert words in rows[0]["error"]
    cell = only(result)
    assert cell["status"] == "suspect"
    assert cell["completed_requests"] == 2
    assert cell["output_tokens"] == 20
    assert words in message(cell, "request_errors")


def test_a_server_that_cannot_stream_gets_no_invented_figures(sim):
    done = cli("sweep", sim(faults=["json-body"]), "--out", "run")
    assert done.returncode == 1
    assert "one JSON body" in done.stderr.splitlines()[-1]
    assert "Valid" not in done.stdout


@pytest.mark.parametrize("status", [429, 503])
def test_endless_refusals_are_paced_and_every_format_still_renders(sim, status):
    result = run(sim(faults=[f"status={status}"]), duration=1)
    tries = len(requests(result))
    assert 1 <= tries <= 5
    assert only(result)["status"] == "failed"
    assert only(result)["errors"] == [{"kind": f"http_{status}", "count": tries}]
    for form in ("text", "md", "html", "json", "csv"):
        assert f"http_{status}" in render(result, form)


def test_retry_after_is_honoured(fake):
    server = fake(PLAIN_ROUTES | {CHAT: (500, "busy", ("Retry-After", "1"))})
    first, second = requests(run(server.url, requests=2))
    assert second["sent_ns"] - first["end_ns"] >= 1e9


def test_a_key_refused_only_on_generation_stops_at_once(sim):
    assert "--api-key" in refusal("sweep", sim(faults=["status=401"]), code=1)


def test_a_short_reply_with_no_usage_is_never_taken_for_a_full_one(sim):
    # No /metrics either, whose counter would prove the estimate if it were sampled in time.
    url = sim(faults=["early-stop=20", "no-usage", "metrics-status"])
    result = run(url, max_tokens=200, requests=2)
    assert column(requests(result), "output_tokens") == [20, 20]
    cell = only(result)
    assert cell["status"] == "suspect"
    assert "one at 20 of 200 tokens" in message(cell, "early_stop")
    assert "estimated_tokens" in codes(cell)


@pytest.mark.parametrize("habit", ["pings", "join=3"])
def test_replies_are_left_to_end_where_there_is_no_running_count(sim, habit):
    url = sim("--tokens-per-step", 4, faults=["final-usage", "generic", habit])
    result = sweep(url, max_tokens=100_000)
    rows = [row for row in requests(result) if row["cell_id"].startswith("decode")]
    assert set(column(rows, "counted_by")) == {"total"}
    assert set(column(rows, "outcome")) == {"completed"}
    assert only(result, "decode")["token_basis"] == "usage"
    assert "sized to end soon" in str(result.info["notes"])


def test_a_reply_length_that_is_far_too_long_under_load_is_mended(sim):
    speeds = ["--step-ms", 0, "--step-ms-per-seq", 2]
    url = sim(*speeds, pace=None, faults=["final-usage", "generic"])
    result = sweep(url, concurrency=32, contexts=64, max_tokens=100_000, duration=1)
    rows = [row for row in requests(result) if row["cell_id"].startswith("decode")]
    # The idle server gives 500 tokens in that second, and the loaded one 16 to each stream.
    assert max(column(rows, "max_tokens")) < 100
    assert set(column(rows, "outcome")) == {"completed"}


def test_a_parser_hides_tokens_only_without_the_cure(sim):
    url = sim(faults=["parser=5"])
    (cured,) = requests(run(url, requests=1, max_tokens=40))
    assert cured["chunk_tokens"] == [1] * 40
    uncured = run(url, requests=1, max_tokens=40, extra_body={"return_token_ids": None})
    assert len(requests(uncured)[0]["chunk_ns"]) < 10


def test_the_default_time_limit_grows_with_the_prompt(fake):
    rig = set_up(CommonSettings(fake(PLAIN_ROUTES).url))
    assert rig.timeout_s(0) > 90
    assert rig.timeout_s(262_144) > 262_144 / 60


def test_endless_metrics_are_given_up_and_the_sweep_goes_on(sim):
    result = sweep(sim(faults=["endless-metrics"]))
    cell = only(result, "decode")
    assert cell["status"] in MEASURED
    assert column(cell["unchecked"], "code") == ["count_mismatch", "foreign_load", "preempted"]
    assert "64 MiB" in " ".join(result.info["notes"])
    assert "## Not checked" in render(result, "md")
