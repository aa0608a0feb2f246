"""What shows that the tokens behind a cell's figure were counted right."""

import math

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.facts import Estimates, Replies, TokenCounts
from llmload.model.cell import TokenBasis
from llmload.model.records import Batch, Floats, Ints, Mask, ratios


def add_evidence(
    estimates: Estimates, batch: Batch, in_figure: Ints | Floats | None = None
) -> None:
    """`in_figure` has each chunk's tokens that the figure counts, if it is not all of them."""
    tokens = batch["output_tokens"]
    inside = tokens if in_figure is None else batch.per_request(in_figure)
    uncounted = batch.equals("counted_by", "chunks")
    estimates.replies += int((uncounted & (inside > 0)).sum())
    estimates.figure_tokens += round(inside.sum())
    estimates.uncounted_tokens += int(inside[uncounted].sum())
    estimates.tokenizer_tokens += int(inside[batch.equals("counted_by", "tokenizer")].sum())
    _add_replies(estimates.uncounted, batch, uncounted)
    _add_replies(estimates.counted, batch, ~uncounted)

    # A count of a whole reply is spread over its chunks by their text. What falls inside the
    # figure is then a sample of the reply, and only tokens beyond one a chunk can be misplaced.
    streamed = tokens - batch["hidden_tokens"]
    share_inside = np.nan_to_num(ratios(inside, streamed)).clip(max=1)
    movable = np.minimum(
        thresholds.TOKEN_LENGTH_SPREAD**2 * streamed, streamed - batch.chunks_received
    )
    was_spread = ~uncounted & ~batch.equals("counted_by", "running")
    variances = movable.clip(min=0) * share_inside * (1 - share_inside)
    estimates.has_uneven_chunks |= bool((movable[was_spread] > thresholds.UNSEEN_TOKENS).any())
    estimates.spread_variance += float(variances[was_spread].sum())


def _add_replies(replies: Replies, batch: Batch, among: Mask) -> None:
    replies.chunks += int(batch.chunks_received[among].sum())
    replies.tokens += int((batch["output_tokens"] - batch["hidden_tokens"])[among].sum())
    replies.text_bytes += int(batch["text_bytes"][among].sum())


def spread_error(estimates: Estimates) -> float:
    """How far, as a share, the figure can be off through tokens put at the wrong time."""
    deviation = math.sqrt(estimates.spread_variance)
    return thresholds.SURE_DEVIATIONS * deviation / max(estimates.figure_tokens, 1)


def estimate_error(estimates: Estimates) -> float | None:
    """How far, as a share, the uncounted replies can put the figure off.

    None if the cell's counted replies are too few to tell.
    """
    counted, uncounted = estimates.counted, estimates.uncounted
    if counted.chunks < thresholds.TELLING_CHUNKS or not uncounted.chunks:
        return None
    error = abs(uncounted.tokens_per_chunk / counted.tokens_per_chunk - 1)
    # Chunks of varying size may have had another mean in the replies that were cut.
    variation = min(thresholds.TOKEN_LENGTH_SPREAD, math.sqrt(max(counted.tokens_per_chunk - 1, 0)))
    chance = variation * math.sqrt(1 / counted.chunks + 1 / uncounted.chunks)
    error += thresholds.SURE_DEVIATIONS * chance
    text_ratio = unlike_text(uncounted, counted.tokens_per_chunk, counted.bytes_per_token)
    if text_ratio:
        error = max(error, abs(text_ratio - 1))
    return error * estimates.uncounted_tokens / max(estimates.figure_tokens, 1)


def unlike_text(
    uncounted: Replies, tokens_per_chunk: float, bytes_per_token: float | None
) -> float | None:
    """The text in an estimated token over that in a counted one, if they are too far apart."""
    if not (bytes_per_token and uncounted.bytes_per_token):
        return None
    ratio = uncounted.bytes_per_token / bytes_per_token
    if tokens_per_chunk > thresholds.GROUPED_TOKENS:
        is_too_far = max(ratio, 1 / ratio) > thresholds.GROUPED_TEXT_RATIO
    else:
        is_too_far = ratio > thresholds.SINGLE_TEXT_RATIO
    return ratio if is_too_far else None


def token_basis(estimates: Estimates, counts: TokenCounts | None) -> TokenBasis:
    is_estimate = estimates.uncounted_tokens or estimates.tokenizer_tokens
    # The slack for a sample's timing could hide an estimate's error, so an estimate gets none.
    if counts and (counts.agree_closely if is_estimate else counts.agree):
        return "counter"
    return "estimate" if is_estimate else "usage"
