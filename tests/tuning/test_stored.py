"""A stored tuning: it opens, is rendered in every format, and resumes."""

import csv
import io
import json
import shutil
from pathlib import Path

import llmload
import pytest
from llmload.reports.tuning.formats import render
from support import TESTS, cli, refusal

STORED = TESTS / "fixtures" / "tuning-format-1"
WINNING_COMMAND = "llmload sim --port 8000 --step-ms 4"


@pytest.fixture
def copy():
    return Path(shutil.copytree(STORED, "tuned"))


def test_it_opens_whole():
    tuning = llmload.Tuning(STORED)
    assert (tuning.best, tuning.command) == ({"step": "4", "extra": ""}, WINNING_COMMAND)
    statuses = [row["status"] for row in tuning.ranking]
    assert statuses == ["valid", "valid", "suspect", "suspect", "failed", "failed"]
    runs = [llmload.load(STORED / run) for row in tuning.ranking for run in row["runs"]]
    assert [run.requests.num_rows for run in runs] == [24] * 6


def test_the_report_begins_with_the_answer_and_ends_with_the_command():
    report = cli("report", STORED).stdout
    assert "Best: step=4, extra=(none), with 394.0 tok/s" in report.split("Ranking")[0]
    assert "beyond the noise" in report
    assert "The end of launches/003/server.log:\n    Error: No such option" in report
    assert report.splitlines()[-1].strip() == WINNING_COMMAND


def test_values_stay_text_in_every_format():
    tuning = llmload.Tuning(STORED)
    for form in ("md", "html"):
        report = render(tuning, form)
        assert "<b>small" not in report
        assert "--bogus=<i>" not in report
    rows = list(csv.DictReader(io.StringIO(render(tuning, "csv"))))
    assert (rows[0]["rank"], rows[0]["command"]) == ("1", WINNING_COMMAND)
    assert rows[-1]["values.extra"] == "'--bogus=<i>x</i>"
    data = json.loads(render(tuning, "json"))
    assert data.pop("summary").startswith("Best: step=4")
    assert data == tuning.info


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows[1].update(tied=True), "It is tied with 1 other"),
        (lambda rows: rows[2].update(figure=999), "showed 999 tok/s, but is suspect"),
        (lambda rows: rows[0].update(lacks=["64K × 8"]), "leaves out 64K × 8"),
        (lambda rows: rows[0].update(interval=[9, None]), "Raise --max"),
        (lambda rows: [row.update(rank=None) for row in rows], "There is no winner"),
    ],
)
def test_the_answer_says_what_weakens_it(change, words):
    tuning = llmload.Tuning(STORED)
    change(tuning.info["ranking"])
    assert words in render(tuning, "md")


def test_a_resume_with_nothing_due_launches_nothing_and_ranks_alike(copy):
    stored = llmload.Tuning(STORED)
    again = llmload.tune(out=copy, resume=True, progress=False)
    assert len(again.info["launches"]) == len(stored.info["launches"])
    assert again.best == stored.best
    for new, old in zip(again.ranking, stored.ranking, strict=True):
        assert (new["values"], new["figure"]) == (old["values"], pytest.approx(old["figure"]))


def test_a_tuning_is_not_taken_for_a_run_or_written_over(copy):
    assert "launches/" in refusal("analyse", copy, code=2)
    assert "holds a tuning" in refusal("run", "--out", copy, code=2)
    assert "holds a tuning" in refusal("tune", "--serve", "e {port}", "--out", copy, "run", code=2)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format_version": 99}, "Upgrade it"), ({"settings": {}}, "damaged")],
)
def test_a_file_that_cannot_be_read_is_named(copy, change, words):
    (copy / "tune.json").write_text(json.dumps(llmload.Tuning(copy).info | change))
    with pytest.raises(llmload.LlmloadError, match=words):
        llmload.Tuning(copy)
