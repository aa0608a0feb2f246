"""A tuning's answer, and what the short formats show of it."""

from llmload.base.units import show_change, show_count
from llmload.model.configuration_names import Names
from llmload.model.tuning import Status, TuneInfo
from llmload.reports.cells import SUSPECT_MARK
from llmload.reports.document import Headline, Look, Summary, Table, Verdict
from llmload.reports.summary.figures import bars_of, credit_to
from llmload.reports.tuning import words
from llmload.reports.tuning.verdict import reservations, winner_in_words

_LOOKS: dict[Status, Look] = {"valid": "valid", "suspect": "suspect", "not_run": "skipped"}


def _verdict(info: TuneInfo, names: Names) -> Verdict:
    said = " ".join(reservations(info, names))
    if info.winner is None:
        return Verdict("failed", "No winner", said, "The report says why.")
    suspect = sum(row.status == "suspect" for row in info.ranking)
    advice = "The whole report ends with the winning command."
    if info.state != "complete":
        return Verdict("suspect", "Incomplete", said, advice)
    if suspect:
        return Verdict("suspect", f"{suspect} suspect of {len(info.ranking)}", said, advice)
    badge = "Tied" if any(row.tied for row in info.ranking) else "Clear winner"
    if len(info.ranking) == 1:
        badge = "Valid"
    return Verdict("valid", badge, said or "Every configuration is valid.", advice)


def _headlines(info: TuneInfo, names: Names) -> list[Headline]:
    winner = info.winner
    if winner is None or winner.figure is None:
        return []
    ranked = [row for row in info.ranking if row.rank and row.figure and row is not winner]
    headlines = [
        Headline("Best", words.show_figure(winner.figure), info.unit, names.of(winner.values))
    ]
    if ranked:
        lead = show_change(winner.figure / (ranked[0].figure or 1) - 1)
        tied = "tied with " if ranked[0].tied else ""
        headlines.append(Headline("Against the next", lead, "", tied + names.of(ranked[0].values)))
    launches = f"in {show_count(len(info.launches), 'launch', 'launches')}"
    return [
        *headlines,
        Headline("Tried", f"{len(info.ranking):,}", "", f"configurations, {launches}"),
    ]


def _picture(info: TuneInfo, names: Names) -> Table:
    rows = [
        [
            names.of(row.values),
            (SUSPECT_MARK if row.status == "suspect" else "") + words.show_figure(row.figure),
            words.show_interval(row),
            words.standing(info, row),
        ]
        for row in info.ranking
    ]
    headers = ["Configuration", info.unit or "Figure", "95% interval", "Status"]
    looks = [_LOOKS.get(row.status, "failed") for row in info.ranking]
    bars = bars_of([row.figure for row in info.ranking], looks)
    return Table(headers, rows, words=(0, 3), bars=bars)


def tuning_summary(info: TuneInfo, names: Names) -> Summary:
    return Summary(
        winner_in_words(info, names),
        _verdict(info, names),
        _headlines(info, names),
        _picture(info, names),
        f"By {words.goal_in_words(info)}",
        [f"{names.of(row.values)}: {row.reason}" for row in info.ranking if row.reason],
        credit_to(info.tool, info.started),
    )
