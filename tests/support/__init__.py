"""What tests share. Fixed records are in `support.observations`."""

from support.commands import COMMAND, cli, refusal, run, search, started, sweep
from support.machine import TESTS, accepts, free_port, jsonl, shared, tool, wait_for
from support.results import MEASURED, cells, codes, column, message, only, requests, stored_bytes
from support.servers import CHAT, MODELS, PLAIN_ROUTES, FakeServer, discovered, reply

__all__ = [
    "CHAT",
    "COMMAND",
    "MEASURED",
    "MODELS",
    "PLAIN_ROUTES",
    "TESTS",
    "FakeServer",
    "accepts",
    "cells",
    "cli",
    "codes",
    "column",
    "discovered",
    "free_port",
    "jsonl",
    "message",
    "only",
    "refusal",
    "reply",
    "requests",
    "run",
    "search",
    "shared",
    "started",
    "stored_bytes",
    "sweep",
    "tool",
    "wait_for",
]
