"""The commands of docs/guides, and a reader who types them, with the simulator for a server."""

import os
import re
import shlex
import subprocess
import textwrap
from contextlib import ExitStack
from pathlib import Path

from llmload.experiments.simulator import simulator

from support.commands import COMMAND
from support.machine import TESTS

GUIDES = TESTS.parent / "docs" / "guides"
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SERVER = re.compile(r"localhost:\d+")
_SENDS_LOAD = re.compile(r"llmload (sweep|run|search)\b")


def blocks(guide, language):
    text = (GUIDES / guide).read_text()
    return [body for marked, body in _BLOCK.findall(text) if marked == language]


def languages(guide):
    return {marked for marked, _ in _BLOCK.findall((GUIDES / guide).read_text())}


def prose(guide):
    return _BLOCK.sub("", (GUIDES / guide).read_text())


def _on_one_line(script):
    return re.sub(r" \\\n\s*", " ", script)


def commands_of(guide):
    return [line for block in blocks(guide, "sh") for line in _on_one_line(block).splitlines()]


def steps_of(workflow):
    """Each step's keys, with their values as text."""
    steps = []
    for text in re.split(r"^      - ", workflow, flags=re.MULTILINE)[1:]:
        keys = re.findall(r"^ {8}(\w+):(?: \|)?(.*\n(?: {10}.*\n)*)", " " * 8 + text, re.MULTILINE)
        steps.append({key: _on_one_line(textwrap.dedent(value)).strip() for key, value in keys})
    return steps


def install(program, script):
    program = Path(program)
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/usr/bin/env bash\nset -eu\n{script}\n")
    program.chmod(0o755)


class Reader(ExitStack):
    """Types each command into bash, after the given changes to its text and with a server's URL."""

    def __init__(self, changes):
        super().__init__()
        self._changes = changes
        self._url = None
        self.programs = Path("programs").absolute()
        install(self.programs / "llmload", f'exec {shlex.join(COMMAND)} "$@"')

    def serve(self, flags):
        """In place of any earlier server, on a free port."""
        self.close()
        self._url = self.enter_context(simulator(*shlex.split(flags), "--port", 0)).url

    def type(self, command, **variables):
        for written, typed in self._changes.items():
            command = command.replace(written, typed)
        if command.startswith("llmload sim"):
            return self.serve(command.removeprefix("llmload sim"))
        if _SENDS_LOAD.search(command):
            command, servers = _SERVER.subn(self._url, command)
            assert servers == 1, "it would send its load to a server that is not the test's"
        path = f"{self.programs}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-e", "-c", command],
            capture_output=True,
            text=True,
            env=os.environ | variables | {"PATH": path},
        )
        print("$", command, done.stderr, done.stdout, sep="\n")
        assert "Traceback" not in done.stderr
        return done
