"""`compare`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from llmload.analysis.comparison import compare_cells, gate_failures
from llmload.api.signatures import explains_mistakes
from llmload.base.errors import UsageError
from llmload.model.settings.results import COMPARISON_FORMATS, CompareSettings
from llmload.reports.comparison_report import ComparedPair, change_as_row, render_comparison
from llmload.reports.differences import differences
from llmload.reports.formats import choose_format, save_report
from llmload.store.run import Run, cells_of, info_of

_RunOrPath = Run | str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    """What `llmload.compare` found."""

    #: A row for each cell of each later run, which the column `run` names.
    changes: pa.Table
    #: Why the gate failed, or that there was nothing to compare.
    failures: list[str]
    #: Of runs that were measured by unlike methods.
    warnings: list[str]
    #: In the format that was asked for.
    report: str = field(repr=False)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def outcome(self) -> str:
        """`passed` or `failed`."""
        return "passed" if self.passed else "failed"


def _pair(a: Run, b: Run, gate: float | None) -> ComparedPair:
    changes = compare_cells(cells_of(a), cells_of(b))
    return ComparedPair(
        a=str(a.path),
        b=str(b.path),
        gate=gate,
        changes=changes,
        failures=gate_failures(changes, gate, str(a.path), str(b.path)),
        differences=differences(info_of(a), info_of(b)),
    )


def _opened(run: _RunOrPath) -> Run:
    if isinstance(run, Run):
        return run
    if not isinstance(run, str | os.PathLike):
        raise UsageError("compare takes each run as an argument of its own: a path, or a Run.")
    return Run(run)


def perform_compare(runs: Sequence[_RunOrPath], settings: CompareSettings) -> Comparison:
    form = choose_format(settings.format, settings.out, COMPARISON_FORMATS)
    baseline, *others = map(_opened, runs)
    pairs = [_pair(baseline, other, settings.fail_on_regression) for other in others]
    report = render_comparison(info_of(baseline), pairs, form)
    if settings.out:
        save_report(report, settings.out)
    rows = [{"run": pair.b, **change_as_row(change)} for pair in pairs for change in pair.changes]
    return Comparison(
        changes=pa.Table.from_pylist(rows),
        failures=[failure for pair in pairs for failure in pair.failures],
        warnings=[warning for pair in pairs for warning in pair.warnings],
        report=report,
    )


@explains_mistakes
def compare(
    a: _RunOrPath,
    b: _RunOrPath,
    *more: _RunOrPath,
    fail_on_regression: float | str | None = None,
    format: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Sets each later run against the first, cell by cell.

    With `fail_on_regression`, such as "5%", a run fails on a slowdown beyond that and the noise,
    or on a cell that is no longer valid. That is a result, not an exception. `format` is that of
    the report (text, md, html or json), and `out` a file to write it to.
    """
    settings = CompareSettings(fail_on_regression=fail_on_regression, format=format, out=out)
    return perform_compare([a, b, *more], settings)
