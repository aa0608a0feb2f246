"""What two probes show of a server that counts a reply only at its end."""

import msgspec

from llmload.analysis import thresholds
from llmload.measure.probe import Probe
from llmload.model.observation import Calibration


def with_chunk_sizes(calibration: Calibration, short: Probe, long: Probe) -> Calibration:
    """Both had the same prompt, and `long` has at least one chunk."""
    hidden = long.hidden_tokens or _unsaid_hidden_tokens(short, long)
    tokens = max(long.output_tokens - hidden, 1)
    chunks = len(long.chunk_ns)
    bytes_per_token = long.text_bytes / tokens
    if long.streaming_ns:
        token_ns = long.streaming_ns / (chunks - 1) * chunks / tokens
    else:
        token_ns = (long.end_ns - long.start_ns) / long.output_tokens

    if not hidden and tokens > 2 * short.output_tokens and chunks > 2 * len(short.chunk_ns):
        # The difference of two replies leaves out their first and last chunks, often short ones.
        tokens -= short.output_tokens
        chunks -= len(short.chunk_ns)
    return msgspec.structs.replace(
        calibration,
        tokens_per_chunk=tokens / chunks,
        bytes_per_token=bytes_per_token,
        token_s=max(token_ns, 1) / 1e9,
        hidden_tokens=hidden,
    )


def _unsaid_hidden_tokens(short: Probe, long: Probe) -> int:
    """More tokens than chunks are hidden if the idle server was silent for as long as they take."""
    extra = long.output_tokens - len(long.chunk_ns)
    if extra <= max(thresholds.COUNT_TOLERANCE * long.output_tokens, thresholds.UNSEEN_TOKENS):
        return 0
    if not long.streaming_ns:
        return extra if long.text_bytes < long.output_tokens else 0
    chunk_gap_ns = long.streaming_ns / (len(long.chunk_ns) - 1)
    more_than_short = extra - (short.output_tokens - len(short.chunk_ns))
    longer_silent_ns = long.silent_ns - short.silent_ns
    had_the_time = (
        longer_silent_ns >= thresholds.HIDDEN_PROBE_WAIT_SHARE * more_than_short * chunk_gap_ns
    )
    return extra if had_the_time and more_than_short > 0 else 0
