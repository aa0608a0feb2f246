"""Faults of a server's, and of our own, that once passed for something else."""

import hashlib
import json
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import llmload
import pytest
from llmload import _core
from llmload.measure import drive
from support import MODELS, PLAIN_ROUTES, codes, only, reply, requests, run, stored_bytes, sweep

PRIVATE = "Patient Zoë Quaife of 14 Larkspur Row was told the result on Tuesday."


@pytest.mark.parametrize(
    "echo",
    [
        lambda body: (400, {"error": {"message": f"bad field in {body['messages']!r}"}}),
        lambda body: (422, {"detail": [{"msg": "bad field", "input": body}]}),
        lambda body: (500, f"bad field: {json.dumps(json.dumps(body))}"),
        lambda body: (500, f"bad field near {body['messages'][0]['content'][:40]}..."),
        lambda body: (400, f"bad field: {body['messages'][0]['content'].upper()}"),
        lambda body: f"data: {json.dumps({'error': f'bad field {body}'})}\n\n",
    ],
    ids=["repr", "whole body", "escaped twice", "cut", "other case", "in the stream"],
)
def test_a_prompt_that_an_error_echoes_is_not_stored(fake, echo):
    def answer(body):
        return echo(body) if "Quaife" in str(body) else reply("a")

    server = fake(PLAIN_ROUTES | {"/v1/chat/completions": answer})
    Path("rows.jsonl").write_text(json.dumps({"prompt": PRIVATE}))
    (request,) = requests(run(server.url, dataset="rows.jsonl", out="run"))
    assert "bad field" in request["error"]
    assert "<prompt>" in request["error"]
    for word in (b"quaife", b"larkspur", b"told the result"):
        assert word not in stored_bytes("run").lower()


@pytest.fixture
def endless_server():
    """Answers the probe, and then never ends a reply."""
    token = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'

    def answer(connection):
        with suppress(OSError), connection:
            request = connection.recv(65536)
            if request.startswith(b"GET /v1/models"):
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(MODELS).encode())
            elif not request.startswith(b"POST /v1/chat"):
                connection.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")
            else:
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
                while True:
                    connection.sendall(token * 10)
                    time.sleep(0.001)

    def accept(listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_reply_that_never_ends_fails_at_a_stated_bound(endless_server):
    result = run(endless_server, requests=1, max_tokens=100)
    (request,) = requests(result)
    assert request["error_kind"] == "limit"
    assert "1312 tokens" in request["error"]
    assert only(result)["status"] == "failed"


@pytest.fixture
def core_fails_in(monkeypatch):
    """One of the core's calls raises, as after a panic, once that cell has had a token."""

    def arrange(cell_id, failing_call):
        class Driver:
            def __init__(self, client, load):
                self._real = _core.Driver(client, load)
                self._is_doomed = json.loads(load)["cell_id"] == cell_id

            def __getattr__(self, name):
                if name == failing_call and self._is_doomed and self._real.meter()["tokens"]:
                    self._is_doomed = False
                    raise _core.CoreError("llmload's core panicked: index out of bounds")
                return getattr(self._real, name)

        monkeypatch.setattr(drive, "Driver", Driver)

    return arrange


@pytest.mark.parametrize(
    ("command", "cell_id", "failing_call"),
    [
        (run, "load-2", "wait"),
        (run, "load-2", "take"),
        (sweep, "decode-512-2", "wait"),
        (sweep, "prefill-512", "take"),
    ],
)
def test_a_panic_in_the_core_is_an_error_and_fails_its_cell(
    sim, core_fails_in, command, cell_id, failing_call
):
    core_fails_in(cell_id, failing_call)
    with pytest.raises(llmload.LlmloadError, match="index out of bounds"):
        command(sim(), concurrency=2, duration=60, out="run")
    stored = llmload.load("run")
    cell = stored.cells.to_pylist()[-1]
    assert cell["cell_id"] == cell_id
    assert cell["status"] == "failed"
    assert "client_fault" in codes(cell)
    assert stored.info["state"] == "failed"
    assert llmload.analyse("run").cells.equals(stored.cells)


def test_the_cpu_of_a_program_that_calls_us_is_not_the_client_s(sim):
    url = sim(pace=50)
    stop = threading.Event()
    host_cpu_s = []

    def keep_busy():
        while not stop.is_set():
            hashlib.sha256(bytes(1 << 20))
        host_cpu_s.append(time.thread_time())

    def listen(event):
        if event.kind == "tick" and event.tokens and not host.ident:
            host.start()

    host = threading.Thread(target=keep_busy)
    try:
        result = run(url, requests=1, max_tokens=40, progress=listen, out="run")
    finally:
        stop.set()
        host.join()
    meter = json.loads(Path("run/observations/load-1.json").read_text())["course"]["meter"]
    client_cpu_s = (meter["last"]["cpu_ns"] - meter["first"]["cpu_ns"]) / 1e9
    assert 0 < client_cpu_s < host_cpu_s[0] / 2
    assert only(result)["client_workers"] == 1
