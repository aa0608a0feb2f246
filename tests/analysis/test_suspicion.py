"""Which findings made a cell suspect, in stored rows and in rows judged again."""

import llmload
import pytest
from llmload.analysis.suspicion import suspect_for
from llmload.experiments.format_1 import keep_what_was_found
from llmload.model.cell import Finding, Place
from llmload.reports.formats import render
from llmload.store.run import cells_of
from support import TESTS


def test_a_row_lists_only_the_findings_that_undermine_it(tmp_path):
    llmload.analyse(TESTS / "fixtures" / "pinned" / "preempted", out=tmp_path / "again")
    cells = {cell.cell_id: cell for cell in cells_of(llmload.load(tmp_path / "again"))}
    assert "unsteady" in cells["decode-512-2"].codes
    assert cells["decode-512-2"].suspect_for == ["silent_streams", "preempted", "imprecise"]
    assert '""silent_streams"", ""preempted""' in render(llmload.load(tmp_path / "again"), "csv")


@pytest.mark.parametrize(
    ("not_run", "status", "causes"),
    [("client_lag", "suspect", {"client_lag"}), ("cache_cold", "valid", set())],
)
def test_an_older_row_keeps_a_cause_that_cannot_be_checked_again(not_run, status, causes):
    stored, judged = (Place("decode", 512, 1).cell(one) for one in ("suspect", "valid"))
    stored.findings = [Finding(code, "") for code in ("client_lag", "cache_cold")]
    judged.unchecked = [Finding(not_run, "")]
    keep_what_was_found(judged, stored)
    assert (judged.status, suspect_for(judged)) == (status, causes)
