"""The client's own timing, and its watch on itself."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import llmload
import numpy as np
import pytest
from llmload.driving.drive import usable_cores
from llmload.selftest import timing_errors_us
from support import COMMAND, cli, codes, only, run, wait_for

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="kernel stamps are Linux's")


def paused_for(seconds, url, *words):
    """Runs a load, stopping the client once the measured request has reached the server."""
    with subprocess.Popen(
        [*COMMAND, "run", url, "--out", "run", *map(str, words)], stdout=subprocess.DEVNULL
    ) as process:
        wait_for(Path("run/requests/.load-1.arrow.part").exists)
        time.sleep(1)
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(process.pid, signal.SIGCONT)
    return llmload.load("run")


@linux_only
def test_a_client_that_is_not_running_does_not_move_a_token_s_time(sim):
    url = sim("--send-log", "sent", "--fault-after", 1, faults=["slow=2000"])
    result = paused_for(4, url, "--requests", 1, "--max-tokens", 1)
    errors, _, lost = timing_errors_us(result.requests.to_batches(), Path("sent"))
    # Our own clock would be three seconds late.
    assert (lost, only(result)["clock"], errors.max() < 1e6) == (0, "kernel", True)


def test_a_stalled_client_blames_itself(sim):
    cell = only(paused_for(2, sim(), "--requests", 1, "--max-tokens", 800))
    assert (cell["status"], codes(cell), cell["output_tokens"]) == ("suspect", {"client_lag"}, 800)
    assert (cell["client_stalled_s"] > 1.5, cell["merged_chunks"] > 100) == (True, True)


def test_no_token_is_lost_or_early_among_many_streams(sim):
    result = run(sim("--send-log", "sent", pace=20), concurrency=256, requests=256, max_tokens=20)
    wait_for(lambda: Path("sent").read_text().count("\n") == 257)
    errors, _, lost = timing_errors_us(result.requests.to_batches(), Path("sent"))
    assert (lost, len(errors)) == (0, 256 * 20)
    assert all((np.diff(times) >= 0).all() for times in result.requests["chunk_ns"].to_pylist())


@pytest.mark.skipif(usable_cores() < 2, reason="there is no second core")
def test_a_busy_client_puts_more_threads_to_work(sim, monkeypatch):
    url = sim()
    monkeypatch.setattr("llmload.driving.drive._BUSY_SHARE", 9)
    assert only(run(url, concurrency=8, requests=8, max_tokens=200))["client_workers"] == 1
    monkeypatch.setattr("llmload.driving.drive._BUSY_SHARE", 0)
    cell = only(run(url, concurrency=8, requests=8, max_tokens=200))
    assert (cell["client_workers"] > 1, cell["output_tokens"]) == (True, 1600)


def test_help_imports_nothing_heavy():
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "click" in done.stderr
    assert not any(name in done.stderr for name in ("numpy", "pyarrow", "llmload._core"))


def test_selftest_reports_on_this_machine():
    done = cli("selftest")
    assert done.returncode == 0
    assert all(
        name in done.stdout for name in ("Streams carried", "Tokens a second", "Kernel stamps", "Open-file limit")
    )
    assert "lost" not in done.stdout
