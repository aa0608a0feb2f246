"""Running llmload, as a command and from Python."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import click
import llmload
from llmload.cli import commands

COMMAND = [sys.executable, "-m", "llmload"]
#: The line of progress that comes first if a start is slow, as on a busy machine.
_OPENING = re.compile(r"\Allmload \w+: .*\n")


def cli(*words, env=None, **more):
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=600,
        **more,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def refusal(*words, code, **more):
    """The one line with which a command refuses."""
    done = cli(*words, **more)
    assert done.returncode == code, done.stderr
    assert done.stdout == ""
    said = _OPENING.sub("", done.stderr)
    assert said.count("\n") == 1, done.stderr
    return said


@contextmanager
def started(*words, **more):
    """A command that runs beside the test, and never outlives it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *map(str, words)], text=True, **pipes, **more) as process:
        try:
            yield process
        finally:
            process.kill()


def sweep(url, **settings):
    small = {"contexts": 512, "concurrency": 2, "duration": 0.6, "progress": False}
    return llmload.sweep(url, **small | settings)


def run(url, **settings):
    has_file = "dataset" in settings or "trace" in settings
    sizes = {} if has_file else {"prompt_tokens": 100, "max_tokens": 10}
    return llmload.run(url, **{"progress": False} | sizes | settings)


def search(url, **settings):
    small = {"prompt_tokens": 64, "max_tokens": 16, "duration": 0.2, "progress": False}
    return llmload.search(url, **small | settings)


def parameters_of(name):
    """A command's arguments and flags, but for --help."""
    command = commands.commands[name]
    return [one for one in command.get_params(click.Context(command)) if "--help" not in one.opts]
