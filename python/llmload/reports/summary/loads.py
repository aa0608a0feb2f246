"""The answer of a `run` or a `search`."""

from collections.abc import Sequence
from dataclasses import replace

from llmload.analysis.search import bracket, fell_behind, load_of, what_broke
from llmload.base.units import MISSING, show_count, show_ms, show_number
from llmload.model.cell import MEASURED, Cell, Percentiles
from llmload.model.info import RunInfo, SearchResult
from llmload.reports import findings
from llmload.reports.cells import (
    Columns,
    load_result,
    show_rate,
    show_tok_s,
    status_in_words,
    sustained,
    sustained_tok_s,
    table_of_known,
)
from llmload.reports.document import Headline, Look, Summary, Table
from llmload.reports.summary.figures import (
    bars_of,
    believable,
    best_total,
    capitalised,
    credit,
    doubt,
    look_of,
    marked,
)
from llmload.reports.summary.verdict import verdict

_AFTER_A_RUN = "For the highest load that keeps an objective, run `llmload search` with --slo."
_AFTER_A_SEARCH = "To find the launch that carries the most, give this search to `llmload tune`."
_WHEN_HELD_BACK = "Raise --max-in-flight, or lower the rate."
_WHEN_OVERLOADED = "For the rate that it can keep, run `llmload search` with --by rate."
_WHEN_BOUNDED = "It may carry more: raise the bound, and search again."
_WHEN_NONE_PASSED = "Loosen the objective, or lighten the workload."
_WHEN_CLIENT_LAGGED = "Give llmload more cores, and search again."
#: The answer names a server whose median request takes this many times as long as another's.
_UNEVEN_SERVERS = 1.5


def _since(cell: Cell) -> str:
    """Follows the name of a wait."""
    from_due = cell.latency("latency_from_due" if cell.is_of_embeddings else "ttft_from_due")
    is_open_loop = cell.offered_rate is not None and from_due.p50 is not None
    return " from the due time" if is_open_loop else ""


def _wait(cell: Cell) -> tuple[str, Percentiles]:
    """What a user waits for first, and its name. An open loop counts from the due time."""
    name, latency = ("Latency", "latency") if cell.is_of_embeddings else ("TTFT", "ttft")
    from_due = cell.latency(f"{latency}_from_due")
    return name, from_due if _since(cell) else cell.latency(latency)


def _inside_a_sentence(name: str) -> str:
    return name if name.isupper() else name.lower()


def _at(cell: Cell) -> str:
    if cell.rate:
        return f"at {cell.label}"
    return f"with {cell.label}" if cell.concurrency else "on the trace's schedule"


def _output(cell: Cell) -> str:
    if cell.is_of_embeddings:
        return f"{show_number(cell.input_rate)} inputs a second{doubt(cell)}"
    steady = "a steady " if sustained(cell) != cell.total else ""
    return f"{steady}{show_tok_s(sustained(cell))} tok/s{doubt(cell)}"


def _one_load(cell: Cell) -> list[str]:
    verb = "embed" if cell.is_of_embeddings else "make"
    servers = len(cell.targets or [])
    who = f"the {servers} servers {verb}" if servers > 1 else f"the server {verb}s"
    sentence = f"{capitalised(_at(cell))}, {who} {_output(cell)}"
    if cell.per_request_tok_s:
        sentence += f", and each request gets {show_number(cell.per_request_tok_s)} tok/s"
    name, wait = _wait(cell)
    if wait.p50 is None:
        return [f"{sentence}."]
    waits = f"{show_ms(wait.p50)} at the median and {show_ms(wait.p99)} at p99"
    return [f"{sentence}.", f"{name}{_since(cell)} is {waits}."]


def _curve(loads: Sequence[Cell], best: Cell, best_is: str) -> list[str]:
    lightest, heaviest = loads[0], loads[-1]
    name, first_wait = _wait(lightest)
    changes = []
    if lightest.per_request_tok_s and heaviest.per_request_tok_s:
        changes.append(
            f"each request's speed goes from {show_number(lightest.per_request_tok_s)} "
            f"to {show_number(heaviest.per_request_tok_s)} tok/s"
        )
    if first_wait.p99 is not None:
        tails = f"{show_ms(first_wait.p99)} to {show_ms(_wait(heaviest)[1].p99)}"
        changes.append(f"p99 {_inside_a_sentence(name)}{_since(lightest)} goes from {tails}")
    sentences = [f"The {best_is} is {_output(best)}, {_at(best)}."]
    if changes:
        sentences.append(f"From {lightest.label} to {heaviest.label}, {', and '.join(changes)}.")
    return sentences


def _uneven_servers(cell: Cell) -> list[str]:
    times_ms = {one.target: one.latency_p50_ms for one in cell.targets or [] if one.latency_p50_ms}
    if not times_ms:
        return []
    slowest = max(times_ms, key=times_ms.__getitem__)
    ratio = times_ms[slowest] / min(times_ms.values())
    if ratio < _UNEVEN_SERVERS:
        return []
    return [f"A request takes {ratio:.1f} times as long on {slowest} as on the fastest server."]


def _first_behind(cells: Sequence[Cell]) -> list[str]:
    for cell in filter(fell_behind, cells):
        if "overloaded" in cell.codes:
            pace = f"completed {show_rate(cell.request_rate)} requests a second"
            it = f"{capitalised(_at(cell))} it" if len(cells) > 1 else "It"
            return [f"{it} could not keep up, and {pace}."]
        pace = f"{show_rate(cell.achieved_rate)} a second, not {show_rate(cell.offered_rate)}"
        return [f"Requests were sent at only {pace}."]
    return []


def _objectives(cells: Sequence[Cell]) -> list[str]:
    judged = [cell for cell in cells if cell.objectives]
    missing = [cell for cell in judged if cell.missed_objectives]
    if not missing:
        return ["Every objective was kept."] if judged else []
    first = missing[0]
    where = f"{capitalised(_at(first))}, " if len(judged) > 1 else "An objective was missed: "
    return [f"{where}{what_broke(first)}."]


def _headlines_of(cell: Cell, total_name: str) -> list[Headline]:
    if cell.is_of_embeddings:
        figure, unit = show_number(cell.input_rate), "inputs/s"
    else:
        figure, unit = show_tok_s(sustained(cell)), "tok/s"
    each = f" · {show_number(cell.per_request_tok_s)} each" if cell.per_request_tok_s else ""
    headlines = [Headline(total_name, marked(cell, figure), unit, _at(cell) + each)]
    name, wait = _wait(cell)
    if wait.p50 is not None:
        median = marked(cell, show_ms(wait.p50).removesuffix(" ms"))
        tail = ", ".join(filter(None, [f"{show_ms(wait.p99)} at p99", _since(cell).strip()]))
        headlines.append(Headline(f"Median {_inside_a_sentence(name)}", median, "ms", tail))
    return headlines


def _result(cell: Cell, *, is_a_search: bool) -> str:
    if result := load_result(cell, is_a_search=is_a_search):
        return result.capitalize() + (", suspect" if doubt(cell) else "")
    return status_in_words(cell).capitalize()


def _picture(cells: Sequence[Cell], search: SearchResult | None) -> Table | None:
    def speed(cell: Cell) -> str:
        return marked(cell, show_tok_s(sustained(cell))) if cell.total else MISSING

    label: Columns[Cell] = {"Load": lambda cell: cell.label}
    has_users = bool(search and search.user)
    if has_users:
        label = {"Users": lambda cell: f"{cell.concurrency:,}"}
    embeds = any(cell.is_of_embeddings for cell in cells)
    wait = "Latency" if embeds else "TTFT"
    columns: Columns[Cell] = {
        "Input tok/s" if embeds else "Total tok/s": speed,
        "Each": lambda cell: show_number(cell.per_request_tok_s),
        "Slowest tenth": lambda cell: show_number(cell.speed_p10_tok_s if has_users else None),
        f"{wait} p50": lambda cell: show_ms(_wait(cell)[1].p50),
        f"{wait} p99": lambda cell: show_ms(_wait(cell)[1].p99),
        "Result": lambda cell: _result(cell, is_a_search=search is not None),
    }
    looks: list[Look] = [
        "failed" if search and what_broke(cell) and not doubt(cell) else look_of(cell)
        for cell in cells
    ]
    for shown in table_of_known(cells, label, columns):
        words = (0, len(shown.headers) - 1)
        return replace(shown, words=words, bars=bars_of([*map(sustained_tok_s, cells)], looks))
    return None


def _run_summary(cells: Sequence[Cell]) -> Summary:
    loads = believable(cells)
    if not loads:
        return Summary(_objectives(cells))
    best = max(loads, key=lambda cell: sustained_tok_s(cell) or 0)
    best_is = best_total(best, cells)
    sentences = _one_load(best) if len(loads) == 1 else _curve(loads, best, best_is)
    sentences += _uneven_servers(best)
    headlines = _headlines_of(best, "Total" if len(cells) == 1 else capitalised(best_is))
    requests = marked(best, show_rate(best.request_rate))
    headlines.append(Headline("Completed", requests, "req/s", _at(best)))
    return Summary([*sentences, *_first_behind(cells), *_objectives(cells)], headlines=headlines)


def _so_far(search: SearchResult, cells: Sequence[Cell]) -> list[str]:
    judged = {load_of(cell): cell for cell in cells if cell.status in MEASURED}
    passed, failed = bracket(list(judged.values()))

    def name(load: float) -> str:
        return show_count(int(load), search.user) if search.user else judged[load].label

    known = [f"{name(passed)} passed"] if passed else []
    known += [f"at {name(failed)} {what_broke(judged[failed])}"] if failed else []
    return [f"So far, {', and '.join(known)}."] if known else []


def _search_summary(search: SearchResult, cells: Sequence[Cell]) -> Summary:
    if not search.answer:
        return Summary(["The search stopped before it had an answer.", *_so_far(search, cells)])
    best = next((cell for cell in cells if load_of(cell) == search.best), None)
    unit = "users" if search.user else "at once" if search.by == "concurrency" else "req/s"
    if best is None:
        return Summary([search.answer], headlines=[Headline("Carries", "0", unit)])
    objectives = [one.objective for one in best.objectives or [] if not one.is_of_errors]
    carries = Headline(
        "Carries" if search.limited_by == "objective" else "Carries at least",
        marked(best, f"{search.best:,g}"),
        unit,
        ", ".join(objectives),
    )
    return Summary([search.answer], headlines=[carries, *_headlines_of(best, "Total there")])


def _next_step(search: SearchResult | None, cells: Sequence[Cell]) -> str:
    if search is None:
        for cell in filter(fell_behind, cells):
            return _WHEN_OVERLOADED if "overloaded" in cell.codes else _WHEN_HELD_BACK
        return _AFTER_A_RUN if cells and load_of(cells[0]) else ""
    if search.limited_by == "client":
        return _WHEN_CLIENT_LAGGED
    if not search.best:
        return _WHEN_NONE_PASSED
    return _WHEN_BOUNDED if search.limited_by == "bound" else _AFTER_A_SEARCH


def _caption(info: RunInfo, cells: Sequence[Cell]) -> str:
    objectives = (info.method or {}).get("Objectives")
    parts = [f"The loads that were tried, against {objectives}" if objectives else "Each load"]
    if any(sustained(cell) != cell.total for cell in cells):
        parts.append("steady rates where they are known")
    if any(map(_since, cells)):
        parts.append("waits from the due time")
    return " · ".join(parts)


def load_summary(info: RunInfo, every_try: Sequence[Cell], latencies: Table | None) -> Summary:
    """`latencies` is the picture of a lone load."""
    cells = sorted((cell for cell in every_try if not cell.earlier_try), key=load_of)
    search = info.search
    return replace(
        _search_summary(search, cells) if search else _run_summary(cells),
        verdict=verdict(info, cells, "load", _next_step(search, cells)),
        picture=latencies or _picture(cells, search),
        caption="Its latencies" if latencies else _caption(info, cells),
        points=findings.in_lines(cells),
        credit=credit(info),
    )
