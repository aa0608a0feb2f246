"""Runs one draw: the real llmload against a real simulator, on loopback."""

import json
import signal
import traceback
from pathlib import Path
from typing import Any

import llmload
import msgspec
from llmload.experiments.simulator import Simulator, simulator
from msgspec import Struct

from trial.draw import EACH_REPLICA, TOKENIZER, Draw

CASE_FILE = "case.json"
TRUTH_FILE = "truth.jsonl"
RUN_FOLDER = "run"
#: Several times what the longest draw needs.
_LONGEST_S = 120

#: Counts as the simulator does: up to 12 letters with the space before them, or one character.
_SIMULATORS_TOKENIZER = {
    "version": "1.0",
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    "pre_tokenizer": {
        "type": "Split",
        "pattern": {"Regex": r" ?[A-Za-z]{1,12}|[\s\S]"},
        "behavior": "Isolated",
        "invert": False,
    },
}


class Case(Struct):
    """What a draw's folder holds beside its run directory and its truth log."""

    draw: Draw
    #: The error with which llmload stopped. A faulty server may cause one.
    stopped: str | None = None
    #: A traceback or a hang, which no server may cause.
    crashed: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Case":
        return msgspec.json.decode((folder / CASE_FILE).read_bytes(), type=cls)


class _Overdue(KeyboardInterrupt):
    """llmload ends a run tidily on Ctrl-C."""


def _raise_overdue(*_: object) -> None:
    raise _Overdue


def _arguments(draw: Draw, server: Simulator, folder: Path) -> dict[str, Any]:
    arguments = draw.settings | {"out": folder / RUN_FOLDER, "progress": False}
    arguments["seed"] = draw.flags["seed"]
    if arguments.get("tokenizer") == TOKENIZER:
        path = arguments["tokenizer"] = folder / "tokenizer.json"
        path.write_text(json.dumps(_SIMULATORS_TOKENIZER))
    if arguments.get("metrics") == EACH_REPLICA:
        arguments["metrics"] = [f"{url}/metrics" for url in server.replicas]
    return arguments


def run_draw(draw: Draw, folder: Path) -> None:
    """It uses SIGALRM, so call it on a process's main thread."""
    folder.mkdir(parents=True)
    case = Case(draw)
    with simulator(*draw.simulator_words(), "--truth-log", folder / TRUTH_FILE) as server:
        earlier_handler = signal.signal(signal.SIGALRM, _raise_overdue)
        signal.alarm(_LONGEST_S)
        try:
            getattr(llmload, draw.function)(server.url, **_arguments(draw, server, folder))
        except llmload.LlmloadError as error:
            case.stopped = str(error)
        except _Overdue:
            case.crashed = f"It had not ended after {_LONGEST_S} s."
        except Exception:
            case.crashed = traceback.format_exc()
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, earlier_handler)
    (folder / CASE_FILE).write_bytes(msgspec.json.encode(case))
