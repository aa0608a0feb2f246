"""What two probes show of a server that counts a reply only at its end."""

import msgspec

from llmload.analysis import thresholds
from llmload.measure.probe import Probe
from llmload.model.observation import Calibration


def with_chunk_sizes(calibration: Calibration, short: Probe, long: Probe) -> Calibration:
    """Both had the same prompt, and `long` has at least one chunk."""
    named = long.hidden_tokens
    hidden = _unsaid_hidden_tokens(short, long) if named is None else named
    tokens = max(long.output_tokens - hidden, 1)
    chunks = len(long.chunk_ns)
    bytes_per_token = long.text_bytes / tokens
    if long.streaming_ns:
        token_ns = long.streaming_ns / (chunks - 1) * chunks / tokens
    else:
        token_ns = long.length_ns / long.output_tokens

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
        names_hidden_tokens=named is not None,
    )


def _unsaid_hidden_tokens(short: Probe, long: Probe) -> int:
    """A wait alone may be a slow start, so it needs a second sign, or must be a long one."""
    tokens = long.output_tokens
    chunks = len(long.chunk_ns)
    extra = tokens - chunks
    fewest = max(thresholds.COUNT_TOLERANCE * tokens, thresholds.UNSEEN_TOKENS)
    if extra <= fewest:
        return 0
    if not long.streaming_ns:
        return extra if long.lacks_text else 0

    hidden = _tokens_without_time(short, long)
    if short.lacks_text:
        hidden = max(hidden, short.output_tokens - short.text_bytes)
    explains_the_extra = hidden >= thresholds.HIDDEN_PROBE_WAIT_SHARE * extra
    # Reasoning comes first, so it is most of a short reply.
    starts_unseen = short.bytes_per_token < thresholds.HIDDEN_TEXT_SHARE * long.bytes_per_token
    is_beyond_doubt = hidden > thresholds.HIDDEN_BEYOND_DOUBT * tokens
    if hidden <= fewest or not (explains_the_extra or starts_unseen or is_beyond_doubt):
        return 0
    has_single_tokens = tokens - hidden < thresholds.HIDDEN_CHUNK_RATIO * chunks
    return extra if has_single_tokens else round(hidden)


def _tokens_without_time(short: Probe, long: Probe) -> float:
    """Those of `long` that its chunks came too quickly to hold, whatever the size of a chunk."""
    more_tokens = long.output_tokens - short.output_tokens
    longer_ns = long.length_ns - short.length_ns
    # The count was spread by text, so a first arrival that holds much text has its tokens.
    first_arrival_ns = long.chunk_ns[0] + thresholds.BURST_GAP_NS
    timed_tokens = zip(long.chunk_ns, long.chunk_tokens, strict=True)
    later_tokens = sum(tokens for ns, tokens in timed_tokens if ns > first_arrival_ns)
    if more_tokens < short.output_tokens or longer_ns <= 0 or not later_tokens:
        return 0
    token_ns = longer_ns / more_tokens
    streamed_share = long.streaming_ns / token_ns / later_tokens
    return long.output_tokens * (1 - streamed_share)
