"""A tuning's answer, in a few sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from llmload.base.units import show_count
from llmload.model.configuration_names import Names
from llmload.model.tuning import Standing, Status, TuneInfo
from llmload.reports.tuning.words import show_interval, with_unit

_MOST_NAMED = 4
_WHY_NOT = {
    "partial": "could not run every cell",
    "suspect": "is suspect",
    "missed": "missed an objective",
    "failed": "failed once",
}
_COUNTED: dict[Status, str] = {
    "partial": "could not run every cell",
    "suspect": "suspect",
    "missed": "missed an objective",
    "failed": "failed",
    "not_run": "not launched",
}


def _listed(texts: Sequence[str], separator: str) -> str:
    more = f"{separator}and {len(texts) - _MOST_NAMED} more" if texts[_MOST_NAMED:] else ""
    return separator.join(texts[:_MOST_NAMED]) + more


def _margin_of_victory(info: TuneInfo, winner: Standing, names: Names) -> Iterator[str]:
    rivals = [row for row in info.ranking if row.rank and row is not winner]
    tied = [names.of(row.values) for row in rivals if row.tied]
    is_measured = bool(info.noise and info.noise.degrees)
    noise = "the noise between launches" if is_measured else "an assumed noise"
    if tied:
        others = show_count(len(tied), "other")
        yield f"It is tied with {others}, within {noise}: {_listed(tied, '; ')}."
    elif rivals:
        ratio = (winner.figure or 0) / (rivals[0].figure or math.inf)
        lead = f"{1 - ratio:.1%} under" if info.goal.is_minimised else f"{ratio - 1:.1%} over"
        yield f"That is {lead} the next, {names.of(rivals[0].values)}, and beyond {noise}."
    elif len(info.ranking) > 1:
        yield "No other configuration is valid."


def _cautions(info: TuneInfo, winner: Standing, names: Names) -> Iterator[str]:
    sign, figure = info.goal.sign, winner.figure or 0
    ahead = [
        row
        for row in info.ranking
        if not row.rank and row.figure and sign * row.figure > sign * figure
    ]
    for row in ahead[:_MOST_NAMED]:
        yield (
            f"{names.of(row.values)} showed {with_unit(row.figure, info.unit)}, but "
            f"{_WHY_NOT[row.status]}, so it cannot win."
        )
    if winner.counted < winner.launches:
        yield f"Its figure rests on {winner.counted} of its {winner.launches} launches."
    if winner.lacks:
        yield (
            f"The best could not run {show_count(len(winner.lacks), 'cell')} that another could, "
            f"so the ranking leaves out {_listed(winner.lacks, ', ')}."
        )
    others_lack = {cell for row in info.ranking if row.rank for cell in row.lacks}
    if more := sorted(others_lack - set(winner.lacks)):
        yield f"The ranking leaves out {_listed(more, ', ')}, which some others could not run."
    if winner.interval and None in winner.interval:
        yield "Its search reached no limit of the server's, so it may carry more. Raise --max."


def _tally(info: TuneInfo) -> str:
    counts = Counter(row.status for row in info.ranking)
    parts = [f"{counts[status]} {words}" for status, words in _COUNTED.items() if counts[status]]
    of_all = show_count(len(info.ranking), "configuration")
    return f"Of {of_all}: {', '.join(parts)}." if parts else ""


def winner_in_words(info: TuneInfo, names: Names) -> list[str]:
    winner = info.winner
    if winner is None:
        return ["There is no winner: no configuration has a valid result."]
    figure = f"{with_unit(winner.figure, info.unit)} ({show_interval(winner)})"
    best = f"Best: {names.of(winner.values)}, with" if names.varied else "The server has"
    return [f"{best} {figure}.", *_margin_of_victory(info, winner, names)]


def reservations(info: TuneInfo, names: Names) -> list[str]:
    sentences = [*_cautions(info, info.winner, names)] if info.winner else []
    sentences.append(_tally(info))
    if any("imprecise" in (row.reason or "") for row in info.ranking):
        sentences.append("Some launches were too short to be precise. Raise --duration.")
    if info.budget_ran_out:
        sentences.append("The budget ran out with launches still due. --resume makes them.")
    return list(filter(None, sentences))
