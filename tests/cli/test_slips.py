"""Slips of the user's that once passed in silence, and output that has gone away."""

import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import llmload
import pytest
import trustme
from llmload.base.errors import DoubtfulSetting
from llmload.model.settings.load import RunSettings
from llmload.model.settings.sweep import SweepSettings
from support import COMMAND, TESTS, cli, only, refusal, run

STORED = TESTS / "fixtures" / "format-1" / "sweep"


def doubts(cls, **given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DoubtfulSetting)
        cls(**given)
    return [str(warning.message) for warning in caught]


def test_a_bare_fraction_as_a_gate_is_said_with_the_threshold_in_force():
    done = cli("compare", STORED, STORED, "--fail-on-regression", "0.5")
    assert done.returncode == 0
    assert "Gate at 50%: passed" in done.stdout
    assert done.stderr == (
        "Warning: --fail-on-regression 0.5 is read as 50%. If you meant 0.5%, write that.\n"
    )
    done = cli("compare", STORED, STORED, "--fail-on-regression", "0.5%", "--format", "json")
    assert json.loads(done.stdout)["comparisons"][0]["gate"] == 0.005
    assert done.stderr == ""


def test_a_thousands_separator_in_a_list_is_said_once(sim):
    done = cli("sweep", sim(), "--contexts", "32,768", "--dry-run")
    assert done.returncode == 0
    (line,) = done.stderr.splitlines()
    assert line.startswith("Warning: --contexts 32,768 is read as two values")
    assert "32768" in line


@pytest.mark.parametrize(
    ("cls", "given", "meant"),
    [
        (SweepSettings, {"contexts": "8,192"}, "8192"),
        (SweepSettings, {"contexts": "1k,16,384"}, "16384"),
        (SweepSettings, {"contexts": "4,200"}, "4200"),
        (SweepSettings, {"prefill_contexts": "262,144"}, "262144"),
        (SweepSettings, {"precision": 0.5}, "0.5%"),
        (RunSettings, {"rate": "1,500"}, "1500"),
    ],
)
def test_other_values_that_may_be_misread(cls, given, meant):
    (doubt,) = doubts(cls, **given)
    assert f"If you meant {meant}" in doubt


@pytest.mark.parametrize(
    "given",
    [
        {"contexts": "128,256,512"},
        {"contexts": [32, 768]},
        {"contexts": "32, 768"},
        {"concurrency": "1,64,128,256"},
        {"concurrency": "1,10,100,500"},
        {"precision": 0.01},
        {"precision": "20%"},
        {"precision": 20},
    ],
)
def test_ordinary_values_raise_no_doubt(given):
    assert doubts(SweepSettings, **given) == []


@pytest.mark.parametrize("no", ["false", "False", "no", "0", 0, False])
def test_insecure_false_as_text_still_checks_the_certificate(sim, no):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    with pytest.raises(llmload.LlmloadError, match="not trusted"):
        run(sim("--tls", "own.pem", "own.pem"), insecure=no)


@pytest.mark.parametrize(
    "words",
    [
        ["report", STORED, "--out", "x.jpg"],
        ["report", STORED, "--out", "x.xlsx"],
        ["compare", STORED, STORED, "--out", "x.csv"],
    ],
)
def test_an_ending_that_names_no_format_is_refused(words):
    assert "give --format" in refusal(*words, code=2)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("words", "start"),
    [
        (["--out", "x"], "Speed test"),
        (["--out", "x.txt"], "Speed test"),
        (["--out", "x.MD"], "# Speed test"),
        (["--out", "x.htm"], "<!doctype"),
        (["--out", "x.out", "--format", "json"], "{"),
    ],
)
def test_other_endings_give_their_format(words, start):
    assert cli("report", STORED, *words).returncode == 0
    assert Path(words[1]).read_text().lstrip().startswith(start)


def test_a_run_with_no_cells_file_is_an_error():
    shutil.copytree(STORED, "run")
    Path("run/cells.arrow").unlink()
    assert "cells.arrow is missing" in refusal("report", "run", code=1)
    assert "cells.arrow is missing" in refusal("compare", STORED, "run", code=1)
    with pytest.raises(llmload.LlmloadError, match=r"cells\.arrow is missing"):
        llmload.load("run")


def test_missing_records_are_not_an_empty_table():
    shutil.copytree(STORED, "run")
    Path("run/requests/decode-512-1.arrow").unlink()
    with pytest.raises(llmload.LlmloadError, match=r"decode-512-1\.arrow is missing"):
        _ = llmload.load("run").requests


def close_stderr():
    os.close(2)


def break_stderr():
    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(reading)


def fill_stderr():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 2)


@pytest.mark.parametrize("spoil", [close_stderr, break_stderr, fill_stderr])
def test_a_run_carries_on_without_stderr_and_keeps_its_exit_status(sim, spoil):
    def finish(*words):
        command = [*COMMAND, *map(str, words)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, preexec_fn=spoil)

    done = finish("run", sim(), "--max-tokens", 100, "--requests", 2, "--out", "run")
    assert done.returncode == 0
    assert done.stdout.startswith("Load test")
    assert only(llmload.load("run"))["completed_requests"] == 2
    refused = finish("run", "--rate", "fast")
    assert refused.returncode == 2
    assert refused.stdout == ""


def test_a_name_that_is_not_utf_8_is_no_traceback(sim):
    name = os.fsdecode(b"caf\xe9")
    Path(name).write_text('{"prompt": "Hello"}')
    words = ["run", sim(), "--dataset", name, "--max-tokens", 2, "--meta", f"note={name}"]
    assert cli(*words, "--out", "run").returncode == 0
    assert cli("analyse", "run").returncode == 0
    assert "not UTF-8" in refusal(*words, "--out", f"{name}-run", code=2)
