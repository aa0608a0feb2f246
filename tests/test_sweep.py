"""Whole sweeps of the simulator, healthy and faulty."""

import json
import os
import pty
import subprocess
from pathlib import Path

import llmload
import pyarrow as pa
import pytest
from support import COMMAND, cells, cli, codes, faults_in, message, only, refusal, requests, sweep


def test_a_healthy_server_s_figures_match_its_own_log(sim):
    result = sweep(sim("--send-log", "sent", pace=10), contexts="512,1k", concurrency="1,4", duration=1)
    assert [cell["cell_id"] for cell in cells(result, "decode")] == [
        f"decode-{size}-{n}" for size in (512, 1024) for n in (1, 4)
    ]
    assert [(cell["prompt_tokens"], cell["completed_requests"]) for cell in cells(result, "prefill")] == [
        (512, 4),
        (1024, 4),
    ]
    assert not set().union(*map(faults_in, cells(result)))
    rows = requests(result)
    assert [row["request_id"] for row in rows] == list(range(len(rows)))
    sent = {entry["id"]: entry["sent_ns"] for entry in map(json.loads, Path("sent").read_text().splitlines())}
    for cell in cells(result, "decode")[:-1]:
        start, end = cell["window_start_ns"], cell["window_end_ns"]
        own = [row for row in rows if row["cell_id"] == cell["cell_id"]]
        assert cell["output_tokens"] == sum(start < ns <= end for row in own for ns in row["chunk_ns"])
        assert cell["total_tok_s"] == pytest.approx(cell["output_tokens"] / (end - start) * 1e9)
        for row in own:
            assert all(
                left <= arrived for left, arrived in zip(sent[row["response_id"]], row["chunk_ns"], strict=False)
            )
            assert len(row["chunk_ns"]) <= len(sent[row["response_id"]])


def test_the_run_directory_is_plain_arrow_with_its_version(sim):
    result = sweep(sim(), out="run")
    assert {path.name for path in Path("run").iterdir()} == {
        "run.json",
        "cells.arrow",
        "requests",
        "server",
        "report.md",
        "report.html",
    }
    for path in Path("run").rglob("*.arrow"):
        assert pa.ipc.open_file(path).schema.metadata == {b"llmload.format_version": b"1"}
    assert llmload.load("run").cells.equals(result.cells)
    assert "llmload sim" in result.info["launch_command"]
    assert max(result.server["running"].to_pylist()) == 2


def test_the_same_command_twice_is_cold_twice(sim):
    url = sim()
    for result in (sweep(url, seed=1), sweep(url, seed=1)):
        assert [row["cached_tokens"] for row in requests(result) if row["cell_id"] == "prefill-512"] == [0, 0]


def test_shared_prompts_are_warmed_once_and_need_less_cache(sim):
    url = sim("--kv-tokens", "12k")
    settings = {"contexts": "4k", "concurrency": 4, "max_tokens": "1k"}
    assert only(sweep(url, **settings), "decode")["status"] == "over_capacity"
    result = sweep(url, prompts="shared", **settings)
    assert (only(result, "prefill")["completed_requests"], faults_in(only(result, "decode"))) == (1, set())


def test_the_longest_prefill_is_accepted_and_the_smallest_has_its_true_size(sim):
    result = sweep(sim("--context-limit", 2048), contexts=0, prefill_contexts="0,1,2k", concurrency=1)
    smallest, same, longest = cells(result, "prefill")
    assert 13 < smallest["prompt_tokens"] == same["prompt_tokens"] < 64
    assert (longest["context"], longest["prompt_tokens"]) == (2048, 2016)
    assert not set().union(*map(faults_in, cells(result)))


def test_an_unknown_server_is_sized_by_calibration_and_stops_at_its_first_refusal(sim):
    result = sweep(sim("--context-limit", "20k", faults=["generic"]), contexts=None, concurrency=1)
    assert [cell["prompt_tokens"] for cell in cells(result, "prefill")] == [8192, 16384, None, None, None]
    assert [cell["status"] for cell in cells(result, "decode")][2:] == ["too_long"] * 3
    assert "KV capacity:** unknown" in (result.path / "report.md").read_text()


def test_completions_endpoint(sim):
    result = sweep(sim(), endpoint="completions")
    assert {(row["response_id"][:4], row["prompt_tokens"]) for row in requests(result)} == {("cmpl", 512)}


@pytest.mark.parametrize(
    ("flags", "settings", "phase", "code"),
    [
        (["--fault", "silent=30", "--fault-every", 2], {"duration": 1.5}, "decode", "silent_streams"),
        (["--fault", "silent=30"], {"duration": 1.5, "concurrency": 1}, "decode", "silent_streams"),
        (["--fault", "foreign=2"], {"duration": 1.5}, "decode", "foreign_load"),
        (["--fault", "buffer=40"], {"duration": 1.5}, "decode", "buffered"),
        (["--fault", "looping", "--tokens-per-step", 4], {}, "decode", "looping_output"),
        (["--fault", "stream-error=40", "--fault-after", 3, "--fault-count", 1], {}, "decode", "request_errors"),
        (["--kv-tokens", 1200], {"kv_tokens": "1m", "max_tokens": 300, "duration": 1.5}, "decode", "preempted"),
        (["--fault", "always-cached"], {}, "prefill", "cache_warm"),
        (["--fault", "truncate=1000"], {"contexts": "2k"}, "prefill", "prompt_size"),
    ],
)
def test_a_fault_makes_its_cell_suspect(sim, monkeypatch, flags, settings, phase, code):
    monkeypatch.setattr("llmload.driving.session._IDLE_WAIT_S", 0.5)
    cell = only(sweep(sim(*flags), **settings), phase)
    assert cell["status"] == "suspect"
    # Bursts are not blamed on the server while this machine holds the client up.
    assert code in codes(cell) or (code == "buffered" and "client_lag" in codes(cell))


def test_a_queue_is_found_and_the_wait_for_it_is_bounded(sim):
    cell = only(sweep(sim("--max-seqs", 16, pace=20), concurrency=32), "decode")
    assert (cell["status"], cell["active_requests"]) == ("suspect", pytest.approx(16))
    assert "16 never started" in message(cell, "queued")


def test_a_parser_cannot_hide_tokens(sim):
    assert faults_in(only(sweep(sim(faults=["parser=5"]), duration=1), "decode")) <= {"looping_output"}
    uncured = sweep(sim(faults=["parser=60"]), duration=1.5, extra_body={"return_token_ids": None})
    assert "silent_streams" in codes(only(uncured, "decode"))


def test_a_cold_cache_is_in_the_footnote(sim):
    result = sweep(sim("--no-prefix-cache"))
    assert faults_in(only(result, "decode")) == {"cache_cold"}
    assert "TTFT includes prefill" in (result.path / "report.md").read_text()


def test_precision_ends_a_window_early(sim):
    assert (
        4.9
        < only(sweep(sim(), concurrency=1, duration=120, max_tokens="64k", precision="20%"), "decode")["measured_s"]
        < 100
    )


def test_strict_fails_on_a_suspect_cell_which_the_matrix_marks(sim):
    words = ["sweep", sim(faults=["looping", "no-usage"]), "--contexts", 512, "--concurrency", 1, "--duration", 0.5]
    assert cli(*words).returncode == 0
    done = cli(*words, "--strict")
    assert done.returncode == 1
    assert "!" in done.stdout.partition("Sustained decode")[2].splitlines()[6]


def test_a_dry_run_shows_the_arithmetic_and_sends_nothing(sim):
    done = cli("sweep", sim("--send-log", "sent"), "--dry-run")
    assert "128 × (16,384 + 4,096) = 2,621,440 > 1,676,832" in done.stdout
    assert "Skipped: 15 cells" in done.stdout
    assert "Estimated time" in done.stdout
    assert [(path.name, path.stat().st_size) for path in Path().iterdir()] == [("sent", 0)]


def test_the_demo_says_that_it_is_simulated_and_draws_a_bar_on_a_terminal():
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=theirs, check=True)
    words = ["sweep", "--demo", "--contexts", "1k", "--concurrency", "2"]
    done = subprocess.run([*COMMAND, *words], stdout=subprocess.PIPE, stderr=theirs, text=True, check=True)
    screen = os.read(ours, 65536).decode(errors="replace")
    assert "The server is simulated" in done.stdout
    assert all(part in screen for part in ("%|", "decode 1K × 2, ", "tok/s, ", " left"))
    assert len(list(Path("llmload-runs").iterdir())) == 1


def test_bad_input_gets_one_line_before_any_load(sim):
    url = sim("--send-log", "sent")
    Path("file").write_text("mine")
    Path("old").mkdir()
    Path("old/run.json").write_text("mine")
    assert "simulated-model" in refusal("sweep", url, "--model", "other", code=1)
    assert "'8q'" in refusal("sweep", url, "--contexts", "8q", code=2)
    assert "--out" in refusal("sweep", url, "--out", "file/run", code=2)
    assert "--resume" in refusal("sweep", url, "--out", "old", code=2)
    assert "--corpus" in refusal("sweep", url, "--corpus", "missing.txt", code=2)
    assert "--tokenizer" in refusal("sweep", url, "--tokenizer", "./missing", code=2)
    assert "--help" in refusal("sweep", url, "--no-such-flag", code=2)
    assert "simulated-model, second-model" in refusal("sweep", sim(faults=["second-model"]), code=2)
    assert (Path("sent").read_text(), Path("old/run.json").read_text()) == ("", "mine")
    assert not Path("llmload-runs").exists()
