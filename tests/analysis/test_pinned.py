"""The figures and verdicts of 44b91ad, on the records that it stored.

Each folder is a run of format 1 against a faulty simulator. `in-memory.json` holds what that
version's verdicts needed and it did not store.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import llmload
import pytest
from llmload.analysis.judge import judge
from llmload.experiments import format_1
from llmload.model.cell import Cell
from llmload.model.observation import Calibration, Conditions, Course, Meter, MeterSpan, Window
from llmload.model.server import EngineTraits
from llmload.reports.formats import render
from llmload.store.layout import CellFiles
from llmload.store.run import cells_of, info_of
from llmload.store.schema import cells_to_table
from msgspec import structs
from pyarrow import feather

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures" / "pinned").iterdir())
each_run = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def conditions_from(setup):
    return Conditions(
        engine=EngineTraits(
            speculative=setup["speculative"],
            gauges_lag=setup["gauges_lag"],
            counter_skips_first_tokens=setup["counter_skips_first_tokens"],
        ),
        calibration=Calibration(
            template_tokens=setup["template_tokens"],
            prompts_calibrated=setup["prompts_calibrated"],
            tokens_per_chunk=setup["tokens_per_chunk"],
            bytes_per_token=setup["bytes_per_token"],
        ),
        gpus_are_the_servers=setup["gpus_are_the_servers"],
    )


def meter_from(use):
    reads = 0 if use["read_wait_ms"] is None else 1_000_000
    last = Meter(
        now_ns=round(use["seconds"] * 1e9),
        cpu_ns=round(use["cpu_share"] * use["seconds"] * use["workers"] * 1e9),
        stalled_ns=round(use["stalled_s"] * 1e9),
        stamped_reads=reads,
        read_wait_ns=round((use["read_wait_ms"] or 0) * 1e6 * reads),
        workers=use["workers"],
    )
    return MeterSpan(Meter(), last)


def whole_observation(folder, cell: Cell, info):
    known = json.loads((folder / "in-memory.json").read_text())[cell.cell_id]
    as_if_measured = structs.replace(cell, status="valid")
    observation = format_1.observation_of(as_if_measured, CellFiles(folder, cell.cell_id), info)
    spec = observation.spec
    course = Course(ending="complete")
    if known.get("client"):
        course.meter = meter_from(known["client"])
    if cell.phase == "load":
        course.start_ns = known["start_ns"] - spec.stop.warmup_ns
    if cell.phase == "decode":
        stop = structs.replace(spec.stop, cold_ttft_s=known["cold_ttft_s"])
        spec = structs.replace(spec, stop=stop)
    if known.get("window"):
        course.window = Window(*known["window"], stopped_early=known["stopped_at"] is not None)
    conditions = conditions_from(known["setup"])
    return replace(observation, spec=spec, conditions=conditions, course=course)


#: What that version got wrong, by run and cell.
CORRECTED = {
    ("cached-and-cut", "prefill-2048"): {"total_tok_s": 6282.651881126266},
    ("errors", "load-1"): {"findings": ["request_errors", "imprecise"]},
    ("preempted", "decode-512-2"): {
        "findings": ["silent_streams", "preempted", "imprecise", "unsteady"]
    },
}
#: Intervals were then of other figures than those beside them.
INTERVAL = ("total_tok_s_low", "total_tok_s_high")


def old_columns(table, folder):
    stored = feather.read_table(folder / "cells.arrow").column_names
    rows = table.select([name for name in stored if name not in INTERVAL]).to_pylist()
    for row in rows:
        row["findings"] = [finding["code"] for finding in row["findings"]]
        # A search had no limit on errors then.
        row["objectives"] = [one for one in row["objectives"] or [] if one["limit_ms"]]
    return rows


def to_the_last_digits(table, folder):
    """Another processor may sum in another order."""

    def closely(value):
        return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value

    rows = old_columns(table, folder)
    rows = [row | CORRECTED.get((folder.name, row["cell_id"]), {}) for row in rows]
    return [{name: closely(value) for name, value in row.items()} for row in rows]


@each_run
def test_the_same_inputs_give_the_same_cells(folder):
    run = llmload.load(folder)
    judged = [judge(whole_observation(folder, cell, info_of(run))) for cell in cells_of(run)]
    expected = to_the_last_digits(run.cells, folder)
    if folder.name == "estimated":
        # No reply was left to end, so the estimate that it noted cannot be checked.
        assert "estimated_tokens" in [check.code for check in judged[1].unchecked]
        expected[1]["findings"] = []
    assert old_columns(cells_to_table(judged), folder) == expected


@each_run
def test_analyse_gives_them_from_the_files_alone(folder):
    stored = llmload.load(folder)
    again = llmload.analyse(folder)
    assert old_columns(again.cells, folder) == to_the_last_digits(stored.cells, folder)
    assert again.info.get("search") == stored.info.get("search")


@each_run
def test_the_report_still_has_every_line(folder):
    """But for wide margins, which that version left unsaid. The answer has lost its heading."""
    without_margins = re.sub(r"(?<=[\dK]) ±[\d.]+%", "", render(llmload.load(folder), "md"))
    then = Counter((folder / "report.md").read_text().replace("## Answer\n\n", "").splitlines())
    assert list(then - Counter(without_margins.splitlines())) == []
