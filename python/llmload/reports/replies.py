"""How a cell's replies were counted, and what was unusual in how they came and ended."""

from collections import defaultdict
from collections.abc import Sequence

from llmload.model.cell import Cell, TokenBasis
from llmload.reports.findings import where

_BASES: dict[TokenBasis, str] = {
    "counter": "our count agrees with the server's live counter",
    "usage": "the server counted these replies",
    "estimate": "the server confirmed no count",
}
#: The time between chunks is shown if it is this far from the time between tokens.
_CHUNK_GAP_RATIO = 1.2
_FORCED_ENDINGS = {"length"}
_FREE_ENDINGS = {"length", "stop", "tool_calls"}
#: A finish reason is the server's own text, and may be anything.
_MOST_REASONS = 4
_LONGEST_REASON = 24


def token_basis(cells: Sequence[Cell]) -> str | None:
    by_basis = defaultdict(list)
    for cell in cells:
        if cell.token_basis:
            by_basis[cell.token_basis].append(cell)
    parts = []
    for basis, meaning in _BASES.items():
        if basis in by_basis:
            place = f" in {where(by_basis[basis], cells)}" if len(by_basis) > 1 else ""
            parts.append(f"{basis} ({meaning}){place}")
    return "; ".join(parts) or None


def has_own_chunk_gap(cell: Cell) -> bool:
    """Whether the time between tokens does not already tell the time between chunks."""
    gap_ms = cell.latency("chunk_gap").p50
    if gap_ms is None or cell.itl_ms is None:
        return gap_ms is not None
    return max(gap_ms, cell.itl_ms) > _CHUNK_GAP_RATIO * min(gap_ms, cell.itl_ms)


def unexpected_endings(cell: Cell, *, may_stop: bool = False) -> str | None:
    """All the finish reasons, if any is unexpected. A dataset's replies `may_stop` early."""
    counts = cell.finish_reasons or []
    expected = _FREE_ENDINGS if may_stop else _FORCED_ENDINGS
    if all(one.reason in expected for one in counts):
        return None
    parts = [f"{one.reason[:_LONGEST_REASON]} ({one.count:,})" for one in counts[:_MOST_REASONS]]
    others = sum(one.count for one in counts[_MOST_REASONS:])
    return ", ".join(parts) + (f", others ({others:,})" if others else "")
