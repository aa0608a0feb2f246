"""A server that answers from a table of routes."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from llmload.model.settings.common import CommonSettings
from llmload.observe.server import discover


def reply(*texts, **usage):
    """A whole event stream."""
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    last = {
        "choices": [{"delta": {}, "finish_reason": "length"}],
        "usage": {"completion_tokens": len(texts)} | usage,
    }
    return (
        "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in [*chunks, last]) + "data: [DONE]\n\n"
    )


CHAT = "/v1/chat/completions"
MODELS = {"data": [{"id": "m"}]}
PLAIN_ROUTES = {"/v1/models": MODELS, CHAT: reply("a", "b"), "/v1/completions": reply("a", "b")}


def discovered(url, **settings):
    """What llmload learns of a server before it sends any load."""
    return discover(CommonSettings(url, **settings))


class FakeServer(ThreadingHTTPServer):
    """An answer is JSON, text, a file, (status, one of those, headers...), or a function of the
    request's body that gives any of them.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, routes, host="127.0.0.1", keeps_alive=False):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _KeepAliveHandler if keeps_alive else _Handler)
        self.routes = routes
        #: The path, headers and body of each request.
        self.seen = []
        #: The body of each request whose answer has been written.
        self.answered = []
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

    def answer(self, path, body):
        without_query = self.routes.get(path.partition("?")[0], (404, ""))
        answer = self.routes.get(path, without_query)
        if callable(answer):
            answer = answer(body)
        return answer if isinstance(answer, tuple) else (200, answer)


def _as_text(content):
    if isinstance(content, Path):
        return content.read_text()
    return content if isinstance(content, str) else json.dumps(content)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        length = int(self.headers.get("content-length", 0))
        body = json.loads(self.rfile.read(length) or "null")
        self.server.seen.append((self.path, self.headers, body))
        status, content, *headers = self.server.answer(self.path, body)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        payload = _as_text(content).encode()
        if not self.close_connection:
            self.send_header("Content-Length", len(payload))
        self.end_headers()
        self.wfile.write(payload)
        self.server.answered.append(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class _KeepAliveHandler(_Handler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
