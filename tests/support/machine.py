"""This machine's files, ports, tools and time."""

import json
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
_SHARED = TESTS.parent.parent / "shared"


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
        give_up = pytest.fail if os.environ.get("LLMLOAD_REQUIRE_TOOLS") else pytest.skip
        give_up(f"{name} is not installed")
    return found


def shared(name):
    if not (_SHARED / name).exists():
        pytest.skip(f"the public sample {name} is not here")
    return _SHARED / name


def jsonl(*rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name
