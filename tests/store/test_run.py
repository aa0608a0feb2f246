"""Run directories, as their users open them."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import llmload
import pyarrow as pa
import pytest
from llmload.experiments import format_1
from llmload.experiments.rounds import add_round
from llmload.model.records import Records
from llmload.reports.formats import render
from llmload.store.layout import CellFiles
from llmload.store.run import cells_of, info_of
from support import TESTS, cells, column, refusal, requests, sweep

FORMAT_1 = TESTS / "fixtures" / "format-1"


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_the_run_directory_is_plain_arrow_with_its_version(sim):
    result = sweep(sim(), out="run")
    assert names_in("run") == {
        "run.json",
        "cells.arrow",
        "requests",
        "server",
        "observations",
        "report.md",
        "report.html",
    }
    assert names_in("run/requests") == {"prefill-512.arrow", "decode-512-2.arrow"}
    assert names_in("run/observations") == {"prefill-512.json", "decode-512-2.json"}
    for path in Path("run").rglob("*.arrow"):
        assert pa.ipc.open_file(path).schema.metadata == {b"llmload.format_version": b"2"}
    assert llmload.load("run").cells.equals(result.cells)
    assert "llmload sim" in result.info["launch_command"]
    assert max(result.server["running"].to_pylist()) == 2


@pytest.mark.parametrize("kind", ["sweep", "search"])
def test_a_run_of_format_1_opens_whole(kind):
    stored = llmload.load(FORMAT_1 / kind)
    assert stored.info["format_version"] == 1
    rows = requests(stored)
    measured = {cell["cell_id"] for cell in cells(stored) if cell["total_tok_s"]}
    assert set(column(rows, "cell_id")) == measured
    assert sum(map(sum, column(rows, "chunk_tokens"))) == sum(column(rows, "output_tokens")) > 0
    assert stored.server.num_rows > 0
    for form in ("text", "md", "html", "json", "csv"):
        assert "simulated-model" in render(stored, form)


def test_what_is_not_a_run_gets_a_clear_message():
    assert "not a run directory" in refusal("report", ".", code=2)
    shutil.copytree(FORMAT_1 / "sweep", "run")
    Path("run/cells.arrow").write_bytes(b"ARROW1")
    assert "cells.arrow cannot be read" in refusal("report", "run", code=1)
    Path("run/run.json").write_text('{"format_version": 99}')
    assert "Upgrade" in refusal("report", "run", code=2)


def test_the_documented_queries_run(capsys):
    shutil.copytree(FORMAT_1 / "sweep", "my-run")
    page = (TESTS.parent / "docs" / "run-directory.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    for library in ("llmload", "pyarrow", "polars", "duckdb"):
        assert f"import {library}" in "".join(examples)
    for example in examples:
        exec(example, {})
        assert "decode-512-2" in capsys.readouterr().out


def test_records_from_before_a_column_was_added_can_be_added_to():
    shutil.copytree(FORMAT_1 / "sweep", "run")
    before = llmload.load("run")
    rows = requests(before)
    prefill = cells_of(before)[0]
    files = CellFiles(before.path, prefill.cell_id)
    stored = format_1.observation_of(prefill, files, info_of(before))
    add_round(files, replace(stored, samples=[], records=Records(list)))
    assert requests(llmload.load("run")) == rows
    assert set(column(rows, "text_bytes")) == {None}
