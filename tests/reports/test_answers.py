"""The answer that opens every report."""

import json
import re
from dataclasses import asdict

import llmload
import pytest
from llmload.model.cell import Finding, Percentiles, Place, Rate
from llmload.reports.formats import document_of, render
from llmload.reports.summary.loads import load_summary
from llmload.reports.summary.verdict import CAUSES
from llmload.store.run import cells_of, info_of
from msgspec.structs import replace
from support import TESTS, run
from support.made_up import STORED_INFO, full_matrix, made, stored, suspect

RUNS = sorted(path.parent for path in (TESTS / "fixtures").glob("*/*/run.json"))


def answer(*cells, **info):
    return " ".join(document_of(stored(*cells, **info)).summary.paragraphs)


def alone(context, tok_s):
    return made(streams=1, context=context, total_tok_s=tok_s)


def test_a_sweep_gives_one_stream_the_best_total_and_the_cost_of_context():
    prefill = [made("prefill", 1, 8192, total_tok_s=14_200.0), made("prefill", 1, 65_536)]
    assert answer(*prefill, *full_matrix(contexts=4, levels=3)) == (
        "One stream gets 100.0 tok/s at a context of 8K, and the best total is 225.0 tok/s, with "
        "4 streams at 8K. From 8K to 64K, one stream's speed falls by 27%, to 72.9 tok/s; prefill "
        "runs at 14.2K tok/s at 8K and 294 at 64K. All 14 cells are valid. To size it for users, "
        "run `llmload search URL --workload chat`."
    )


def test_a_suspect_cell_is_never_the_headline():
    fast = suspect(made(streams=4, total_tok_s=9999.0), "buffered")
    text = answer(alone(512, 100.0), made(streams=2, total_tok_s=180.0), fast)
    assert "the best valid total is 180.0 tok/s" in text
    assert "9,999" not in text
    assert "1 of 3 cells is suspect: tokens came in bursts. Turn off buffering" in text


def test_with_no_valid_cell_the_figures_say_that_they_are_suspect():
    cell = suspect(alone(512, 100.0), "foreign_load")
    assert answer(cell).startswith("One stream gets 100.0 tok/s (suspect) at")
    assert document_of(llmload.load("run")).summary.headlines[0].figure == "!100.0"


def test_both_suspect_ends_of_prefill_are_marked():
    short, long = (made("prefill", 1, size, total_tok_s=9e5 / size) for size in (1024, 4096))
    text = answer(suspect(short, "cache_warm"), suspect(long, "cache_warm"))
    assert "879 tok/s (suspect) at 1K and 220 (suspect) at 4K" in text


def test_the_badge_is_not_that_of_a_skipped_cell():
    skipped = Place("decode", 256, 1).cell("too_long")
    run = stored(skipped, suspect(alone(512, 100.0), "foreign_load"))
    assert document_of(run).summary.verdict.badge == "Suspect"


def test_the_answers_of_faulty_servers_name_the_fault():
    """Read each change to the file against its run before you keep it."""
    answers = [
        f"{folder.name}: {' '.join(document_of(llmload.load(folder)).summary.paragraphs)}"
        for folder in RUNS
        if folder.parent.name == "pinned"
    ]
    assert answers == (TESTS / "reports" / "pinned_answers.txt").read_text().splitlines()


def test_the_fall_with_context_starts_from_the_speed_that_was_given():
    text = answer(alone(512, 80.0), alone(1024, 100.0), alone(4096, 50.0))
    assert "100.0 tok/s at a context of 1K" in text
    assert "From 1K to 4K, one stream's speed falls by 50%" in text


def test_suspect_cells_that_the_matrix_does_not_show_are_counted_apart():
    prefill = suspect(made("prefill", 1, 512), "cache_warm")
    assert "1 of 2 cells is suspect (1 in prefill)" in answer(prefill, alone(512, 100.0))


def test_a_search_that_stopped_says_how_far_it_got():
    search = llmload.load(TESTS / "fixtures" / "pinned" / "search")
    info = info_of(search)
    stopped = replace(info, search=replace(info.search, answer=None))
    summary = load_summary(stopped, cells_of(search), None)
    assert summary.sentences[1] == (
        "So far, 3 at once passed, and at 4 at once itl.p50<36ms broke (37.1 ms)."
    )
    assert "itl.p50<36ms" in summary.caption


def test_several_servers_are_not_told_as_one(sim):
    targets = [sim(pace=2), sim(pace=100)]
    result = llmload.run(
        target=targets, concurrency=2, requests=4, prompt_tokens=64, max_tokens=16, progress=False
    )
    document = document_of(result)
    text = " ".join(document.summary.sentences)
    assert "the 2 servers make" in text
    assert f"times as long on {targets[1]}" in text
    assert "2 servers" in document.subtitles[1]


def test_a_name_with_a_closing_tag_is_not_cut_as_a_path(sim):
    result = run(sim("--model", "<b>big</b> [red]x[/red]"), requests=1)
    assert document_of(result).subtitles[0].startswith("<b>big</b> [red]x[/red] on")


def test_without_a_lone_stream_none_is_claimed():
    assert answer(made(streams=4)).startswith("Each of 4 streams gets 100.0 tok/s")


@pytest.mark.parametrize(
    ("tok_s", "margin", "words"),
    [
        (98.0, None, "holds"),
        (99.0, 0.18, "goes to 99.0 ±18% tok/s"),
        (90.0, 0.15, "goes to 90.0 ±15% tok/s"),
        (120.0, None, "rises by 20%"),
        # Its margin is a share of its own speed, not of the first's.
        (40.0, 0.7, "falls by 60%"),
    ],
)
def test_a_change_with_context_is_told_only_beyond_the_noise(tok_s, margin, words):
    long = alone(4096, tok_s)
    long.set_total(Rate.within(tok_s, margin))
    assert f"one stream's speed {words}," in answer(alone(512, 100.0), long)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("failed", "The cell failed: requests failed. Read the error"),
        ("over_capacity", "Nothing was measured. Ask for smaller sizes."),
    ],
)
def test_a_run_with_no_figure_says_why(status, words):
    cell = replace(Place("decode", 512, 2).cell(status), findings=[Finding("request_errors", "x")])
    assert answer(cell).startswith(words)


def test_a_run_that_stopped_is_not_called_valid_as_a_whole():
    assert "but the run is incomplete. --resume" in answer(made(), state="interrupted")
    assert document_of(llmload.load("run")).summary.verdict.badge == "Incomplete"


def test_an_open_loop_is_told_from_the_due_time():
    latencies = {"ttft": Percentiles(p50=10.0), "ttft_from_due": Percentiles(p50=700.0, p99=900.0)}
    cell = made("load", None, rate=5.0, offered_rate=5.0, latencies=latencies)
    assert "TTFT from the due time is 700 ms at the median and 900 ms at p99." in answer(cell)


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_every_stored_run_opens_with_its_answer_and_fits(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    run = llmload.load(folder)
    document = document_of(run)
    said = " ".join(document.summary.paragraphs)
    assert not re.search("None|—", said)
    assert next(iter(json.loads(render(run, "json")).items())) == ("summary", said)
    text = render(run, "text")
    assert max(map(len, text.splitlines())) <= 80
    first_section = next(section.title for section in document.sections if section.printed())
    assert said in " ".join(text.partition(f"\n{first_section}\n")[0].split())
    assert len(render(run, "brief").splitlines()) <= 40


def test_every_finding_that_can_spoil_a_cell_has_a_cause_in_words():
    manual = (TESTS.parent / "docs/findings.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|[^|\n]*\|[^|\n]*\| ([^|\n]*) \|[^|\n]*\|$", manual, re.M)
    assert {code for code, is_suspect in rows if is_suspect != "no"} == set(CAUSES)


def test_a_finding_of_a_whole_phase_is_said_once():
    cold = [replace(cell, findings=[Finding("unsteady", "Drift.")]) for cell in full_matrix(2, 3)]
    assert render(stored(made("prefill", 1), *cold), "text").count("unsteady") == 1


def test_findings_that_differ_only_in_their_evidence_are_said_once():
    messages = ["1 stream went silent at 7. Try x.", *["3 streams went silent at 9. Try x."] * 2]
    cells = [
        suspect(made(streams=streams), "silent_streams", message)
        for streams, message in enumerate(messages, 1)
    ]
    assert render(stored(*cells, made(streams=8)), "md").count("Try x.") == 1


def test_a_comparison_keeps_its_fields_and_does_not_judge_a_run_with_no_shared_cell():
    pinned = TESTS / "fixtures" / "pinned"
    compared = llmload.compare(pinned / "precision", pinned / "short-window", pinned / "turns")
    assert "Not every run could be judged." in " ".join(compared.report.split())
    assert list(asdict(compared)) == ["changes", "failures", "warnings", "report", "outcome"]


def test_a_comparison_opens_with_its_gate_and_says_a_shared_reason_once():
    def precise(speed):
        cells = full_matrix(speed=speed)
        for cell in cells:
            cell.set_total(Rate.within(cell.total_tok_s, 0.005))
        return cells

    runs = stored(*precise(100.0), name="a"), stored(*precise(80.0), name="b")
    compared = llmload.compare(*runs, fail_on_regression="5%", format="brief")
    assert "B changes the speed by -20.0% at the median" in compared.report
    assert "of 48 cells: 48 worse" in compared.report
    assert "**The gate at 5% failed.**" in compared.report
    assert compared.report.count("20.0% slower") == 1
    assert len(compared.failures) == 48
    assert len(llmload.compare(*runs, *[runs[1]] * 40, format="brief").report.splitlines()) <= 40


def compared(before, after, **info):
    for cell in (*before, *after):
        cell.set_total(Rate.within(cell.total_tok_s, 0.005))
    runs = stored(*before, name="a"), stored(*after, name="b", **info)
    return llmload.compare(*runs, fail_on_regression="5%", format="brief").report


def test_a_comparison_says_which_cells_its_range_leaves_out_and_what_else_got_worse():
    spoilt = suspect(alone(1024, 30.0), "buffered")
    brief = compared([alone(512, 100.0), alone(1024, 100.0)], [alone(512, 100.0), spoilt])
    assert "in the 1 cell whose speed can be judged, changes the speed by +0.0%" in brief
    assert "But 1K × 1 was valid, and in b is now suspect." in brief
    assert "!-70.0%" in brief


def test_a_comparison_shows_prefill_and_names_both_models():
    before, after = (
        [alone(512, 100.0), made("prefill", 1, 512, total_tok_s=tok_s)] for tok_s in (900.0, 450.0)
    )
    brief = compared(before, after, model=replace(STORED_INFO.model, title="other-model"))
    assert "server against other-model on" in brief.splitlines()[0]
    assert re.search(r"\| 512 \|.*\+0\.0%.*\|.*-50\.0%", brief)
