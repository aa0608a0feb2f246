"""The live view: how soon it appears, how long it stands still, and what it costs."""

import fcntl
import json
import os
import pty
import select
import socket
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import llmload
from llmload.experiments.simulator import DEMO_FLAGS

from benches.harness import CLIENT_CORE, LLMLOAD, pinned, scratch, server, words
from benches.options import Options
from benches.output import result, result_of_rounds

_LINES, _COLUMNS = 30, 100
_LOOK_EVERY_S = 0.05
_LOAD = {"concurrency": 64, "prompt_tokens": 128, "max_tokens": 64, "duration": 6}
#: Its CPU is read this long after its imports, and again this much later.
_STEADY_FROM_S, _STEADY_FOR_S = 2.0, 4.0
#: The default grid, whose picture is the costliest.
_SWEEP = {"duration": 0.2}
_SWEEP_FOR_S = 10.0
#: The simulator's default, with which the longest cells are skipped.
_USUAL_KV_TOKENS = 1_676_832
_LONG_PREFILL_S = 8


class _Output(NamedTuple):
    #: Both are since the process was started.
    changes_s: list[float]
    ended_s: float


def _watch(*command: object, is_pipe: bool = False, until_first: bool = False) -> _Output:
    """Of stderr, which is a terminal unless it is a pipe."""
    ours, theirs = os.pipe() if is_pipe else pty.openpty()
    if not is_pipe:
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", _LINES, _COLUMNS, 0, 0))
    changes_s: list[float] = []
    last = b""
    with scratch() as folder:
        with pinned(CLIENT_CORE):
            began = time.monotonic()
            process = subprocess.Popen(
                words(*command),
                stdout=subprocess.DEVNULL,
                stderr=theirs,
                cwd=folder,
                env=os.environ | {"TERM": "xterm-256color"},
            )
        while process.poll() is None:
            if select.select([ours], [], [], _LOOK_EVERY_S)[0]:
                before, last = last, os.read(ours, 1 << 16)
                if last != before:
                    changes_s.append(time.monotonic() - began)
                if until_first:
                    process.terminate()
    os.close(ours)
    os.close(theirs)
    if process.returncode and not (until_first and changes_s):
        sys.exit(f"{command} failed: {last.decode(errors='replace')}")
    return _Output(changes_s, time.monotonic() - began)


def _first_output() -> None:
    # It takes connections, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as hung:
        url = f"127.0.0.1:{hung.getsockname()[1]}"
        commands = [
            ["sweep", url],
            ["run", url],
            ["search", url, "--slo", "ttft.p99<2s"],
            ["tune", "--serve", f"{LLMLOAD} sim --port {{port}}", "--", "run"],
            ["selftest"],
        ]
        for where, is_pipe in (("a terminal", False), ("a pipe", True)):
            outputs = [_watch(LLMLOAD, *one, is_pipe=is_pipe, until_first=True) for one in commands]
            slowest_s = max(output.changes_s[0] for output in outputs)
            result(f"first output in {where}, slowest of 5 commands", slowest_s, "s", at_most=1)


def _stillness() -> None:
    speed = ("--prefill-tok-s", 65_536 / _LONG_PREFILL_S, "--prefill-halves-at", 0)
    grid = ("--contexts", "64k", "--prefill-contexts", "64k", "--concurrency", 1, "--duration", 2)
    with server(*speed) as url:
        output = _watch(LLMLOAD, "sweep", url, *grid)
    moments_s = [0, *output.changes_s, output.ended_s]
    still_s = max(later - earlier for earlier, later in pairwise(moments_s))
    result(f"longest still time, with prefills of {_LONG_PREFILL_S} s", still_s, "s", at_most=2)


class _Shares(NamedTuple):
    """Of a core, in percent."""

    process: float
    view: float


def _from_python(command: str, url: str, out: Path, for_s: float, **settings: object) -> _Shares:
    """Only Python can turn the view off. The run is in `out`."""
    told = out.with_suffix(".json")
    arguments = json.dumps({"url": url, "out": str(out), **settings})
    script = Path(__file__).with_name("live_client.py")
    _watch(sys.executable, script, command, arguments, _STEADY_FROM_S, for_s, told)
    with suppress(FileNotFoundError):
        return _Shares(*json.loads(told.read_text()))
    sys.exit(f"The {command} ended before its CPU was read.")


class _Turn(NamedTuple):
    shares: _Shares
    tok_s: float
    ttft_ms: float


def _turn(*, progress: bool) -> _Turn:
    with server() as url, scratch() as folder:
        out = folder / "run"
        shares = _from_python("run", url, out, _STEADY_FOR_S, progress=progress, **_LOAD)
        (cell,) = llmload.load(out).cells.to_pylist()
    return _Turn(shares, cell["total_tok_s"], cell["ttft_ms"])


def _cost(rounds: int) -> None:
    with server(*DEMO_FLAGS, "--kv-tokens", _USUAL_KV_TOKENS) as url, scratch() as folder:
        of_sweep = _from_python("sweep", url, folder / "run", _SWEEP_FOR_S, **_SWEEP)
    result("the view's thread, drawing the default matrix", of_sweep.view, "% CPU", at_most=2)

    pairs = []
    for number in range(rounds):
        # So that a drift of the machine's speed favours neither.
        order = (True, False) if number % 2 else (False, True)
        turns = {progress: _turn(progress=progress) for progress in order}
        pairs.append((turns[True], turns[False]))
    of_thread = [on.shares.view for on, _ in pairs]
    result_of_rounds("the view's thread, in a load of 64", of_thread, "% CPU", at_most=2)
    added = [on.shares.process - off.shares.process for on, off in pairs]
    result_of_rounds("the process, with the view less without", added, "% CPU", at_most=2)
    for name, figure, unit in (("tok/s", "tok_s", "tok/s"), ("TTFT", "ttft_ms", "ms")):
        values = [(getattr(on, figure), getattr(off, figure)) for on, off in pairs]
        result(f"{name} without the view", median(off for _, off in values), unit)
        changes = [100 * (on / off - 1) for on, off in values]
        result_of_rounds(f"{name}, change with the view", changes, "%")


def view(options: Options) -> None:
    """The live view in a pseudo-terminal: how soon, how still, and at what cost."""
    _first_output()
    _stillness()
    _cost(options.rounds)
