"""The view through a real terminal, and through a pipe."""

import os
import re
import shutil
import socket
import subprocess
import sys
import termios
from pathlib import Path

import llmload
import pytest
from support import COMMAND, cli, only, run, started, wait_for
from support.terminal import in_terminal

SMALL = ["--prompt-tokens", 64, "--max-tokens", 8]
STYLE = re.compile(rb"\x1b\[[\d;]*m")


@pytest.fixture
def hung():
    """The URL of a server that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield f"127.0.0.1:{listening.getsockname()[1]}"


def test_a_load_is_shown_and_resized_and_ctrl_c_leaves_only_the_warning_and_the_report(sim):
    words = ["run", sim(), "--rate", "1,500", "--duration", 170, "--max-tokens", 400]
    with in_terminal(*COMMAND, *words, lines=100) as terminal:
        terminal.wait_for("simulated-model", "▸ 1 req/s", " tok/s ", "decoding", "queue", "left")
        assert STYLE.search(terminal.output)
        terminal.resize(100, 100)
        terminal.wait_for(" " * 60 + "simulated")
        terminal.type("\x03")
        assert terminal.wait() == 130
    assert terminal.text.startswith("Warning: --rate 1,500")
    assert "Interrupted." in terminal.text
    assert not re.search("llmload run  |▸|decoding", terminal.text)
    assert not terminal.screen.cursor.hidden


def test_a_hung_server_is_shown_without_colour_or_unicode_and_sigterm_clears_it(hung):
    plain = {"NO_COLOR": "1", "FORCE_COLOR": "1", "LANG": "C", "COLUMNS": "30"}
    with in_terminal(*COMMAND, "run", hung, env=plain) as terminal:
        shown = terminal.wait_for("finding the server", "elapsed")
        terminal.process.terminate()
        assert terminal.wait() == 130
    assert max(map(len, shown.splitlines())) <= 30
    assert terminal.output.isascii()
    assert not STYLE.search(terminal.output)
    assert terminal.text == "Interrupted."


def test_a_dumb_terminal_gets_plain_lines(hung):
    with in_terminal(*COMMAND, "run", hung, env={"TERM": "dumb"}) as terminal:
        terminal.wait_for("llmload run: ")
    assert b"\x1b" not in terminal.output


def from_python(url):
    script = f"import llmload; llmload.run({url!r}, duration=1, max_tokens=8, out='run')"
    return [sys.executable, "-c", script]


def test_a_blocked_terminal_holds_up_neither_the_run_nor_its_caller(sim):
    with in_terminal(*from_python(sim())) as terminal:
        terminal.wait_for("llmload run")
        termios.tcflow(terminal.theirs, termios.TCOOFF)
        assert terminal.wait() == 0
    assert llmload.load("run").info["state"] == "complete"


def test_a_closed_terminal_does_not_end_the_run(sim):
    # As under nohup, which would itself take stderr away from the terminal.
    with in_terminal(
        "/bin/sh", "-c", 'trap "" HUP; exec "$@"', "sh", *from_python(sim())
    ) as terminal:
        terminal.wait_for("llmload run")
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), terminal.ours)
        assert terminal.process.wait() == 0
    assert only(llmload.load("run"))["completed_requests"]


def test_ctrl_z_clears_the_view_and_in_the_background_it_is_lines_even_under_tostop(sim):
    script = (
        'stty tostop; set -m; "$@" >report; echo suspended; read go; bg >&- ; '
        "read go; kill %1; wait"
    )
    words = ["run", sim(), "--duration", 170, "--out", "run", *SMALL]
    with in_terminal(shutil.which("bash"), "-c", script, "sh", *COMMAND, *words) as terminal:
        terminal.wait_for("llmload run")
        terminal.type("\x1a")
        assert "llmload run\n" not in terminal.wait_for("suspended")
        terminal.output = b""
        terminal.type("\n")
        terminal.wait_for("1 at once: ")
        terminal.type("\n")
        wait_for(lambda: llmload.load("run").info["state"] == "interrupted")
    assert b"\x1b" not in terminal.output


def test_a_pipe_hears_of_a_hung_server(hung):
    with started("run", hung) as process:
        assert process.stderr.readline().startswith("llmload run: ")


def test_a_pipe_gets_plain_ascii_lines_within_columns_whatever_is_forced(sim):
    env = {"FORCE_COLOR": "1", "COLUMNS": "40", "PYTHONIOENCODING": "ascii", "TERM": "xterm"}
    words = ["sweep", sim(), "--contexts", 512, "--concurrency", 2, "--duration", 0.3]
    command = [*COMMAND, *map(str, words)]
    said = subprocess.run(command, capture_output=True, env=os.environ | env, check=True).stderr
    lines = said.decode("ascii").split("\n")
    *progress, saved, _ = lines
    assert saved.startswith("Saved in ")
    assert all(line.isprintable() and len(line) <= 40 for line in progress)
    assert any(line.startswith("decode 512 x 2: ") for line in lines)


def test_an_error_stays_on_one_line_within_any_columns():
    said = cli("report", "no such folder", env={"COLUMNS": "20"}).stderr
    assert len(said) > 20
    assert said.count("\n") == 1


@pytest.mark.parametrize(("lines", "answers"), [(24, 2), (200, 1)])
def test_the_answer_is_repeated_only_if_it_has_scrolled_away(sim, lines, answers):
    words = ["sweep", sim(), "--contexts", 512, "--concurrency", 2, "--duration", 0.3]
    with in_terminal(*COMMAND, *words, lines=lines) as terminal:
        assert terminal.wait() == 0
    assert "Saved in" in terminal.text
    assert "2 streams" in " ".join(terminal.text.split())
    assert terminal.output.count(b"In short") == answers - 1


def test_a_notebook_gets_plain_lines(sim, capsys):
    run(sim(), requests=2, progress=True)
    said = capsys.readouterr().err
    assert "\n1 at once: " in said
    assert "\x1b" not in said


def test_a_callers_function_gets_only_the_documented_kinds_and_ticks_have_the_gauges(sim):
    kinds = set()

    def until_a_sample(event):
        kinds.add(event.kind)
        if event.kind == "tick" and event.gauges.kv_usage and event.requests_decoding:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(sim(), concurrency=2, max_tokens=1000, duration=170, progress=until_a_sample)
    assert {"began", "tick"} <= kinds <= {"began", "remark", "note", "tick", "cell"}
