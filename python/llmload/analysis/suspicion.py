"""Why a stored cell is suspect. Its row lists its findings, and not which of them made it so."""

from collections.abc import Set

from llmload.model.cell import Cell

IMPRECISE = frozenset({"imprecise"})
#: Findings about the measurement, which say nothing of the server.
OF_THE_MEASUREMENT = IMPRECISE | {"client_lag"}
_NEVER_SUSPECT = frozenset(
    {
        "cache_cold",
        "overloaded",
        "rate_not_reached",
        "replicas",
        "restarts",
        "stream_interval",
        "unsteady",
    }
)
#: These tell of a habit that a valid cell can have too.
_SOMETIMES_SUSPECT = frozenset(
    {"early_stop", "estimated_tokens", "hidden_tokens", "looping_output", "throttled"}
)


def is_suspect_only_for(cell: Cell, codes: Set[str], beside: Cell | None = None) -> bool:
    """A habit is taken for harmless if the cell `beside`, of another run, shows it too."""
    habits = _SOMETIMES_SUSPECT & set(beside.codes if beside else [])
    grave = set(cell.codes) - _NEVER_SUSPECT - habits
    return cell.status == "suspect" and bool(grave) and grave <= codes
