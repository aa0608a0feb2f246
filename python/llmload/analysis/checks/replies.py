"""Checks of what single replies show."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import NEVER_STORED, PASSED, Answer, Failed, NotRun
from llmload.analysis.facts import (
    Chunks,
    ClientUse,
    Decoding,
    Errors,
    Estimates,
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
    if not was_buffered(chunks, client):
        return PASSED
    if engine.speculative is None:
        return NotRun(NEVER_STORED)
    return Failed(
        f"{chunks.burst_tokens / chunks.tokens:.0%} of tokens came in bursts of about "
        f"{chunks.burst_tokens / chunks.bursts:.0f} after long gaps. "
        "Turn off buffering in the proxy (nginx: proxy_buffering off)."
    )


def looping_output(repetition: Repetition, chunks: Chunks, engine: EngineTraits) -> Answer:
    looping = repetition.looping_replies
    if not looping or looping < thresholds.LOOPING_SHARE * repetition.scored_replies:
        return PASSED
    looks_speculative = chunks.tokens > thresholds.SPECULATIVE_TOKENS_PER_CHUNK * chunks.count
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


def early_stop(short: ShortReplies, decoding: Decoding | None) -> Answer:
    if not short.count:
        return PASSED
    return Failed(
        f"{show_count(short.count, 'request')} stopped early, one at {short.got:,} of "
        f"{short.asked:,} tokens: the server ignores the forced length. "
        "Try --endpoint completions.",
        suspect=decoding is not None and decoding.is_too_few,
    )


def estimated_tokens(estimates: Estimates, calibration: Calibration | None) -> Answer:
    if not (estimates.replies or estimates.has_uncounted_prompts):
        return PASSED
    if calibration is None:
        return NotRun(NEVER_STORED)
    if estimates.has_uncounted_prompts and not calibration.prompts_calibrated:
        return Failed(
            "The server never counted a prompt, so its size is a guess. Give --tokenizer."
        )
    if not estimates.replies:
        return PASSED
    if not calibration.tokens_per_chunk:
        return Failed(
            "The server counts no tokens, so each chunk was taken for one, which may be too few. "
            "Use a server or gateway that honours stream_options.include_usage."
        )
    estimated = (
        "The server gives no running count, so figures are estimated at "
        f"{calibration.tokens_per_chunk:.2f} tokens a chunk, learned from a request that completed"
    )
    text_ratio = _unlike_text(estimates, calibration)
    if text_ratio is None:
        return Failed(f"{estimated}.", suspect=False)
    return Failed(
        f"{estimated}, but this cell's chunks held {text_ratio:.2f} times as much text. "
        "Use a server or gateway that honours continuous_usage_stats."
    )


def _unlike_text(estimates: Estimates, calibration: Calibration) -> float | None:
    """The text in the cell's chunks over that in the calibration's, if they are too far apart."""
    if not (calibration.bytes_per_token and estimates.text_bytes and estimates.tokens):
        return None
    ratio = estimates.text_bytes / estimates.tokens / calibration.bytes_per_token
    if (calibration.tokens_per_chunk or 1) > thresholds.GROUPED_TOKENS:
        is_too_far = max(ratio, 1 / ratio) > thresholds.GROUPED_TEXT_RATIO
    else:
        is_too_far = ratio > thresholds.SINGLE_TEXT_RATIO
    return ratio if is_too_far else None
