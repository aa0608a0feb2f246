import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import llmload
import pyarrow as pa
import pytest
from llmload.model.records import Records
from llmload.store import schema

TESTS = Path(__file__).parent
SHARED = TESTS.parent.parent / "shared"
COMMAND = [sys.executable, "-m", "llmload"]
MS = 1_000_000
EPOCH = 1_800_000_000 * 10**9
# A busy machine can earn any live run these, truthfully.
BUSY_MACHINE = {"client_lag", "unsteady", "stalled"}


def cli(*words, env=None, **more):
    done = subprocess.run(
        [*COMMAND, *map(str, words)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=600, **more
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def refusal(*words, code, **more):
    """The one line with which a command refuses."""
    done = cli(*words, **more)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1), done.stderr
    return done.stderr


def sweep(url, **settings):
    return llmload.sweep(url, **{"contexts": 512, "concurrency": 2, "duration": 0.6, "progress": False} | settings)


def run(url, **settings):
    sized = {} if {"dataset", "trace"} & settings.keys() else {"prompt_tokens": 100, "max_tokens": 10}
    return llmload.run(url, **{"progress": False} | sized | settings)


def cells(result, phase=None):
    return [cell for cell in result.cells.to_pylist() if phase in (None, cell["phase"])]


def only(result, phase=None):
    (cell,) = cells(result, phase)
    return cell


def requests(result):
    return sorted(result.requests.to_pylist(), key=lambda request: request["request_id"])


def codes(cell):
    return {finding["code"] for finding in cell["findings"]}


def faults_in(cell):
    return codes(cell) - BUSY_MACHINE


def message(cell, code):
    return next(finding["message"] for finding in cell["findings"] if finding["code"] == code)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def tool(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("LLMLOAD_REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed")
    return found


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public sample {name} is not here")
    return SHARED / name


def record(stream, times_ms, *, tokens=1, sent_ms=0, end_ms=None, outcome="cancelled", **more):
    """A request's record, with times in milliseconds."""
    times = [EPOCH + round(ms * MS) for ms in times_ms]
    sent = EPOCH + round(sent_ms * MS)
    counts = [tokens] * len(times) if isinstance(tokens, int) else tokens
    return {
        "stream": stream,
        "conversation": stream,
        "turn": 1,
        "due_ns": sent,
        "start_ns": sent,
        "sent_ns": sent,
        "first_token_ns": times[0] if times else None,
        "end_ns": times[-1] if end_ms is None else EPOCH + round(end_ms * MS),
        "chunk_ns": times,
        "chunk_tokens": counts,
        "output_tokens": sum(counts),
        "outcome": outcome,
        "counted_by": "running",
        "prompt_tokens": 1000,
    } | more


def records(rows, batch_rows=7):
    return Records(lambda: pa.Table.from_pylist(rows, schema.REQUESTS).to_batches(batch_rows))


def sample(ms, width_ms=1, **counters):
    return {
        "sent_ns": EPOCH + round(ms * MS),
        "received_ns": EPOCH + round((ms + width_ms) * MS),
        "epoch": 0,
    } | counters


def reply(*texts, **usage):
    """A whole event stream."""
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    chunks += [
        {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"completion_tokens": len(texts)} | usage}
    ]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


MODELS = {"data": [{"id": "m"}]}
PLAIN_ROUTES = {"/v1/models": MODELS, "/v1/chat/completions": reply("a", "b"), "/v1/completions": reply("a", "b")}


class FakeServer(ThreadingHTTPServer):
    """A route's answer is JSON, text, a file, (status, one of those, headers...), or a function of the body."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, routes, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _Handler)
        self.routes, self.seen = routes, []
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # The client closes connections when it likes.

    @property
    def bodies(self):
        return [body for path, _, body in self.seen if "completions" in path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.seen.append((self.path, self.headers, body))
        answer = self.server.routes.get(self.path, self.server.routes.get(self.path.partition("?")[0], (404, "")))
        answer = answer(body) if callable(answer) else answer
        status, content, *headers = answer if isinstance(answer, tuple) else (200, answer)
        content = content.read_text() if isinstance(content, Path) else content
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
