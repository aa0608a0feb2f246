"""The tool's cells that have no figure. A negative rate says why."""

import re

from llmload.base.jsonvalue import JsonObject, as_count, as_text
from llmload.model.cell import Cell, Finding, Place

_OVER_CAPACITY = -1
_SKIPPED_BY_HAND = -2
_LOOPED = -3
#: The server's address is no more copied from an error than from the rest of the file.
_URL = re.compile(r"\w+://[^\s'\"]+")


def unmeasured_cell(place: Place, row: JsonObject, rate: object) -> Cell | None:
    """None if the tool measured it."""
    failure = as_text(row.get("failure_reason"))
    if row.get("loop_detected") or rate == _LOOPED:
        message = "The replies ended up repeating themselves, so the tool gave no figure."
        return _failed(place, row, Finding("looping_output", message))
    if not (failure or (isinstance(rate, int | float) and rate < 0)):
        return None
    if not failure and rate == _OVER_CAPACITY:
        return place.cell("over_capacity", "the tool found that it would not fit the KV cache")
    if not failure and rate == _SKIPPED_BY_HAND:
        return skipped_by_hand(place)
    cause = f" ({_URL.sub('the server', ' '.join(failure.split())).rstrip('.')})" if failure else ""
    message = f"A request failed{cause}, so the tool gave no figure. Check the server's log."
    return _failed(place, row, Finding("request_errors", message))


def skipped_by_hand(place: Place) -> Cell:
    return place.cell("interrupted", "it was skipped while the tool ran")


def _failed(place: Place, row: JsonObject, finding: Finding) -> Cell:
    cell = place.cell("failed")
    cell.findings = [finding]
    cell.failed_requests = as_count(row.get("num_errors"))
    return cell
