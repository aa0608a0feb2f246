"""`compare`."""

import os
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field

import pyarrow as pa

from llmload.analysis.comparison.change import DEFAULT_THRESHOLD
from llmload.analysis.comparison.figures import Figures, figures_of
from llmload.analysis.comparison.gate import Gate, Side, compare_runs, outcome_of_all
from llmload.api.signatures import explains_mistakes
from llmload.base.errors import LlmloadError, UsageError
from llmload.base.units import show_count
from llmload.model.records import Records
from llmload.model.settings.results import COMPARISON_FORMATS, CompareSettings
from llmload.reports.comparison.data import (
    ComparedPair,
    as_data,
    as_table,
    run_labels,
    warnings_of_all,
)
from llmload.reports.comparison.differences import differences
from llmload.reports.comparison.document import comparison_document
from llmload.reports.data import as_json
from llmload.reports.document import Document
from llmload.reports.formats import (
    CARD,
    CARD_NEEDS_A_FILE,
    choose_format,
    draw_card,
    render_document,
    save_report,
)
from llmload.store import reader
from llmload.store.layout import CellFiles
from llmload.store.run import Run, cells_of, info_of

_RunOrPath = Run | str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    """What `llmload.compare` found."""

    #: A row for each cell and each search's answer. The column `run` names the later run.
    changes: pa.Table
    #: Why the gate failed, or that there was nothing to compare.
    failures: list[str]
    #: Of runs that were measured by unlike methods, or whose records cannot be read.
    warnings: list[str]
    #: In the format that was asked for; for a card, as text.
    report: str = field(repr=False)
    #: `passed`, `failed` or `inconclusive`.
    outcome: str
    #: For a notebook. It is no field, so `asdict` and `fields` give only the public ones.
    _document: InitVar[Document | None] = None

    def __post_init__(self, _document: Document | None) -> None:
        vars(self)["_document"] = _document

    def _repr_html_(self) -> str | None:
        from llmload.reports import page

        document = vars(self)["_document"]
        return page.render_for_notebook(document) if document else None

    @property
    def passed(self) -> bool:
        """Whether the command would exit 0. Without `strict`, an inconclusive outcome does."""
        return not self.failures


def _side(run: Run) -> Side:
    figures: list[Figures] = []
    unread = []
    for cell in cells_of(run):
        if cell.earlier_try:
            continue
        try:
            figures.append(figures_of(cell, reader.read_records(CellFiles(run.path, cell.cell_id))))
        except LlmloadError as error:
            unread.append(error)
            figures.append(figures_of(cell, Records(lambda: iter(()))))
    warning = None
    if unread:
        warning = (
            f"{run.path} is compared without the requests of {show_count(len(unread), 'cell')}, "
            f"so some margins are assumed: {unread[0]}"
        )
    return Side(str(run.path), info_of(run), figures, warning)


def _gate(settings: CompareSettings) -> Gate:
    share = settings.fail_on_regression
    return Gate(DEFAULT_THRESHOLD if share is None and settings.strict else share, settings.strict)


def _opened(run: _RunOrPath) -> Run:
    if isinstance(run, Run):
        return run
    if not isinstance(run, str | os.PathLike):
        raise UsageError("compare takes each run as an argument of its own: a path, or a Run.")
    return Run(run)


def perform_compare(runs: Sequence[_RunOrPath], settings: CompareSettings) -> Comparison:
    form = choose_format(settings.format, settings.out, COMPARISON_FORMATS)
    if form == CARD and not settings.out:
        raise UsageError(CARD_NEEDS_A_FILE)
    baseline, *others = (_side(_opened(run)) for run in runs)
    baseline_label, *labels = run_labels([side.info for side in (baseline, *others)])
    pairs = [
        ComparedPair(
            baseline_label=baseline_label,
            label=label,
            change=compare_runs(baseline, other, _gate(settings)),
            differences=differences(baseline.info, other.info),
            warnings_of_runs=[side.warning for side in (baseline, other) if side.warning],
        )
        for label, other in zip(labels, others, strict=True)
    ]
    document = comparison_document([side.info for side in (baseline, *others)], pairs)
    if form == "json":
        report = as_json(document.summary, as_data(pairs))
    else:
        report = render_document(document, "text" if form == CARD else form)
    if settings.out:
        save_report(draw_card(document) if form == CARD else report, settings.out)
    return Comparison(
        changes=as_table(pairs),
        failures=[failure for pair in pairs for failure in pair.change.failures],
        warnings=warnings_of_all(pairs),
        report=report,
        outcome=outcome_of_all(pair.change for pair in pairs),
        _document=document,
    )


@explains_mistakes
def compare(
    a: _RunOrPath,
    b: _RunOrPath,
    *more: _RunOrPath,
    fail_on_regression: float | str | None = None,
    strict: bool = False,
    format: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Sets each later run against the first, cell by cell.

    Each is better, worse, the same or inconclusive. With `fail_on_regression`, such as "5%", a run
    fails if any is worse, and with `strict` also if any is inconclusive. That is a result, not an
    exception. `format` is that of the report (text, md, brief, html, json or card), and `out` a
    file for it.
    """
    settings = CompareSettings(
        fail_on_regression=fail_on_regression, strict=strict, format=format, out=out
    )
    return perform_compare([a, b, *more], settings)
