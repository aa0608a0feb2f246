"""Holds a trace's time unit and block size against its rows. A wrong one gives another load."""

import math
from collections.abc import Sequence

from llmload.base.errors import UsageError
from llmload.workloads.files.traces import NS_PER_UNIT, USUAL_BLOCK_TOKENS, Trace, TraceRow

#: Times since 1970 in seconds, from 2001 to 2096.
_UNIX_SECONDS = (1e9, 4e9)
#: Times with fractions that lie closer than this would, as milliseconds, be 100 requests a second.
_GAP_LIKE_SECONDS = 10
#: Whole times that lie further apart than this would, as seconds, be under a request a minute.
_GAP_LIKE_MS = 100
_BLOCK_SIZES = [2**power for power in range(3, 15)]
#: Ids may cover only a prompt's start. So many different counts do not fit a larger size by chance.
_TELLING_ID_COUNTS = 3


def has_too_few_ids(row: TraceRow, block_tokens: int) -> bool:
    """A last block that is not full needs none."""
    return len(row.hash_ids) < row.prompt_tokens // block_tokens


def has_too_many_ids(row: TraceRow, block_tokens: int) -> bool:
    return len(row.hash_ids) > math.ceil(row.prompt_tokens / block_tokens)


def check_scales(
    trace: Trace, sample: Sequence[TraceRow], *, unit_is_stated: bool, block_is_stated: bool
) -> None:
    """Refuses where the rows speak against what the format's name implies."""
    doubts = [
        None if unit_is_stated else _unit_doubt(trace, sample),
        None if block_is_stated else _block_doubt(trace, sample),
    ]
    found = [doubt for doubt in doubts if doubt]
    if found:
        causes, flags = zip(*found, strict=True)
        raise UsageError(
            f"--trace {trace.path} has the fields of a {trace.format} trace, but "
            f"{', and '.join(causes)}. Give {', and '.join(flags)}."
        )


def _unit_doubt(trace: Trace, sample: Sequence[TraceRow]) -> tuple[str, str] | None:
    """The cause, and the flag to give."""
    if trace.unit is None:
        return None
    span = (sample[-1].at_ns - sample[0].at_ns) / NS_PER_UNIT[trace.unit]
    mean_gap = span / max(len(sample) - 1, 1)
    earliest, latest = _UNIX_SECONDS
    is_unix_s = earliest <= trace.first_time < latest
    is_unix_ms = earliest <= trace.first_time / 1000 < latest
    if trace.unit == "ms":
        is_dense = trace.has_fractions and 0 < mean_gap < _GAP_LIKE_SECONDS
        if is_unix_s or (is_dense and not is_unix_ms):
            cause = "its timestamps look like seconds, not milliseconds"
            return cause, "--trace-unit s (or ms, if they are that)"
        return None
    # BurstGPT's own times are whole seconds, and may be far apart.
    lacks_fractions = trace.format == "Bailian" and not trace.has_fractions
    if is_unix_ms or (lacks_fractions and mean_gap >= _GAP_LIKE_MS and not is_unix_s):
        cause = "its timestamps look like milliseconds, not seconds"
        return cause, "--trace-unit ms (or s, if they are that)"
    return None


def _fits(row: TraceRow, block_tokens: int) -> bool:
    return not (has_too_few_ids(row, block_tokens) or has_too_many_ids(row, block_tokens))


def _block_doubt(trace: Trace, sample: Sequence[TraceRow]) -> tuple[str, str] | None:
    usual = trace.block_tokens
    rows = [row for row in sample if row.hash_ids]
    if 2 * sum(_fits(row, usual) for row in rows) >= len(rows):
        return None
    best = max(_BLOCK_SIZES, key=lambda size: sum(_fits(row, size) for row in rows))
    fitting = [row for row in rows if _fits(row, best)]
    has_other_size = 2 * len(fitting) > len(rows)
    id_counts = {len(row.hash_ids) for row in fitting}
    is_telling = len(id_counts) >= _TELLING_ID_COUNTS or (
        best in USUAL_BLOCK_TOKENS and max(id_counts, default=0) > 1
    )
    are_too_many = 2 * sum(has_too_many_ids(row, usual) for row in rows) > len(rows)
    if has_other_size and (is_telling or are_too_many):
        cause = f"its hash ids fit blocks of {best:,} tokens, not {usual:,}"
        return cause, f"--block-tokens {best}"
    if are_too_many:
        cause = f"it has too many hash ids for blocks of {usual:,} tokens"
        return cause, "--block-tokens, with the tokens that one id stands for"
    return None
