"""What reports say of a figure's evidence, on made-up cells."""

import csv
import io
import re

import llmload
import pyarrow as pa
import pytest
from llmload.model.cell import Finding, FinishCount, Percentiles, Rate
from llmload.model.events import CellEnded
from llmload.reports import charts
from llmload.reports.formats import render
from llmload.reports.live.view import View
from support.made_up import STORED, made, stored

each_format = pytest.mark.parametrize("form", ["text", "md", "html"])
each_phase = pytest.mark.parametrize("phase", ["decode", "load"])
NO_METRICS = "/metrics answers 500. Give --metrics."


def report(form, *cells, **settings):
    """Its words, however the format spaces them or marks them up."""
    text = render(stored(*cells, settings=settings), form)
    return " ".join((re.sub("<[^>]*>", " ", text) if form == "html" else text).split())


@each_format
@each_phase
def test_the_basis_the_freeze_and_what_was_not_checked_are_shown(form, phase):
    unchecked = [Finding("foreign_load", NO_METRICS), Finding("preempted", NO_METRICS)]
    evidence = {"token_basis": "usage", "freeze_ms": 2010.0, "unchecked": unchecked}
    text = report(form, *(made(phase, streams, **evidence) for streams in (1, 2, 4)))
    assert "usage (the server counted these replies)" in text
    assert "2,010 ms" in text
    assert f"foreign_load, preempted (every measured cell): {NO_METRICS}" in text
    assert text.count(NO_METRICS) == 1
    assert text.count("Valid") == text.count("Valid (2 unchecked)") > 0


def test_each_basis_names_its_cells():
    text = report("md", made(token_basis="counter"), made(streams=4, token_basis="estimate"))
    assert "live counter) in 512 × 2; estimate (the server confirmed no count) in 512 × 4" in text


def test_a_sweep_shows_the_rate_at_its_label_beside_the_total():
    fitted = made(mean_context=1100.4)
    fitted.set_at_context(Rate(500, 490, 560))
    text = report("md", fitted, made(streams=4, mean_context=900.0))
    assert "| 512 × 2 | 294.0 | 1,100 | 500.0 ±12% | 490.0–560.0 |" in text
    assert "| 512 × 4 | 294.0 | 900 | — | — |" in text


def test_a_load_shows_its_steady_rate_though_its_total_has_no_interval(capsys):
    cell = made("load")
    cell.set_steady(Rate(395, 370, 400))
    text = report("md", cell, made("load", 4))
    assert "395.0 ±6.3% tok/s while all of the load was on (95% interval 370.0–400.0)" in text
    assert "| 294.0 | 395.0 ±6.3% |" in text
    with View("run") as view:
        view(CellEnded(cell))
    assert "294.0 tok/s (395.0 ±6.3% steady)" in capsys.readouterr().err


@each_format
@pytest.mark.parametrize("phase", ["prefill", "decode", "load"])
def test_a_wide_margin_follows_its_figure_everywhere(form, phase):
    cell = made(phase)
    cell.set_total(Rate.within(294, 0.3))
    text = report(form, cell)
    assert text.count("294.0") == text.count("294.0 ±30%") > 0


def test_a_chart_has_a_bar_only_for_a_wide_margin():
    narrow = made(total_tok_s_low=290.0, total_tok_s_high=300.0)
    wide = made(streams=4, total_tok_s_low=284.0, total_tok_s_high=394.0)
    (line,) = charts.decode_curves([narrow, wide])[0].series
    assert [point.label for point in line.points] == ["", "±34%"]
    assert [point.interval for point in line.points] == [None, (284, 394)]


@each_phase
@pytest.mark.parametrize(("gap_ms", "is_shown"), [(40.0, True), (10.5, False)])
def test_the_gap_between_chunks_is_shown_where_it_differs(phase, gap_ms, is_shown):
    latencies = {"itl": Percentiles(p50=10.0), "chunk_gap": Percentiles(p50=gap_ms)}
    text = report("md", made(phase, latencies=latencies))
    assert "10.0 ms" in text
    assert (f"{gap_ms} ms" in text) == is_shown


@each_phase
def test_reconnects_and_odd_endings_are_shown_as_text(phase):
    endings = [FinishCount("none", 12), FinishCount("<b>|", 1)]
    text = report("md", made(phase, reconnects=3, finish_reasons=endings))
    assert "Reconnects" in text
    assert r"none (12), &lt;b>\| (1)" in text


@pytest.mark.parametrize(
    ("reason", "settings", "is_shown"),
    [("length", {}, False), ("stop", {"dataset": "rows.jsonl"}, False), ("stop", {}, True)],
)
def test_expected_endings_are_left_out(reason, settings, is_shown):
    cell = made("load", reconnects=0, finish_reasons=[FinishCount(reason, 5)])
    text = report("md", cell, **settings)
    assert "Reconnects" not in text
    assert ("Finish reasons" in text) == is_shown


@each_format
@each_phase
def test_hidden_tokens_leave_no_speed_for_a_request(form, phase):
    hidden = {"itl_ms": None, "per_request_tok_s": None}
    text = report(form, made(phase, 1, **hidden), made(phase, 2, **hidden))
    assert "294.0" in text
    assert "per-request speed" not in text
    assert "None" not in text


@each_format
def test_what_all_cells_share_is_said_once(form):
    cells = [
        made(streams=streams, findings=[Finding("replicas", f"{streams} processes answer.")])
        for streams in (2, 3, 4)
    ]
    text = report(form, *cells)
    assert text.count("replicas") == 1
    assert "TTFT may include prefill" in text
    assert "Every measured cell: replicas: For example, 512 × 2: 2 processes answer." in text


def test_csv_columns_keep_their_places():
    report("md", made())
    names = next(csv.reader(io.StringIO(render(llmload.load("run"), "csv"))))
    with pa.ipc.open_file(STORED / "cells.arrow") as stored:
        assert names[: names.index("model")] == stored.schema.names[:-1]
    assert "chunk_gap_p50_ms" in names
