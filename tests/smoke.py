"""Tries an installed llmload as a user with no Rust would, on any platform.

Usage: smoke.py COMMAND...   such as: smoke.py uvx --from /path/to/the.whl llmload
"""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT_S = 600
SWEEP = ["--contexts", "1k", "--concurrency", "2", "--duration", "0.3"]
LOAD = ["--prompt-tokens", "64", "--max-tokens", "8"]
SEARCH = ["--slo", "ttft.p99<5s", "--max", "2", "--requests", "8", "--duration", "0.3"]


def path_without_rust():
    folders = os.environ["PATH"].split(os.pathsep)
    return os.pathsep.join(
        folder
        for folder in folders
        if not any(shutil.which(program, path=folder) for program in ("cargo", "rustc"))
    )


def try_commands(command, url, folder):
    def llmload(*words):
        done = subprocess.run(
            [*command, *words], cwd=folder, capture_output=True, encoding="utf-8", timeout=TIMEOUT_S
        )
        if done.returncode:
            sys.exit(f"llmload {' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
        print("works: llmload", *words, flush=True)
        return done.stdout

    llmload("sweep", url, *SWEEP, "--out", "sweep")
    llmload("run", url, *LOAD, "--requests", "4", "--out", "run")
    llmload("search", url, *LOAD, *SEARCH, "--out", "search")
    llmload("sweep", "--demo", *SWEEP, "--out", "demo")
    llmload("compare", "sweep", "demo")
    llmload("report", "sweep", "--out", "card.png")
    prefill, decode = csv.DictReader(llmload("report", "sweep", "--format", "csv").splitlines())
    # A busy machine may make a cell suspect, but it is measured all the same.
    assert {prefill["status"], decode["status"]} <= {"valid", "suspect"}, (prefill, decode)
    assert "<svg" in Path(folder, "sweep", "report.html").read_text(encoding="utf-8")


def main(program, *arguments):
    command = [Path(shutil.which(program)).absolute(), *arguments]
    os.environ["PATH"] = path_without_rust()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*command, "sim", "--port", "0", "--until-stdin-closes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server,
    ):
        greeting = server.stdout.readline() or sys.exit("The simulator did not start.")
        try_commands(command, greeting.split()[-1], folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
