"""The check that llmload itself kept up."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed
from llmload.analysis.facts import Chunks, ClientUse, IdleStreams, Sending
from llmload.base.units import show_count


def client_lag(
    use: ClientUse, chunks: Chunks, idle: IdleStreams | None, sending: Sending | None
) -> Answer:
    lag_ms = (sending.lag_p99_ms or 0) if sending else 0
    if use.has_stalled:
        evidence = f"llmload was held up for {use.stalled_s:.1f} s of {use.seconds:.1f} s"
    elif use.cpu_share > thresholds.CLIENT_BUSY_SHARE and use.seconds > thresholds.CLIENT_BUSY_S:
        evidence = f"llmload used {use.cpu_share:.0%} of its {show_count(use.workers, 'thread')}"
    elif idle and idle.idle_s > use.tolerance_s:
        evidence = f"llmload left each stream idle for {idle.idle_s:.1f} s of {use.seconds:.1f} s"
    elif lag_ms > thresholds.SEND_LAG_MS:
        evidence = f"llmload sent requests up to {lag_ms:,.0f} ms late (p99)"
    else:
        return PASSED
    if chunks.count:
        evidence += f", and {chunks.merged / chunks.count:.0%} of chunks shared a read"
    return Failed(
        f"{evidence}. Give it cores of its own or more --workers; "
        "`llmload selftest` shows its limits."
    )
