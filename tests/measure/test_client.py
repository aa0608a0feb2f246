"""The client's own timing, and its watch on itself."""

import os
import resource
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from queue import Queue

import llmload
import numpy as np
import pytest
from llmload.experiments.selftest import timing_errors
from llmload.measure.core_load import usable_cores
from llmload.model.records import Records
from support import (
    CHAT,
    PLAIN_ROUTES,
    cli,
    codes,
    column,
    discovered,
    only,
    refusal,
    reply,
    requests,
    run,
    started,
    wait_for,
)

#: No probe asks for this many.
REPLY_TOKENS = 200


@contextmanager
def paused_through_a_reply(fake):
    """Runs two requests. Inside the block the client is stopped, with the last reply unread."""
    asked = Queue()
    may_answer = Queue()

    def generate(body):
        if body["max_tokens"] == REPLY_TOKENS:
            asked.put(body)
            may_answer.get(timeout=60)
        return reply(*(f" {number}" for number in range(body["max_tokens"])))

    server = fake(PLAIN_ROUTES | {CHAT: generate})
    load = ["--requests", 2, "--max-tokens", REPLY_TOKENS, "--out", "run"]
    with started("run", server.url, *load) as client:
        asked.get(timeout=60)
        may_answer.put(True)
        last = asked.get(timeout=60)
        client.send_signal(signal.SIGSTOP)
        # On a busy machine, a thread can read on for some time after the signal is sent.
        os.waitpid(client.pid, os.WUNTRACED)
        may_answer.put(True)
        wait_for(lambda: last in server.answered)
        yield
        client.send_signal(signal.SIGCONT)
        client.communicate(timeout=60)


@pytest.mark.skipif(sys.platform != "linux", reason="kernel stamps are Linux's")
def test_a_client_that_is_not_running_does_not_move_a_token_s_time(fake):
    with paused_through_a_reply(fake):
        time.sleep(0.5)
        still_stopped_ns = time.time_ns()
        time.sleep(0.1)
    result = llmload.load("run")
    assert requests(result)[-1]["chunk_ns"][-1] < still_stopped_ns
    assert only(result)["clock"] == "kernel"


def test_a_stalled_client_blames_itself(fake):
    with paused_through_a_reply(fake):
        time.sleep(2)
    cell = only(llmload.load("run"))
    assert cell["status"] == "suspect"
    assert "client_lag" in codes(cell)
    assert cell["output_tokens"] == 2 * REPLY_TOKENS
    assert cell["client_stalled_s"] > 1.5
    assert cell["merged_chunks"] > 100


def test_no_token_is_lost_or_out_of_order_among_many_streams(sim):
    result = run(sim("--send-log", "sent", pace=20), concurrency=256, requests=256, max_tokens=20)
    wait_for(lambda: Path("sent").read_text().count("\n") == 256 + 2)  # And two probes.
    errors = timing_errors(Records(result.requests.to_batches), Path("sent"))
    assert errors.lost_tokens == 0
    assert len(errors.of_tokens_us) == 256 * 20
    assert np.diff(column(requests(result), "chunk_ns")).min() >= 0


@pytest.mark.skipif(usable_cores() < 2, reason="there is no second core")
def test_a_busy_client_puts_more_threads_to_work(sim, monkeypatch):
    url = sim()
    load = {"concurrency": 8, "requests": 8, "max_tokens": 200}
    monkeypatch.setattr("llmload.measure.drive._BUSY_SHARE", 9)
    assert only(run(url, **load))["client_workers"] == 1
    monkeypatch.setattr("llmload.measure.drive._BUSY_SHARE", 0)
    cell = only(run(url, **load))
    assert cell["client_workers"] > 1
    assert cell["output_tokens"] == 1600


def test_several_threads_lose_nothing(sim):
    result = run(sim(), concurrency=64, requests=500, workers=3)
    rows = requests(result)
    assert column(rows, "request_id") == list(range(500))
    assert column(rows, "output_tokens") == [10] * 500
    assert only(result)["client_workers"] == 3


def open_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_workers_count_towards_the_file_limit(sim):
    words = ["run", sim(), "--rate", 100, "--max-in-flight", 16, "--requests", 32, "--workers", 12]
    words += ["--max-tokens", 4]
    assert "ulimit -n 190" in refusal(*words, code=2, preexec_fn=open_files(189, 189))
    assert cli(*words, preexec_fn=open_files(190, 190)).returncode == 0


def test_an_open_loop_that_outgrows_the_file_limit_is_still_stored(sim):
    # All are due within 2 s, and a reply takes 6.
    words = ["run", sim(pace=100), "--rate", 100, "--requests", 200, "--max-tokens", 60]
    words += ["--prompt-tokens", 64, "--workers", 1, "--out", "run"]
    cli(*words, preexec_fn=open_files(100, 100))
    result = llmload.load("run")
    rows = requests(result)
    assert column(rows, "outcome") == ["completed"] * 36 + ["error"] * 164
    assert rows[-1]["error_kind"] == "client"
    assert "room for 36 requests at once. Raise `ulimit -n`" in rows[-1]["error"]
    assert only(result)["status"] != "valid"


def test_a_soft_file_limit_is_raised_and_no_pool_caps_the_streams(sim):
    url = sim(pace=100)
    # No reply ends while the test lasts.
    words = [
        "run",
        url,
        "--concurrency",
        1500,
        "--requests",
        1500,
        "--prompt-tokens",
        64,
        "--max-tokens",
        "4k",
    ]
    assert "ulimit -n 1564" in refusal(*words, code=2, preexec_fn=open_files(1000, 1000))
    engine = discovered(url).engine

    def holds_them_all():
        counters = engine.read_counters()
        return counters.running + counters.waiting == 1500

    with started(*words, "--out", "run", preexec_fn=open_files(1000, 2000)) as client:
        wait_for(holds_them_all)
        client.terminate()
        client.communicate(timeout=60)
    assert column(requests(llmload.load("run")), "outcome") == ["cancelled"] * 1500
