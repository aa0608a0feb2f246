"""Whole sweeps of the simulator. What a busy machine could change is tested in `analysis`."""

import json
from pathlib import Path

import pytest
from support import MEASURED, cells, codes, column, message, only, requests, sweep, wait_for


def logged_times():
    entries = map(json.loads, Path("sent").read_text().splitlines())
    return {entry["id"]: entry["sent_ns"] for entry in entries}


def test_a_healthy_server_s_figures_match_its_own_log(sim):
    url = sim("--send-log", "sent", pace=10)
    result = sweep(url, contexts="512,1k", concurrency="1,4", duration=1)
    decode = cells(result, "decode")
    assert column(decode, "cell_id") == [
        "decode-512-1",
        "decode-512-4",
        "decode-1024-1",
        "decode-1024-4",
    ]
    assert column(cells(result, "prefill"), "prompt_tokens") == [512, 1024]
    assert column(cells(result, "prefill"), "completed_requests") == [4, 4]
    assert column(cells(result), "failed_requests") == [0] * 6
    rows = requests(result)
    assert column(rows, "request_id") == list(range(len(rows)))

    for cell in decode:
        start_ns = cell["window_start_ns"]
        end_ns = cell["window_end_ns"]
        own = [row for row in rows if row["cell_id"] == cell["cell_id"]]
        in_window = sum(start_ns < ns <= end_ns for row in own for ns in row["chunk_ns"])
        assert cell["output_tokens"] == in_window
        assert cell["total_tok_s"] == pytest.approx(in_window / (end_ns - start_ns) * 1e9)

    # The probes are logged too.
    wait_for(lambda: Path("sent").read_text().count("\n") == len(rows) + 2)
    logged = logged_times()
    for row in rows:
        left_ns = logged[row["response_id"]]
        assert len(row["chunk_ns"]) <= len(left_ns)
        assert all(left <= came for left, came in zip(left_ns, row["chunk_ns"], strict=False))


def test_the_same_command_twice_is_cold_twice(sim):
    url = sim()
    for result in (sweep(url, seed=1), sweep(url, seed=1)):
        prefills = [row for row in requests(result) if row["cell_id"] == "prefill-512"]
        assert column(prefills, "cached_tokens") == [0, 0]


def test_shared_prompts_are_warmed_once_and_need_less_cache(sim):
    url = sim("--kv-tokens", "12k")
    settings = {"contexts": "4k", "concurrency": 4, "max_tokens": "1k"}
    assert only(sweep(url, **settings), "decode")["status"] == "over_capacity"
    result = sweep(url, prompts="shared", **settings)
    assert only(result, "prefill")["completed_requests"] == 1
    assert only(result, "decode")["status"] in MEASURED
    assert set(result.server["preemptions"].to_pylist()) == {0}


def test_the_longest_prefill_is_accepted_and_the_smallest_has_its_true_size(sim):
    url = sim("--context-limit", 2048)
    result = sweep(url, contexts=0, prefill_contexts="0,1,2k", concurrency=1)
    smallest, same, longest = cells(result, "prefill")
    assert 13 < smallest["prompt_tokens"] == same["prompt_tokens"] < 64
    assert longest["context"] == 2048
    assert longest["prompt_tokens"] == 2016
    assert column(cells(result), "failed_requests") == [0] * 4
    rows = requests(result)
    assert column(rows, "prompt_tokens") == column(rows, "intended_prompt_tokens")


def test_an_unknown_server_is_sized_by_calibration_and_stops_at_its_first_refusal(sim):
    result = sweep(sim("--context-limit", "20k", faults=["generic"]), contexts=None, concurrency=1)
    assert column(cells(result, "prefill"), "prompt_tokens") == [8192, 16384, None, None, None]
    assert column(cells(result, "decode"), "status")[2:] == ["too_long"] * 3
    assert "KV capacity:** unknown" in (result.path / "report.md").read_text()


def test_completions_endpoint(sim):
    rows = requests(sweep(sim(), endpoint="completions"))
    assert {row["response_id"][:4] for row in rows} == {"cmpl"}
    assert set(column(rows, "prompt_tokens")) == {512}


@pytest.mark.parametrize(
    ("flags", "settings", "phase", "code"),
    [
        (
            ["--fault", "stream-error=3", "--fault-after", 4, "--fault-count", 1],
            {},
            "decode",
            "request_errors",
        ),
        (["--fault", "always-cached"], {}, "prefill", "cache_warm"),
        (["--fault", "truncate=1000"], {"contexts": "2k"}, "prefill", "prompt_size"),
        (["--fault", "foreign=2"], {}, "prefill", "foreign_load"),
    ],
)
def test_a_fault_makes_its_cell_suspect(sim, monkeypatch, flags, settings, phase, code):
    monkeypatch.setattr("llmload.observe.monitor._IDLE_WAIT_S", 0.5)
    cell = only(sweep(sim(*flags), **settings), phase)
    assert cell["status"] == "suspect"
    assert code in codes(cell)


def test_a_silent_stream_s_record_stays_open_to_the_end_of_the_window(sim):
    result = sweep(sim("--fault-after", 4, "--fault-count", 1, faults=["silent=5"]))
    silent, heard = sorted(requests(result)[2:], key=lambda row: row["output_tokens"])
    assert silent["output_tokens"] == 5 < heard["output_tokens"]
    assert silent["end_ns"] >= only(result, "decode")["window_end_ns"]


def test_a_queue_is_found_and_the_wait_for_it_is_bounded(sim):
    cell = only(sweep(sim("--max-seqs", 16, pace=20), concurrency=32), "decode")
    assert cell["status"] == "suspect"
    assert cell["active_requests"] == pytest.approx(16)
    assert "16 never started" in message(cell, "queued")


def test_a_cold_cache_is_in_the_footnote(sim):
    result = sweep(sim("--no-prefix-cache"))
    assert "cache_cold" in codes(only(result, "decode"))
    assert "TTFT includes prefill" in (result.path / "report.md").read_text()


def test_precision_ends_a_window_early(sim):
    sweep(sim(), concurrency=1, duration="1h", max_tokens="64k", precision="50%", out="run")
    log = json.loads(Path("run/observations/decode-512-1.json").read_text())
    window = log["course"]["window"]
    assert window["stopped_early"]
    assert window["end_ns"] - window["start_ns"] >= 5e9
