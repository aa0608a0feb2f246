"""The parts that the reports of all runs share."""

from collections.abc import Mapping, Sequence

from llmload.base.units import show_number, show_percent
from llmload.model.cell import Cell
from llmload.model.descriptions import what_was_measured
from llmload.model.info import CapacityInfo, RunInfo
from llmload.reports.cells import Columns, show_rate, show_whole, table_of_known
from llmload.reports.cluster_report import cluster_facts
from llmload.reports.document import Code, Facts, Note, Section
from llmload.reports.replies import token_basis

SIMULATED = (
    "The server is simulated: these figures come from its settings, not from a real model or GPU."
)
_STATES = {
    "running": "This run has not ended, or was killed. Cells that are missing were not run; "
    "`llmload analyse` shows what it had recorded of the last.",
    "interrupted": "This run was interrupted. Cells that are missing were not run.",
    "failed": "This run stopped on an error. Cells that are missing were not run.",
}


def capacity_text(capacity: CapacityInfo) -> str:
    slots = f"; {capacity.slots:,} sequence slots" if capacity.slots else ""
    if not capacity.tokens:
        return f"unknown (--kv-tokens sets it){slots}"
    doubt = "about " if capacity.may_hold_more is True else "at most "
    bound = "" if capacity.certain else doubt
    return f"{bound}{capacity.tokens:,} tokens, from {capacity.source}{slots}"


def subtitles(info: RunInfo) -> list[str]:
    return [*filter(None, [info.label]), *what_was_measured(info)]


def warnings(info: RunInfo) -> list[str]:
    found = [SIMULATED] if info.engine.simulated else []
    if info.state in _STATES:
        found.append(_STATES[info.state])
    return found


def hardware_facts(info: RunInfo) -> dict[str, str | None]:
    hardware = info.hardware
    return {
        "Type": hardware.type,
        "GPU": hardware.gpu,
        "CPU": hardware.cpu,
        "VRAM": hardware.vram,
        "OS": hardware.os,
    }


def engine_facts(info: RunInfo) -> dict[str, str | None]:
    engine = info.engine
    return {
        "Engine": engine.name,
        "Version": engine.version,
        "Quantization": engine.quantization,
        "Backend": engine.backend,
        "Repository": engine.repository,
        "Build": engine.build,
        "Commit": engine.commit,
    }


def _token_times(cells: Sequence[Cell]) -> str | None:
    clocks = {cell.clock for cell in cells if cell.clock}
    if not clocks:
        return None
    return "user-space clock" if "user" in clocks else "kernel receive stamps"


def provenance(
    info: RunInfo, cells: Sequence[Cell], method: Mapping[str, str | None]
) -> list[Section]:
    """What was measured, and how. `method` holds the facts that depend on the kind of run."""
    tool = info.imported_from or info.tool
    settings = info.stored_settings
    limit = info.model.context_limit
    run = {
        "Served model": info.model.name,
        "Revision": info.model.revision,
        "Benchmark tool": f"{tool.name} v{tool.version}",
        **method,
        "Endpoint": settings.endpoint,
        "Context limit": f"{limit:,} tokens" if limit else None,
        "KV capacity": capacity_text(info.capacity),
        "Token basis": token_basis(cells),
        "Token times": _token_times(cells),
        "Client I/O": ", ".join(sorted({cell.client_io for cell in cells if cell.client_io}))
        or None,
        **cluster_facts(info),
        "Proxy": info.proxy,
        "Price": f"{settings.price_per_hour:g} an hour" if settings.price_per_hour else None,
        "Started": info.started,
        **(info.meta or {}),
    }
    return [
        Section("Hardware", [Facts(hardware_facts(info))]),
        Section("Engine", [Facts(engine_facts(info))]),
        Section("Run", [Facts(run)]),
        Section("Launch command", [Code(info.launch_command)] if info.launch_command else []),
    ]


def _cost(cell: Cell) -> str:
    cost = cell.cost_per_million_tokens
    return show_number(cost, 4 if cost and cost < 1 else 2)


_EFFICIENCY: Columns[Cell] = {
    "Watts": lambda cell: show_whole(cell.watts),
    "Tokens per joule": lambda cell: show_rate(cell.tokens_per_joule),
    "GPU use": lambda cell: show_number(cell.gpu_utilization, 0, "%"),
    "GPU temperature": lambda cell: show_number(cell.gpu_temperature_c, 0, " °C"),
    "Cost per million tokens": _cost,
    "Speculative acceptance": lambda cell: show_percent(cell.acceptance),
}
CELL_LABEL: Columns[Cell] = {"Cell": lambda cell: cell.label}


def efficiency(cells: Sequence[Cell]) -> Section:
    tables = table_of_known(cells, CELL_LABEL, _EFFICIENCY)
    which = "output tokens, except in prefill"
    if any(cell.is_of_embeddings for cell in cells):
        which = "those of the inputs"
    return Section("Efficiency", [*tables], f"Tokens are {which}.")


def notes(info: RunInfo) -> Section:
    return Section("Notes", [Note(note) for note in info.notes])
