"""Checks of what single replies show."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import NEVER_STORED, PASSED, Answer, Failed, NotRun
from llmload.analysis.facts import (
    Chunks,
    ClientUse,
    Decoding,
    Errors,
    Repetition,
    ShortReplies,
)
from llmload.base.units import show_count
from llmload.model.observation import Calibration
from llmload.model.server import EngineTraits


def request_errors(errors: Errors) -> Answer:
    if not errors.count:
        return PASSED
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in errors.by_kind.most_common())
    first = f" The first: {errors.first_message.rstrip('.')}." if errors.first_message else ""
    return Failed(
        f"{errors.count:,} of {show_count(errors.requests, 'request')} failed ({kinds}).{first} "
        "Check the server's log."
    )


def was_buffered(chunks: Chunks, client: ClientUse | None) -> bool:
    # Tokens also pile up behind a client that has stopped reading.
    return chunks.came_in_bursts and not (client and client.has_stalled)


def buffered(chunks: Chunks, engine: EngineTraits, client: ClientUse | None) -> Answer:
    parts = {f" from {name}": own for name, own in chunks.by_target.items()}
    for source, own in (parts or {"": chunks}).items():
        if was_buffered(own, client) and not own.came_in_large_chunks:
            return NotRun(NEVER_STORED) if engine.speculative is None else _buffered(own, source)
    return PASSED


def _buffered(chunks: Chunks, source: str) -> Failed:
    return Failed(
        f"{chunks.burst_tokens / chunks.tokens:.0%} of tokens{source} came in bursts of about "
        f"{chunks.burst_tokens / chunks.bursts:.0f} after long gaps. "
        "Turn off buffering in the proxy (nginx: proxy_buffering off)."
    )


def stream_interval(chunks: Chunks, engine: EngineTraits) -> Answer:
    if not chunks.came_in_large_chunks:
        return PASSED
    if engine.speculative is None:
        return NotRun(NEVER_STORED)
    return Failed(
        f"The server sends about {chunks.burst_tokens / chunks.bursts:.0f} tokens in each chunk, "
        "so a reader waits that much longer than the time between tokens. "
        "For smoother replies, lower its --stream-interval.",
        suspect=False,
    )


def looping_output(repetition: Repetition, chunks: Chunks, engine: EngineTraits) -> Answer:
    looping = repetition.looping_replies
    if not looping or looping < thresholds.LOOPING_SHARE * repetition.scored_replies:
        return PASSED
    is_grouped = chunks.tokens > thresholds.SPECULATIVE_TOKENS_PER_CHUNK * chunks.count
    looks_speculative = is_grouped and not chunks.came_in_large_chunks
    speculative = looks_speculative or engine.speculative
    if speculative is None:
        return NotRun(NEVER_STORED)
    effect = "flatters" if speculative else "matters only to"
    return Failed(
        f"{looping} of {repetition.scored_replies} replies ended up repeating themselves, "
        f"which {effect} speculative decoding. "
        "Try --corpus, or a higher temperature in --extra-body.",
        suspect=speculative,
    )


def _ended_by_the_model(short: ShortReplies, left_streams_idle: bool) -> Failed:
    effect = "The figures are of those shorter replies"
    if left_streams_idle:
        effect = "Streams spent too much of the window starting again"
    return Failed(
        f"This API cannot force a length, and the model ended {show_count(short.count, 'request')} "
        f"early, at {short.tokens / short.count:,.0f} of {short.asked_tokens / short.count:,.0f} "
        f"tokens on average. {effect}. For full lengths, use --endpoint chat or responses.",
        suspect=left_streams_idle,
    )


def early_stop(
    short: ShortReplies, decoding: Decoding | None, calibration: Calibration | None
) -> Answer:
    if not short.count:
        return PASSED
    evidence = (
        f"{show_count(short.count, 'request')} stopped early, one at {short.got:,} of "
        f"{short.asked:,} tokens"
    )
    left_streams_idle = decoding is not None and decoding.is_too_few
    if short.unexplained:
        return Failed(
            f"{evidence}, by the tokenizer. The server gave no count and no reason, so it may have "
            "made tokens that it did not stream. Use a gateway that passes stream_options on."
        )
    if short.empty and decoding is None:
        return Failed(
            f"{show_count(short.empty, 'request')} ended with no token at all, as a refusal does, "
            "which flatters latencies and the request rate. See the finish reasons, and use "
            "prompts that the model answers."
        )
    if calibration and not calibration.forces_lengths and short.by_the_model == short.count:
        return _ended_by_the_model(short, left_streams_idle)
    if short.were_capped:
        return Failed(
            f"{evidence}: the server caps a reply's length, so the load was not the one asked for. "
            "Raise its cap or its context size, or lower --max-tokens.",
            # A window's rate does not depend on how long the replies are.
            suspect=decoding is None or left_streams_idle,
        )
    return Failed(
        f"{evidence}: the server ignores the forced length. Try --endpoint completions; "
        "if that ignores it too, ask for shorter replies.",
        suspect=left_streams_idle,
    )
