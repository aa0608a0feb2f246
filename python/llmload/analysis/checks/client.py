"""Checks of llmload itself: that it kept up, and that its machines agree on the time."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed
from llmload.analysis.facts import (
    Chunks,
    ClientUse,
    Clocks,
    IdleStreams,
    MachineLags,
    RanOut,
    Sending,
)
from llmload.base.units import show_count, show_ms


def _how_it_lagged(use: ClientUse, idle_s: float, lag_ms: float) -> str | None:
    if use.has_stalled:
        return f"llmload was held up for {use.stalled_s:.1f} s of {use.seconds:.1f} s"
    if use.cpu_share > thresholds.CLIENT_BUSY_SHARE and use.seconds > thresholds.CLIENT_BUSY_S:
        return f"llmload used {use.cpu_share:.0%} of its {show_count(use.workers, 'thread')}"
    if idle_s > use.tolerance_s:
        return f"llmload left each stream idle for {idle_s:.1f} s of {use.seconds:.1f} s"
    if lag_ms > thresholds.SEND_LAG_MS:
        return f"llmload sent requests up to {lag_ms:,.0f} ms late (p99)"
    return None


def _lag_of_machines(machines: MachineLags) -> Answer:
    lagging = [
        f"On {one.machine}, {evidence}"
        for one in machines.each
        if (evidence := _how_it_lagged(one.use, one.idle_s, one.lag_p99_ms))
    ]
    if not lagging:
        return PASSED
    others = f", and {len(lagging) - 1} more fell behind" if len(lagging) > 1 else ""
    return Failed(f"{lagging[0]}{others}. Give it cores of its own, or send from more --machines.")


def client_lag(
    use: ClientUse,
    chunks: Chunks,
    idle: IdleStreams | None,
    sending: Sending | None,
    machines: MachineLags | None,
) -> Answer:
    if machines:
        return _lag_of_machines(machines)
    lag_ms = (sending.lag_p99_ms or 0) if sending else 0
    evidence = _how_it_lagged(use, idle.idle_s if idle else 0, lag_ms)
    if not evidence:
        return PASSED
    if chunks.count:
        evidence += f", and {chunks.merged / chunks.count:.0%} of chunks shared a read"
    return Failed(
        f"{evidence}. Give it cores of its own or more --workers; "
        "`llmload selftest` shows its limits."
    )


def uneven_machines(ran_out: RanOut) -> Answer:
    if ran_out.idle_share <= thresholds.COUNT_TOLERANCE:
        return PASSED
    return Failed(
        f"A machine ran out of its share up to {ran_out.longest_s:.1f} s before the others, which "
        f"left the streams idle for {ran_out.idle_share:.0%} of the time. Stop by --duration alone."
    )


def clock_error(clocks: Clocks) -> Answer:
    share = clocks.error_ms / clocks.window_ms
    if share <= thresholds.CLOCK_ERROR:
        return PASSED
    return Failed(
        f"The clock of {clocks.machine} is known only to ±{show_ms(clocks.error_ms)}, which is "
        f"{share:.1%} of the window. Give a longer --duration, or run llmload nearer to the nodes."
    )


def thinned(chunks: Chunks) -> Answer:
    if not chunks.thinned_requests:
        return PASSED
    return Failed(
        f"The load passed --thin-above, so the chunk times of "
        f"{show_count(chunks.thinned_requests, 'request')} were thinned. Each keeps its row, its "
        "counts, its latencies and its long gaps; shorter gaps are known from a sample "
        f"of {chunks.sampled_requests:,}.",
        suspect=False,
    )
