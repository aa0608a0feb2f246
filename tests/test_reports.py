"""Stored runs, opened and rendered."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import llmload
import pytest
from llmload.engines.base import Capacity
from llmload.matrix.plan import make_plan
from llmload.reports.formats import render
from llmload.settings import SweepSettings
from llmload.store.writer import RunWriter
from support import TESTS, cells, cli, refusal, sweep

FORMS = ("text", "md", "html", "json", "csv")
HOSTILE = "=1+1 | <script>alert(1)</script> `x` [a](b) \x1b[2J\nnext"


def reference_run():
    """The reference report's server and grid, with its widest figures in every cell."""
    plan = make_plan(SweepSettings(), 262_144, Capacity((1_676_832,)))
    info = {
        "hardware": {"type": "Discrete GPU", "gpu": "H200 NVL", "vram": "141 GB", "os": "linux"},
        "engine": {
            "name": "vllm",
            "version": "0.26.1",
            "quantization": "NVFP4",
            "backend": "cuda",
            "commit": "52be12c",
        },
        "model": {"name": "mistral", "title": "Mistral-Small", "revision": "main"},
        "capacity": {"tokens": 1_676_832, "source": "/metrics"},
        "settings": {"duration": 30.0},
        "plan": plan.grid(),
        "launch_command": "vllm serve m",
        "state": "complete",
    }
    decode = {
        "total_tok_s": 1290.9,
        "per_request_tok_s": 13.3,
        "ttft_ms": 27_652,
        "itl_ms": 75.3,
        "active_requests": 128,
    }
    decode |= {"completed_requests": 0, "output_tokens": 38_700, "measured_s": 30}
    figures = {"decode": decode, "prefill": {"total_tok_s": 11_200, "ttft_ms": 734, "completed_requests": 1}}
    writer = RunWriter.create(Path("run"), info)
    writer.put(
        *(point.row() | ({} if point.skipped else figures[point.phase] | {"status": "valid"}) for point in plan.points)
    )
    return llmload.load("run")


def test_the_report_has_every_part_of_the_reference():
    report = render(reference_run(), "md")
    headings = ["Hardware", "Engine", "Run", "Launch command", "Prefill", "Sustained decode", "All measurements"]
    assert re.findall("^## (.*)", report, re.M)[:7] == headings
    for line in (
        "Mistral-Small on H200 NVL 141GB",
        "vllm · 0.26.1 · NVFP4",
        "6 contexts (8K–251K) × 8 concurrency levels (1–128) · prefill at 8K, 16K, 32K, 64K, 128K, 251K, 256K",
        "| Phase | Context | Requests at once | Status | Total tok/s | Per request tok/s | TTFT | Time between tokens "
        "| Average active requests | Completed requests | Output tokens | Measured for |",
        "| Prefill | 8K | 1 | Valid | 11.2K | — | 734 ms | — | — | 1 | — | — |",
        "| Sustained decode | 8K | 128 | Valid | 1,290.9 | 13.3 | 27,652 ms | 75.3 ms | 128.0 | 0 | 38,700 | 30.0 s |",
        "| Sustained decode | 16K | 128 | Over capacity | — | — | — | — | — | — | — | — |",
        "TTFT is measured after the benchmark warms the server's prompt cache, so it mostly excludes prefill.",
    ):
        assert line in report.splitlines()
    assert "Repository" not in report
    assert "Efficiency" not in report


def test_the_matrix_fits_80_columns_in_one_piece():
    matrix = render(reference_run(), "text").partition("\nSustained decode")[2].partition("All measurements")[0]
    assert max(map(len, matrix.splitlines())) <= 80
    assert [line.split()[1:] for line in matrix.splitlines() if line.startswith("8K")] == [["1,290.9"] * 8]


def test_meta_adds_to_what_was_found_or_replaces_it(sim):
    meta = {"GPU": "H100", "engine.version": "9", "driver": "610", "hf_token": "abcdef"}
    report = render(sweep(sim(), meta=meta, launch_command="serve --api-key abcdef"), "md")
    for line in ("- **GPU:** H100", "- **Version:** 9", "- **driver:** 610", "serve --api-key <redacted>"):
        assert line in report.splitlines()
    assert "abcdef" not in report


def test_text_from_users_and_servers_stays_text(sim):
    result = sweep(sim("--model", HOSTILE), meta={"gpu": HOSTILE}, launch_command=f"``` {HOSTILE}")
    text, markdown, html, data, table = (render(result, form) for form in FORMS)
    assert not any("\x1b" in report for report in (text, markdown, data, table))
    assert "<script>alert" not in html
    prose = re.sub(r"````sh\n.*\n````", "", markdown)
    assert not re.search(r"<script|(?<!\\)`|(?<!\\)\[a|1 \| ", prose.partition("## Prefill")[0])
    assert next(csv.DictReader(io.StringIO(table)))["model"].startswith("'=1+1")


def test_report_writes_each_format_to_stdout_or_a_file(sim):
    result = sweep(sim(), out="run")
    assert cli("report", "run", "--format", "md").stdout == Path("run/report.md").read_text()
    assert cli("report", "run", "--out", "copy.json").stdout == ""
    assert json.loads(Path("copy.json").read_text())["cells"] == cells(result)
    decode = list(csv.DictReader(io.StringIO(cli("report", "run", "--format", "csv").stdout)))[1]
    assert float(decode["gap_p99_ms"]) == cells(result)[1]["gap_p99_ms"]
    assert "--out" in refusal("report", "run", "--out", "missing/report.md", code=2)


@pytest.mark.parametrize("kind", ["sweep", "search"])
def test_a_run_of_format_1_opens_whole(kind):
    stored = llmload.load(TESTS / "fixtures" / "format-1" / kind)
    assert stored.info["format_version"] == 1
    assert set(stored.requests["cell_id"].to_pylist()) == {
        cell["cell_id"] for cell in cells(stored) if cell["total_tok_s"]
    }
    assert (
        sum(map(sum, stored.requests["chunk_tokens"].to_pylist()))
        == sum(stored.requests["output_tokens"].to_pylist())
        > 0
    )
    assert stored.server.num_rows > 0
    for form in FORMS:
        assert "simulated-model" in render(stored, form)


def test_what_is_not_a_run_gets_a_clear_message():
    assert "not a run directory" in refusal("report", ".", code=2)
    shutil.copytree(TESTS / "fixtures" / "format-1" / "sweep", "run")
    Path("run/cells.arrow").write_bytes(b"ARROW1")
    assert "cells.arrow cannot be read" in refusal("report", "run", code=1)
    Path("run/run.json").write_text('{"format_version": 99}')
    assert "Upgrade" in refusal("report", "run", code=2)


def test_the_documented_queries_run(capsys):
    shutil.copytree(TESTS / "fixtures" / "format-1" / "sweep", "my-run")
    examples = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs" / "run-directory.md").read_text(), re.S)
    assert all(f"import {library}" in "".join(examples) for library in ("llmload", "pyarrow", "polars", "duckdb"))
    for example in examples:
        exec(example, {})
        assert "decode-512-2" in capsys.readouterr().out


def test_every_finding_is_documented():
    from llmload.analysis.findings import CHECKS

    page = (TESTS.parent / "docs" / "findings.md").read_text()
    assert [check.__name__ for check in CHECKS if f"| `{check.__name__}` |" not in page] == []


def test_records_from_before_a_column_was_added_can_be_added_to():
    shutil.copytree(TESTS / "fixtures" / "format-1" / "sweep", "run")
    before = llmload.load("run")
    rows, writer = before.requests.to_pylist(), RunWriter.reopen(before, str)
    with writer.recording(before.cells["cell_id"][0].as_py(), append=True):
        pass
    writer.close()
    assert llmload.load("run").requests.to_pylist() == rows
    assert {row["text_bytes"] for row in rows} == {None}
