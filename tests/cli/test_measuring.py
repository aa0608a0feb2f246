"""The commands that measure: what they print, and their exit statuses."""

import re
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, cli, free_port, jsonl, refusal
from support.terminal import in_terminal


@pytest.mark.parametrize("heavy", ["numpy", "pyarrow", "llmload._core"])
def test_help_imports_nothing_heavy(heavy):
    imports = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imports
    assert heavy not in imports


def test_run_imports_neither_numpy_nor_pyarrow_before_its_first_probe():
    unreachable = f"http://127.0.0.1:{free_port()}"
    imports = cli("run", unreachable, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "llmload.measure.probe" in imports
    assert "numpy" not in imports
    assert "pyarrow" not in imports


@pytest.mark.timeout(600)
def test_selftest_reports_on_this_machine():
    done = cli("selftest")
    assert done.returncode == 0
    for heading in ("Streams carried", "Tokens a second", "Kernel stamps", "Open-file limit"):
        assert heading in done.stdout
    assert re.search(r"Requests a second\W+[1-9][\d,]* or more", done.stdout)
    assert "lost" not in done.stdout


def test_strict_fails_on_a_suspect_cell_which_the_matrix_marks(sim):
    words = [
        "sweep",
        sim(faults=["no-usage", "metrics-status"]),
        "--contexts",
        512,
        "--concurrency",
        1,
        "--duration",
        0.6,
    ]
    assert cli(*words).returncode == 0
    done = cli(*words, "--strict")
    assert done.returncode == 1
    matrix = done.stdout.partition("Sustained decode")[2]
    row = next(line for line in matrix.splitlines() if line.lstrip().startswith("512"))
    assert "!" in row


def test_a_dry_run_shows_the_arithmetic_and_sends_nothing(sim):
    done = cli("sweep", sim("--send-log", "sent"), "--dry-run")
    assert "128 × (16,384 + 4,096) = 2,621,440 > 1,676,832" in done.stdout
    assert "Skipped: 15 cells" in done.stdout
    assert "Estimated time" in done.stdout
    assert list(Path().iterdir()) == [Path("sent")]
    assert Path("sent").read_text() == ""


def test_the_demo_says_that_it_is_simulated_and_fills_in_a_matrix_on_a_terminal():
    words = ["sweep", "--demo", "--contexts", "1k", "--concurrency", "2"]
    with in_terminal(*COMMAND, *words, stdout=subprocess.PIPE) as terminal:
        assert terminal.wait() == 0
        assert b"The server is simulated" in terminal.process.stdout.read()
    for part in (" simulated ", "Decode", "Prefill", "decode 1K × 2"):
        assert part in terminal.output.decode()
    (run,) = Path("llmload-runs").iterdir()
    assert terminal.text == f"Saved in {run}"


def test_bad_input_gets_one_line_before_any_load(sim):
    url = sim("--send-log", "sent")
    Path("file").write_text("mine")
    Path("old").mkdir()
    Path("old/run.json").write_text("mine")
    assert "simulated-model" in refusal("sweep", url, "--model", "other", code=1)
    assert "'8q'" in refusal("sweep", url, "--contexts", "8q", code=2)
    assert "--out" in refusal("sweep", url, "--out", "file/run", code=2)
    assert "--resume" in refusal("sweep", url, "--out", "old", code=2)
    assert "--corpus" in refusal("sweep", url, "--corpus", "missing.txt", code=2)
    assert "--tokenizer" in refusal("sweep", url, "--tokenizer", "./missing", code=2)
    assert "--help" in refusal("sweep", url, "--no-such-flag", code=2)
    assert "simulated-model, second-model" in refusal("sweep", sim(faults=["second-model"]), code=2)
    assert Path("sent").read_text() == ""
    assert Path("old/run.json").read_text() == "mine"
    assert not Path("llmload-runs").exists()


def test_a_missed_objective_fails_the_command(sim):
    words = ["run", sim("--first-token-ms", 50), "--requests", 3, "--max-tokens", 3, "--slo"]
    assert cli(*words, "ttft.p99<10m").returncode == 0
    done = cli(*words, "ttft.p50<10ms")
    assert done.returncode == 1
    assert "Fail" in done.stdout
    assert "0.00 requests a second met" in done.stdout


def test_flags_that_cannot_work_are_refused_before_any_load(sim):
    url = sim("--context-limit", 1000, "--send-log", "sent")
    bad_rows = jsonl({"prompt": "a"}, {"other": 1})
    assert "--max-in-flight" in refusal("run", url, "--rate", 1, "--concurrency", 1, code=2)
    assert "ttft.p99<2s" in refusal("run", url, "--slo", "ttft<2", code=2)
    assert "--trace" in refusal("run", url, "--speed", 2, code=2)
    assert "limit is 1,000" in refusal("run", url, "--prompt-tokens", "2k", code=2)
    assert "line 2" in refusal("run", url, "--dataset", bad_rows, code=2)
    assert "--slo" in refusal("search", url, code=2)
    assert Path("sent").read_text() == ""
