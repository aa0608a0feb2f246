"""The report of a tuning: the answer first, and the winning command last."""

import re
from collections import defaultdict

from llmload.base.secrets import REDACTED
from llmload.base.shell import with_home_variable
from llmload.base.units import MISSING, show_change, show_count, show_duration, show_number
from llmload.model.configuration_names import Names
from llmload.model.tuning import Effect, Launch, Standing, Status, TuneInfo
from llmload.reports import sections
from llmload.reports.cells import SUSPECT_MARK, Columns, show_ttft, table
from llmload.reports.document import (
    Block,
    Code,
    Details,
    Document,
    Facts,
    Log,
    Note,
    Section,
    Table,
)
from llmload.reports.tuning import charts, words
from llmload.reports.tuning.summary import tuning_summary
from llmload.reports.tuning.words import show_figure
from llmload.store.tuning import log_of

_STATES = {
    "running": "This tuning has not ended, or was killed. --resume continues it.",
    "interrupted": "This tuning was interrupted. --resume continues it.",
    "failed": "This tuning stopped on an error. --resume continues it.",
}
_MOST_SERVERS_NAMED = 3
_MOST_LAUNCHES_LISTED = 5
_MARKS: dict[Status | None, str] = {"suspect": SUSPECT_MARK, "failed": "x"}


def _launch_numbers(info: TuneInfo, row: Standing) -> str:
    own = [one for one in info.launches if one.configuration == row.configuration and one.status]
    if len(own) > _MOST_LAUNCHES_LISTED:
        return f"{len(own)} in all"
    return " ".join(f"{one.number}{_MARKS.get(one.status, '')}" for one in own)


def _ranking(info: TuneInfo, names: Names) -> Section:
    best = info.winner.figure if info.winner else None

    def value_of(name: str, row: Standing) -> str:
        return names.value(name, row.values[name]) if name in row.values else MISSING

    def behind(row: Standing) -> str:
        return show_change(row.figure / best - 1) if best and row.figure and row.rank != 1 else ""

    rows = [
        [
            str(row.rank or ""),
            *(value_of(name, row) for name in names.varied),
            show_figure(row.figure),
            words.show_interval(row),
            behind(row),
            _launch_numbers(info, row),
            words.standing(info, row),
        ]
        for row in info.ranking
    ]
    figures = [info.unit or "Figure", "95% interval", "To best", "Launch numbers"]
    headers = ["#", *names.varied, *figures, "Status"]
    in_words = (*range(1, len(names.varied) + 1), len(headers) - 2, len(headers) - 1)
    reasons = [
        Note(f"{names.of(row.values)}: {row.reason}")
        for row in info.ranking
        if row.reason and row.status != "failed"
    ]
    blocks: list[Block] = [Table(headers, rows, in_words, keys=1 + len(names.varied)), *reasons]
    caption = f"By {words.goal_in_words(info)}. Each launch has its number's folder in launches/"
    statuses = {launch.status for launch in info.launches}
    marks = [
        f"; {mark} marks a {status} one" for status, mark in _MARKS.items() if status in statuses
    ]
    return Section("Ranking", blocks, f"{caption}{''.join(marks)}.")


def _frontier(info: TuneInfo, names: Names) -> Section:
    points = [(point, row) for row in info.ranking for point in row.points if point.on_frontier]
    points.sort(key=lambda pair: (pair[0].context or 0, -pair[0].per_request_tok_s))
    rows = [
        [
            names.of(row.values),
            point.cell,
            show_number(point.per_request_tok_s),
            show_number(point.total_tok_s),
            show_ttft(point.ttft_ms),
        ]
        for point, row in points
    ]
    blocks: list[Block] = [*charts.speed_against_total(info, names)]
    if rows:
        blocks.append(
            Table(["Configuration", "Cell", "Each user", "Total", "TTFT"], rows, (0, 1), keys=2)
        )
    caption = (
        "The valid cells within their objectives that no other beats both for each user and in "
        "total, in tok/s. A user's speed counts from the first token."
    )
    return Section("Frontier", blocks, caption)


def _effects(info: TuneInfo, names: Names) -> Section:
    def span(ends: tuple[float | None, float | None] | None) -> str:
        if ends is None:
            return MISSING
        return " to ".join("unknown" if end is None else show_change(end) for end in ends)

    columns: Columns[Effect] = {
        "Setting": lambda effect: names.of({effect.name: effect.value}),
        "Change": lambda one: "baseline" if one.value == one.against else show_change(one.change),
        "95% interval": lambda effect: span(effect.interval),
        "Least to most": lambda effect: span(effect.extremes if effect.pairs > 1 else None),
        "Best": lambda effect: show_figure(effect.best_figure),
        "Failed": lambda effect: str(effect.failed),
    }
    if all(effect.pairs <= 1 for effect in info.effects):
        del columns["Least to most"]
    if not any(effect.failed for effect in info.effects):
        del columns["Failed"]
    blocks: list[Block] = []
    if any(effect.best_figure for effect in info.effects):
        blocks = [table(info.effects, columns), *charts.effect_bars(info.effects, names)]
    caption = "Each value against its baseline, over the configurations that differ only in it."
    return Section("Effect of each setting", blocks, caption)


def _failures(info: TuneInfo, names: Names) -> Section:
    """Launches that failed alike, but for times and sizes, share one log."""
    alike: dict[str, list[tuple[Standing, Launch]]] = defaultdict(list)
    for row in info.ranking:
        if launch := words.spoilt_launch(info, row):
            cause = launch.log_cause or "".join(launch.log_tail)
            alike[re.sub(r"\d+", "", f"{row.reason}{cause}")].append((row, launch))
    blocks: list[Block] = []
    for (row, launch), *others in alike.values():
        blocks.append(Note(f"{names.of(row.values)}: {words.with_cause(row.reason, launch)}"))
        blocks += [Note(f"Likewise {names.of(other.values)}.") for other, _ in others]
        if launch.log_tail:
            blocks.append(Log(f"The end of {log_of(launch)}", launch.log_tail))
    return Section("Failures", blocks)


def _launches(info: TuneInfo, names: Names) -> Section:
    values = {row.configuration: row.values for row in info.ranking}

    def time(length_s: float | None) -> str:
        return show_duration(length_s) if length_s else MISSING

    columns: Columns[Launch] = {
        "Folder": lambda launch: launch.folder,
        "Configuration": lambda launch: names.of(values[launch.configuration]),
        info.unit or "Figure": lambda launch: show_figure(launch.figure),
        "Start": lambda launch: time(launch.start_s),
        "In all": lambda launch: time(launch.length_s),
        "Status": words.launch_status,
    }
    listed = Details("launches", "In their order", [table(info.launches, columns, (0, 1, 5))])
    return Section("Each launch", [listed] if info.launches else [])


def _noise_in_words(info: TuneInfo) -> str | None:
    noise = info.noise
    if noise is None or info.winner is None:
        return None
    if not noise.degrees:
        return f"assumed to be {noise.spread:.0%}"
    return f"{noise.spread:.1%} between launches, from {show_count(noise.degrees, 'repeat')}"


def _method(info: TuneInfo) -> Section:
    stated = info.stated
    commands = words.stated_commands(info)
    spent_s = sum(launch.length_s or 0 for launch in info.launches)
    facts = {
        **{name: text and with_home_variable(text) for name, text in commands.items()},
        "Run in": stated.serve[0].folder,
        "Cells": ", ".join(info.cells),
        "Launches": f"{len(info.launches)} in {show_duration(spent_s)}, "
        f"at most {stated.repeat} of a configuration",
        "Budget": show_duration(stated.budget) if stated.budget else None,
        "Noise": _noise_in_words(info),
        "Benchmark tool": f"{info.tool.name} v{info.tool.version}",
        "Started": info.started,
    }
    return Section("Method", [Facts(facts), *map(Note, info.notes)])


def _warnings(info: TuneInfo) -> list[str]:
    found = [sections.SIMULATED] if info.simulated else []
    if info.state in _STATES:
        found.append(_STATES[info.state])
    if any(row.interval for row in info.ranking) and info.noise and not info.noise.degrees:
        found.append(
            "No configuration has two valid launches, so the noise between launches is not "
            f"measured. Intervals and ties assume {info.noise.spread:.0%}."
        )
    return found + info.warnings


def _winning_command(info: TuneInfo) -> Section:
    winner = info.winner
    if winner is None:
        return Section("Winning command", [])
    ties = sum(row.tied for row in info.ranking)
    tied = f", tied with {show_count(ties, 'other')}" if ties else ""
    caption = f"{words.with_unit(winner.figure, info.unit)}{tied}."
    if REDACTED in winner.command:
        caption += f" Put its secrets back in place of {REDACTED}."
    return Section("Winning command", [Code(winner.command)], caption)


def tuning_document(info: TuneInfo) -> Document:
    names = words.names_of(info)
    servers = info.servers if len(info.servers) <= _MOST_SERVERS_NAMED else []
    return Document(
        title="Tuning",
        subtitles=[*filter(None, [info.label]), *servers],
        sections=[
            _ranking(info, names),
            _frontier(info, names),
            _effects(info, names),
            _failures(info, names),
            _launches(info, names),
            _method(info),
            _winning_command(info),
        ],
        warnings=_warnings(info),
        summary=tuning_summary(info, names),
        is_simulated=info.simulated,
    )
