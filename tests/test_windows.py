"""The commands, without what Windows lacks. mypy holds the paths that these do not take."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from llmload.base.errors import WriteError
from llmload.experiments.simulator import simulator
from llmload.store import files, lock
from support import as_on_windows

WINDOWS = SimpleNamespace(platform="win32")
FORBIDDEN_IN_A_NAME = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$')
MODEL = "组织/模型:8b"


def on_windows(*words, cwd, code=0):
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", as_on_windows.__file__, *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=cwd,
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "TMPDIR": str(cwd)},
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_sweep_is_measured_reported_and_compared(tmp_path):
    small = ["--contexts", "1k", "--concurrency", 2, "--duration", 0.3]
    on_windows("sweep", "--demo", *small, cwd=tmp_path)
    [run] = (tmp_path / "llmload-runs").iterdir()
    assert (run / "report.html").exists()
    assert not [path for path in tmp_path.rglob("*") if FORBIDDEN_IN_A_NAME.search(path.name)]
    on_windows("compare", run, run, cwd=tmp_path)


def test_a_name_outside_the_code_page_survives_a_pipe(tmp_path):
    small = ["--requests", 4, "--prompt-tokens", 64, "--max-tokens", 8]
    with simulator("--model", MODEL, "--pace", 1) as server:
        on_windows("run", server.url, *small, "--out", "run", cwd=tmp_path)
    assert MODEL in on_windows("report", "run", "--format", "md", cwd=tmp_path).stdout


def test_tune_refuses_and_names_the_way_out(tmp_path):
    words = ["tune", "--serve", "server --port {port}", "--", "run"]
    assert "Use WSL" in on_windows(*words, cwd=tmp_path, code=2).stderr


def test_a_run_is_locked_though_its_folder_cannot_be(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "sys", WINDOWS)
    monkeypatch.setattr(lock, "os", as_on_windows.WindowsModule(os))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = tmp_path / "run"
    run.mkdir()
    with ExitStack() as held:
        assert lock.try_lock(run, held)
        assert lock.is_being_written(run / ".." / "run")
        assert not lock.is_being_written(tmp_path)
    assert not lock.is_being_written(run)
    assert not list(run.iterdir())


def test_a_file_that_a_reader_holds_is_replaced_when_it_lets_go(tmp_path, monkeypatch):
    refusals = [PermissionError(13, "Access is denied")] * 3

    def replace(old, new):
        if refusals:
            raise refusals.pop()
        old.rename(new)

    monkeypatch.setattr(files, "sys", WINDOWS)
    monkeypatch.setattr(Path, "replace", replace)
    files.write_bytes(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"

    monkeypatch.setattr(files, "_READERS_PATIENCE_S", 0.05)
    refusals += [PermissionError(13, "Access is denied")] * 1000
    with pytest.raises(WriteError, match="Close any program that has it open"):
        files.write_bytes(tmp_path / "file", b"newer")
