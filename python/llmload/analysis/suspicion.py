"""Why a stored cell is suspect."""

from collections.abc import Set

from llmload.model.cell import Cell

IMPRECISE = frozenset({"imprecise"})
#: Findings about the measurement, which say nothing of the server.
OF_THE_MEASUREMENT = IMPRECISE | {"client_lag", "clock_error", "uneven_machines"}
#: These never made a cell suspect before rows had `suspect_for`. A new finding does not go here.
_HARMLESS_IN_OLDER_ROWS = frozenset(
    {"cache_cold", "overloaded", "rate_not_reached", "restarts", "stream_interval", "unsteady"}
)


def suspect_for(cell: Cell) -> set[str]:
    """The codes of the findings that made it suspect. Empty for any other status."""
    if cell.status != "suspect":
        return set()
    if cell.suspect_for is None:
        return set(cell.codes) - _HARMLESS_IN_OLDER_ROWS
    return set(cell.suspect_for)


def is_suspect_only_for(cell: Cell, codes: Set[str]) -> bool:
    causes = suspect_for(cell)
    return bool(causes) and causes <= codes
