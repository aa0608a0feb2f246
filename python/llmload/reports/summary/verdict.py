"""Whether a run's figures can be believed, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from llmload.analysis.suspicion import suspect_for
from llmload.base.units import show_count
from llmload.model.cell import MEASURED, SKIPPED, Cell
from llmload.model.info import RunInfo
from llmload.reports.document import Verdict


class Cause(NamedTuple):
    what: str
    remedy: str


_READ_THE_LOG = "Read the error under Findings, and the server's log"
_MEASURE_LONGER = "Measure again with a longer --duration"
#: The findings that can spoil a cell, in a few words. A finding's own message has the evidence.
#: One that can bring about another comes before it, and so gives the remedy.
CAUSES = {
    "request_errors": Cause("requests failed", _READ_THE_LOG),
    "preempted": Cause(
        "the server evicted requests", "Lower --concurrency, or give it more KV cache"
    ),
    "buffered": Cause("tokens came in bursts", "Turn off buffering in the proxy"),
    "stalled": Cause("all streams paused at once", "Look for a hang in the server's log"),
    "silent_streams": Cause("streams went silent", "Try --endpoint completions"),
    "foreign_load": Cause("the server had other traffic", "Stop it, and measure again"),
    "count_mismatch": Cause(
        "the server counted other tokens than we received",
        "Stop other traffic, or name each replica with --metrics",
    ),
    "queued": Cause(
        "some streams were not decoding", "Lower --concurrency, or give the server more slots"
    ),
    "cache_warm": Cause(
        "cold prompts came from a cache", "Turn off any cache that matches more than a prefix"
    ),
    "prompt_size": Cause(
        "prompts were not of the size meant", "Raise the server's context size, or give --tokenizer"
    ),
    "images_ignored": Cause("the server ignored the images", "Serve a model that takes them"),
    "images_repeated": Cause("images were sent twice", "Give more rows, or --cache keep"),
    "unwarmed": Cause("some users' histories could not be warmed", _READ_THE_LOG),
    "background_ended": Cause("the background ended too soon", "Shorten --duration"),
    "client_lag": Cause("llmload itself fell behind", "Give it cores of its own"),
    "uneven_machines": Cause("some machines ran out of requests", "Stop by --duration alone"),
    "clock_error": Cause("a machine's clock is too uncertain", _MEASURE_LONGER),
    "looping_output": Cause("replies repeat themselves", "Try --corpus"),
    "early_stop": Cause("replies were shorter than asked", "Try --endpoint completions"),
    "estimated_tokens": Cause("the token counts are estimates", "Give --tokenizer"),
    "hidden_tokens": Cause(
        "the server made tokens that it did not stream",
        "Have it stream its reasoning, or turn that off",
    ),
    "short_window": Cause("the window was too short", _MEASURE_LONGER),
    "imprecise": Cause("the rate is imprecise", _MEASURE_LONGER),
    "throttled": Cause("a GPU was slowed", "Check its cooling and its power supply"),
    "no_tokens": Cause("no token was measured", "Check the server's log"),
    "client_fault": Cause("llmload could not go on", "Run it again"),
    "machine_lost": Cause("a machine was lost", "Check its node, or use fewer --machines"),
}
_IMPRECISE_PREFILL = Cause("prefill samples lie far apart", "Measure again, on a quiet server")
_UNKNOWN = Cause("", "Read the findings")


def _cause_of(cell: Cell) -> Cause | None:
    spoiling = suspect_for(cell) if cell.status == "suspect" else cell.codes
    code = next((code for code in CAUSES if code in spoiling and code in cell.codes), "")
    return (
        _IMPRECISE_PREFILL if (code, cell.phase) == ("imprecise", "prefill") else CAUSES.get(code)
    )


def _why(spoilt: Sequence[Cell]) -> Cause:
    counts = Counter(filter(None, map(_cause_of, spoilt)))
    if not counts:
        return _UNKNOWN
    ((commonest, _),) = counts.most_common(1)
    mostly = "most often, " if len(counts) > 1 else ""
    return Cause(f": {mostly}{commonest.what}", commonest.remedy)


def _all(count: int, noun: str) -> str:
    return f"Both {noun}s" if count == 2 else f"All {count:,} {noun}s"


def _all_valid(cells: Sequence[Cell], noun: str) -> str:
    subject = f"The {noun} is" if len(cells) == 1 else f"{_all(len(cells), noun)} are"
    unchecked = {check.code for cell in cells for check in cell.unchecked or []}
    though = f", though {show_count(len(unchecked), 'check')} could not be run" if unchecked else ""
    return f"{subject} valid{though}"


def _some_spoilt(suspect: int, failed: int, tried: int, noun: str) -> str:
    are_suspect = "is suspect" if suspect == 1 else "are suspect"
    if tried == 1:
        return f"The {noun} {are_suspect if suspect else 'failed'}"
    first = suspect or failed
    subject = _all(tried, noun) if first == tried else f"{first:,} of {tried:,} {noun}s"
    if not suspect:
        return f"{subject} failed"
    return f"{subject} {are_suspect}" + (f" and {failed:,} failed" if failed else "")


def _outside_the_matrix(spoilt: Sequence[Cell], tried: int) -> str:
    """A sweep's picture has no prefill cells, so its marks would not add up."""
    prefills = sum(cell.phase == "prefill" for cell in spoilt)
    return f" ({prefills:,} in prefill)" if prefills and len(spoilt) < tried else ""


def _if_unfinished(info: RunInfo) -> str | None:
    if info.state == "complete":
        return None
    if info.state == "running":
        return "`llmload analyse` shows what was recorded last"
    return "--resume measures the rest" if info.plan else "Run it again, with a new --out"


def verdict(info: RunInfo, cells: Sequence[Cell], noun: str, next_step: str) -> Verdict:
    """`noun` is what this kind of run calls a cell. `next_step` is for a run with no fault."""
    measured = [cell for cell in cells if cell.status in MEASURED]
    suspect = [cell for cell in cells if cell.status == "suspect"]
    failed = [cell for cell in cells if cell.status == "failed"]
    unfinished = _if_unfinished(info)
    if suspect or failed:
        tried = len(measured) + len(failed)
        cause = _why([*failed, *suspect])
        counts = {"suspect": len(suspect), "failed": len(failed)}
        badge = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
        spoilt = _some_spoilt(len(suspect), len(failed), tried, noun)
        return Verdict(
            "suspect" if measured else "failed",
            f"{badge} of {tried:,}" if tried > 1 else "Suspect" if suspect else "Failed",
            f"{spoilt}{_outside_the_matrix([*failed, *suspect], tried)}{cause.what}.",
            f"{cause.remedy}.",
        )
    if not measured:
        is_all_skipped = bool(cells) and all(cell.status in SKIPPED for cell in cells)
        advice = "Ask for smaller sizes" if is_all_skipped else unfinished or "Run it again"
        was_cut = any(cell.status == "interrupted" for cell in cells)
        text = f"No {noun} was measured to its end." if was_cut else "Nothing was measured."
        return Verdict("failed", "Nothing measured", text, f"{advice}.")
    text = _all_valid(measured, noun)
    if unfinished:
        text += ", but the run is incomplete."
        return Verdict("suspect", "Incomplete", text, f"{unfinished}.")
    return Verdict("valid", "All valid" if len(measured) > 1 else "Valid", f"{text}.", next_step)
