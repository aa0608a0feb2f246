"""The report of `compare`: what differs between the runs, and what changed in each cell."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

from llmload.analysis.comparison.cells import CellChange, is_of_the_tail, name_of_wait
from llmload.analysis.comparison.change import Change
from llmload.base.units import MISSING, show_change, show_ms, show_number, show_percent, show_size
from llmload.model.cell import Place
from llmload.model.descriptions import what_was_measured
from llmload.model.info import RunInfo
from llmload.reports.cells import SUSPECT_MARK
from llmload.reports.comparison.data import ComparedPair, warnings_of_all
from llmload.reports.comparison.summary import comparison_summary, tally
from llmload.reports.comparison.words import reasons
from llmload.reports.document import Block, Document, Matrix, Note, Section, Table, Tile
from llmload.reports.sections import SIMULATED
from llmload.reports.summary.figures import credit

_NOT_JUDGED = "not judged"
_PREFILL = "Prefill"
#: Each speed's name in a table, and what that means.
_SPEEDS = {
    "during_tok_s": ("during", "the background's tok/s during an injection"),
    "total_tok_s": ("total", "over the whole cell"),
    "total_tok_s_at_context": ("at context", "the total at the labelled context"),
    "steady_tok_s": ("steady", "the total while all of the load was on"),
    "per_request_tok_s": ("decode", "a request's, after its first token"),
    "end_to_end_tok_s": ("end to end", "a request's, from its due time"),
}
_Show = Callable[[float | None], str]


def _outcome(pair: ComparedPair, *, is_alone: bool) -> Section:
    """The answer has the tally of a lone pair."""
    change = pair.change
    lines = [] if is_alone else [tally(change)]
    if change.gate.share is not None:
        is_refused = change.outcome == "inconclusive" and change.failures
        refused = ", which --strict refuses" if is_refused else ""
        lines.append(f"Gate at {change.gate.share * 100:g}%: {change.outcome}{refused}.")
    return Section(f"{pair.label} = {change.b}", [*map(Note, [*lines, *reasons(change)])])


def _what_differs(pair: ComparedPair) -> Section:
    def shown(value: str | int | None) -> str:
        return MISSING if value is None else str(value)

    title = f"What differs in {pair.label}"
    if not pair.differences:
        return Section(title, [Note("Nothing that was recorded.")])
    rows = [[one.name, shown(one.a), shown(one.b)] for one in pair.differences]
    return Section(title, [Table(["", pair.baseline_label, pair.label], rows, words=(0, 1, 2))])


def _word(cell: CellChange) -> str:
    if cell.verdict == "lost":
        return f"now {cell.fate}"
    is_by_ttft = cell.outcome == cell.ttft.outcome != cell.speed.outcome
    if is_by_ttft:
        return f"{name_of_wait(cell.ttft)} {cell.outcome}"
    return cell.outcome or _NOT_JUDGED


def _of_figure(cell: CellChange, figure: Change) -> str:
    is_clear = figure.is_beyond_noise or not cell.are_both_valid
    return figure.outcome or (_NOT_JUDGED if is_clear else "no clear change")


def _tile(cell: CellChange | None) -> Tile:
    if cell is None or cell.outcome is None:
        return Tile(MISSING, look="skipped")
    is_in_doubt = cell.speed.size is not None and not cell.are_both_valid
    mark = SUSPECT_MARK if is_in_doubt else ""
    return Tile(mark + show_change(cell.speed.size), _word(cell), cell.outcome)


def _column_of(place: Place) -> str:
    return _PREFILL if place.phase == "prefill" else str(place.concurrency)


def _matrix(pair: ComparedPair) -> Matrix | None:
    """Prefill is its last column, since that can fail a gate too."""
    places = [cell.place for cell in pair.change.cells]
    levels = sorted({place.concurrency or 0 for place in places if place.phase == "decode"})
    if not levels:
        return None
    by_column = {
        (cell.place.context or 0, _column_of(cell.place)): cell for cell in pair.change.cells
    }
    columns = [*map(str, levels)]
    if any(place.phase == "prefill" for place in places):
        columns.append(_PREFILL)
    rows = [
        (show_size(context), [_tile(by_column.get((context, column))) for column in columns])
        for context in sorted({context for context, _ in by_column})
    ]
    return Matrix("Context", columns, rows)


def _decode(pair: ComparedPair) -> Section:
    matrix = _matrix(pair)
    return Section(
        f"Sustained decode in {pair.label}",
        [matrix] if matrix else [],
        f"The change in tok/s from {pair.baseline_label}, and the outcome of the whole cell. "
        f"{SUSPECT_MARK} marks a cell that is not valid in both runs.",
    )


def _figure_table(
    pair: ComparedPair, named: Sequence[tuple[str, Change, str]], show: _Show
) -> list[Block]:
    """`named` holds each row's name, its change and the word for its outcome."""
    rows = []
    for name, change, word in named:
        interval = f"{show_change(change.low)} to {show_change(change.high)}"
        figures = [show(change.a), show(change.b), show_change(change.size)]
        rows.append([name, *figures, MISSING if change.low is None else interval, word])
    headers = ["Cell", pair.baseline_label, pair.label, "Change", "95% interval", "Outcome"]
    return [Table(headers, rows, words=(0, 5))] if rows else []


def _speeds(pair: ComparedPair) -> Section:
    cells = [cell for cell in pair.change.cells if cell.speed.a or cell.speed.b]
    used = dict(_SPEEDS[cell.speed.metric] for cell in cells)
    named = []
    for cell in cells:
        figure = f", {_SPEEDS[cell.speed.metric][0]}" if len(used) > 1 else ""
        named.append((cell.place.label + figure, cell.speed, _of_figure(cell, cell.speed)))
    meanings = "; ".join(f"{name} ({meaning})" for name, meaning in used.items())
    caption = f"In tok/s: {meanings}. The interval is the noise around the change."
    return Section(f"Speed in {pair.label}", _figure_table(pair, named, show_number), caption)


def _ttfts(pair: ComparedPair) -> Section:
    cells = [cell for cell in pair.change.cells if cell.ttft.size is not None]
    named = []
    for cell in cells:
        figure = ", p90" if is_of_the_tail(cell.ttft) else ""
        named.append((cell.place.label + figure, cell.ttft, _of_figure(cell, cell.ttft)))
    caption = "The median, unless it says p90; in an open loop, from the due time."
    title = "Latency" if any(name_of_wait(cell.ttft) == "latency" for cell in cells) else "TTFT"
    return Section(f"{title} in {pair.label}", _figure_table(pair, named, show_ms), caption)


def _errors(pair: ComparedPair) -> Section:
    cells = [cell for cell in pair.change.cells if cell.errors.a or cell.errors.b]
    named = [(cell.place.label, cell.errors, cell.errors.outcome or _NOT_JUDGED) for cell in cells]
    return Section(
        f"Errors in {pair.label}",
        _figure_table(pair, named, partial(show_percent, decimals=1)),
        "The share of requests that failed. Its change is in points.",
    )


def _table_of_outcomes(pair: ComparedPair) -> Table | None:
    cells = sorted(
        pair.change.cells, key=lambda cell: cell.place.concurrency or cell.place.rate or 0
    )
    rows = [
        [
            cell.place.label,
            show_number(cell.speed.a),
            show_number(cell.speed.b),
            show_change(cell.speed.size),
            _word(cell),
        ]
        for cell in cells
    ]
    headers = ["Cell", pair.baseline_label, pair.label, "Change", "Outcome"]
    return Table(headers, rows, words=(0, 4)) if rows else None


def _what_was_compared(runs: Sequence[RunInfo]) -> list[str]:
    """The model and the engine, of each run where they differ."""
    lines = zip_longest(*map(what_was_measured, runs))
    return [" against ".join(dict.fromkeys(filter(None, line))) for line in lines]


def comparison_document(runs: Sequence[RunInfo], pairs: Sequence[ComparedPair]) -> Document:
    """The baseline is the first of the `runs`."""
    first = pairs[0]
    outcome = partial(_outcome, is_alone=len(pairs) == 1)
    parts: list[Callable[[ComparedPair], Section]] = [
        _decode,
        outcome,
        _what_differs,
        _speeds,
        _ttfts,
        _errors,
    ]
    is_simulated = any(run.engine.simulated for run in runs)
    picture = _matrix(first) or _table_of_outcomes(first)
    return Document(
        title="Comparison",
        subtitles=[
            *_what_was_compared(runs),
            f"{first.baseline_label} = {first.change.a}",
            *(f"{pair.label} = {pair.change.b}" for pair in pairs),
        ],
        sections=[part(pair) for pair in pairs for part in parts],
        warnings=[*([SIMULATED] if is_simulated else []), *warnings_of_all(pairs)],
        summary=comparison_summary(pairs, picture, credit(runs[-1])),
        is_simulated=is_simulated,
    )
