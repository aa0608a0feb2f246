import os
from contextlib import ExitStack

import pytest
from llmload.experiments.simulator import simulator
from support import FakeServer


@pytest.fixture(autouse=True)
def own_folder_and_no_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name in ("LLMLOAD_API_KEY", "OPENAI_API_KEY", "COLUMNS") or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def sim():
    """Starts simulators, by default with a token every 5 ms, and returns each one's URL."""
    with ExitStack() as stack:

        def start(*flags, faults=(), pace=5):
            paced = () if pace is None else ("--pace", pace)
            switches = [word for fault in faults for word in ("--fault", fault)]
            return stack.enter_context(simulator(*paced, *flags, *switches)).url

        yield start


@pytest.fixture
def fake():
    """Starts servers that answer from a table of routes."""
    with ExitStack() as stack:
        yield lambda routes, **more: stack.enter_context(FakeServer(routes, **more))
