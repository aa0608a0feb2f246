"""Stored runs, rendered."""

import csv
import io
import json
import re
from pathlib import Path

import llmload
import pytest
from llmload.experiments.plan import make_plan
from llmload.model.info import CapacityInfo, EngineInfo, Hardware, ModelInfo, RunInfo
from llmload.model.server import Capacity
from llmload.model.settings.sweep import SweepSettings
from llmload.reports.formats import render
from llmload.store.writer import RunWriter
from msgspec.structs import replace
from support import cells, cli, refusal, sweep

HOSTILE = "=1+1 | <script>alert(1)</script> `x` [a](b) \x1b[2J\nnext"
WIDEST_FIGURES = {
    "prefill": {"total_tok_s": 11_200, "ttft_ms": 734, "completed_requests": 1},
    "decode": {
        "total_tok_s": 1290.9,
        "per_request_tok_s": 13.3,
        "ttft_ms": 27_652,
        "itl_ms": 75.3,
        "active_requests": 128,
        "completed_requests": 0,
        "output_tokens": 38_700,
        "measured_s": 30,
    },
}


def widest_cell(point):
    if point.skipped:
        return point.place.cell(point.skipped, point.reason)
    return replace(point.place.cell("valid"), **WIDEST_FIGURES[point.place.phase])


@pytest.fixture
def reference_run():
    """The reference report's server and grid, with its widest figures in every cell."""
    plan = make_plan(SweepSettings("localhost"), 262_144, Capacity((1_676_832,)))
    info = RunInfo(
        hardware=Hardware(type="Discrete GPU", gpu="H200 NVL", vram="141 GB", os="linux"),
        engine=EngineInfo(
            name="vllm", version="0.26.1", quantization="NVFP4", backend="cuda", commit="52be12c"
        ),
        model=ModelInfo(name="mistral", title="Mistral-Small", revision="main"),
        capacity=CapacityInfo(tokens=1_676_832, source="/metrics"),
        settings={"duration": 30.0},
        plan=plan.grid,
        launch_command="vllm serve m",
        state="complete",
    )
    with RunWriter.create(Path("run"), info) as writer:
        writer.put(*map(widest_cell, plan.points))
    return llmload.load("run")


def test_the_report_has_every_part_of_the_reference(reference_run):
    report = render(reference_run, "md")
    headings = [
        "Sustained decode",
        "Prefill",
        "Hardware",
        "Engine",
        "Run",
        "Launch command",
        "All measurements",
    ]
    assert re.findall("^## (.*)", report, re.M)[:7] == headings
    for line in (
        "Mistral-Small on H200 NVL 141GB",
        "vllm · 0.26.1 · NVFP4",
        "6 contexts (8K–251K) × 8 concurrency levels (1–128) · "
        "prefill at 8K, 16K, 32K, 64K, 128K, 251K, 256K",
        "| Phase | Context | Requests at once | Status | Total tok/s | Per request tok/s | TTFT "
        "| Time between tokens | Average active requests | Completed requests | Output tokens "
        "| Measured for |",
        "| Prefill | 8K | 1 | Valid | 11.2K | — | 734 ms | — | — | 1 | — | — |",
        "| Sustained decode | 8K | 128 | Valid | 1,290.9 | 13.3 | 27,652 ms | 75.3 ms | 128.0 | 0 "
        "| 38,700 | 30.0 s |",
        "| Sustained decode | 16K | 128 | Over capacity | — | — | — | — | — | — | — | — |",
        "TTFT is measured after the benchmark warms the server's prompt cache, "
        "so it mostly excludes prefill.",
    ):
        assert line in report.splitlines()
    for absent in ("Repository", "Efficiency", "Not checked"):
        assert absent not in report


def test_the_matrix_fits_80_columns_in_one_piece(reference_run):
    from_matrix = render(reference_run, "text").partition("\nSustained decode")[2]
    lines = from_matrix.partition("\nPrefill")[0].splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.split()[1:] for line in lines if line.startswith("8K")] == [["1,290.9"] * 8]


def test_meta_adds_to_what_was_found_or_replaces_it(sim):
    meta = {"GPU": "H100", "engine.version": "9", "driver": "610", "hf_token": "abcdef"}
    report = render(sweep(sim(), meta=meta, launch_command="serve --api-key abcdef"), "md")
    for line in (
        "- **GPU:** H100",
        "- **Version:** 9",
        "- **driver:** 610",
        "serve --api-key <redacted>",
    ):
        assert line in report.splitlines()
    assert "abcdef" not in report


def test_text_from_users_and_servers_stays_text(sim):
    result = sweep(sim("--model", HOSTILE), meta={"gpu": HOSTILE}, launch_command=f"``` {HOSTILE}")
    for form in ("text", "md", "json", "csv"):
        assert "\x1b" not in render(result, form)
    assert "<script>alert" not in render(result, "html")
    prose = re.sub(r"````sh\n.*\n````", "", render(result, "md"))
    quoting = "\n".join(line for line in prose.splitlines() if "2J next" in line)
    assert quoting.count("2J next") >= 3
    assert not re.search(r"<script|(?<!\\)`|(?<!\\)\[a|1 \| ", quoting)
    first_row = next(csv.DictReader(io.StringIO(render(result, "csv"))))
    assert first_row["model"].startswith("'=1+1")


def test_report_writes_each_format_to_stdout_or_a_file(sim):
    result = sweep(sim(), out="run")
    assert cli("report", "run", "--format", "md").stdout == Path("run/report.md").read_text()
    assert cli("report", "run", "--out", "copy.json").stdout == ""
    assert json.loads(Path("copy.json").read_text())["cells"] == cells(result)
    decode = list(csv.DictReader(io.StringIO(cli("report", "run", "--format", "csv").stdout)))[1]
    assert float(decode["gap_p99_ms"]) == cells(result)[1]["gap_p99_ms"]
    assert "--out" in refusal("report", "run", "--out", "missing/report.md", code=2)
