"""A run's figures for each of its servers, and for each machine that sent its load."""

from collections.abc import Sequence

from llmload.base.units import show_count, show_ms, show_number, show_percent
from llmload.model.cell import Cell, MachineFigures, TargetFigures
from llmload.model.info import RunInfo
from llmload.reports.cells import Columns, show_whole, table_of_known
from llmload.reports.document import Section

#: Past this many rows, a cell shows only its two ends. Its columns have the rest.
_MOST_ROWS = 64
_MOST_NAMED = 8

_TargetRow = tuple[Cell, TargetFigures]
_TARGET_LABELS: Columns[_TargetRow] = {
    "Cell": lambda row: row[0].label,
    "Server": lambda row: row[1].target,
}
_TARGETS: Columns[_TargetRow] = {
    "Completed": lambda row: show_whole(row[1].requests or None),
    "Failed": lambda row: show_whole(row[1].failed_requests or None),
    "Total tok/s": lambda row: show_number(row[1].total_tok_s),
    "TTFT p50": lambda row: show_ms(row[1].ttft_p50_ms),
    "TTFT p99": lambda row: show_ms(row[1].ttft_p99_ms),
    "Between tokens p50": lambda row: show_ms(row[1].itl_p50_ms),
    "Whole request p50": lambda row: show_ms(row[1].latency_p50_ms),
}

_MachineRow = list[MachineFigures]


def _worst(name: str, cells: _MachineRow) -> float | None:
    values: list[float] = [getattr(one, name) for one in cells if getattr(one, name) is not None]
    return max(values, default=None)


def _offset(cells: _MachineRow) -> str:
    offset_ms = cells[-1].clock_offset_ms
    return f"{'-' if offset_ms < 0 else '+'}{show_ms(abs(offset_ms))}"


_MACHINE_LABELS: Columns[_MachineRow] = {"Machine": lambda row: f"{row[0].machine} ({row[0].node})"}
_MACHINES: Columns[_MachineRow] = {
    "Tokens": lambda row: show_whole(sum(one.tokens for one in row) or None),
    "CPU": lambda row: show_percent(_worst("client_cpu", row)),
    "Held up": lambda row: show_ms(1e3 * (_worst("client_stalled_s", row) or 0)),
    "Send lag p99": lambda row: show_ms(_worst("send_lag_p99_ms", row)),
    "Clock": _offset,
    "Known to": lambda row: "±" + show_ms(_worst("clock_error_ms", row)),
}


def _some_of(names: Sequence[str] | None, noun: str) -> str | None:
    if not names:
        return None
    more = ", ..." if len(names) > _MOST_NAMED else ""
    return f"{show_count(len(names), noun)}: {', '.join(names[:_MOST_NAMED])}{more}"


def cluster_facts(info: RunInfo) -> dict[str, str | None]:
    return {
        "Servers": _some_of(info.targets, "server"),
        "Sent from": _some_of(info.machines, "Ray node"),
    }


def _ends(targets: list[TargetFigures]) -> list[TargetFigures]:
    def slowness(one: TargetFigures) -> float:
        return one.itl_p50_ms or one.ttft_p50_ms or one.latency_p50_ms or 0

    used = [one for one in targets if one.requests or one.failed_requests or slowness(one)]
    ordered = sorted(used, key=lambda one: (bool(one.failed_requests), slowness(one)))
    return ordered if len(ordered) <= 2 else [ordered[0], ordered[-1]]


def _targets_section(cells: Sequence[Cell]) -> Section:
    rows = [(cell, one) for cell in cells for one in cell.targets or []]
    caption = ""
    if len(rows) > _MOST_ROWS:
        shorter = [(cell, one) for cell in cells for one in _ends(cell.targets or [])]
        if any(len(cell.targets or []) > 2 for cell in cells):
            caption = "The fastest and the slowest of each cell. The column `targets` has them all."
        rows = shorter
    return Section("Servers", [*table_of_known(rows, _TARGET_LABELS, _TARGETS)], caption)


def _machines_section(cells: Sequence[Cell]) -> Section:
    rows: dict[tuple[int, str], _MachineRow] = {}
    for one in (one for cell in cells for one in cell.machines or []):
        rows.setdefault((one.machine, one.node), []).append(one)
    return Section(
        "Machines",
        [*table_of_known(list(rows.values()), _MACHINE_LABELS, _MACHINES)],
        "Those that sent the load, each at its worst in any cell. Its clock is set against that of "
        "the machine that ran llmload.",
    )


def cluster_sections(cells: Sequence[Cell]) -> list[Section]:
    return [_targets_section(cells), _machines_section(cells)]
