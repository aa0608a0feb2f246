"""Checks that the tokens were counted, and not guessed."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import NEVER_STORED, PASSED, Answer, Failed, NotRun
from llmload.analysis.evidence import estimate_error, spread_error, unlike_text
from llmload.analysis.facts import Decoding, Estimates, Hidden, TokenCounts
from llmload.base.units import show_count
from llmload.model.observation import Calibration

_WAY_OUT = "Give --tokenizer, or use a gateway that passes stream_options on."
_NONE_WAS_LEFT_TO_END = (
    "The llmload that measured this cut every reply before the server counted it, so the "
    "estimate was checked only on an idle server. Measure again to check it."
)


def estimated_tokens(
    estimates: Estimates, calibration: Calibration | None, counts: TokenCounts | None
) -> Answer:
    if estimates.has_uncounted_prompts:
        return _uncounted_prompts(estimates, calibration)
    # The server's counter cannot tell on which side of a restart a token was made.
    if estimates.edge_share * thresholds.EDGE_PACE_ERROR > thresholds.COUNT_TOLERANCE:
        return Failed(
            f"Chunks held many tokens and requests restarted often, so {estimates.edge_share:.0%} "
            "of the tokens may have been made outside the counted time. Allow longer replies, or "
            "have the server stream each token as it comes."
        )
    if counts and counts.agree_closely:
        return PASSED
    if estimates.replies:
        return _uncounted_replies(estimates, calibration)
    error = spread_error(estimates)
    if error <= thresholds.COUNT_TOLERANCE:
        return PASSED
    return Failed(
        "Chunks held several tokens, and only whole replies were counted, so those in the window "
        f"are known only to {error:.1%}. Give a longer --duration."
    )


def _uncounted_prompts(estimates: Estimates, calibration: Calibration | None) -> Answer:
    if calibration is None:
        return NotRun(NEVER_STORED)
    if estimates.template_error > thresholds.COUNT_TOLERANCE:
        return Failed(
            "Nothing counted the chat template, which can put the speed of so short a prompt "
            f"{estimates.template_error:.0%} off. Use a longer context, or --endpoint completions."
        )
    if calibration.prompts_calibrated:
        return PASSED
    return Failed("The server never counted a prompt, so its size is a guess. Give --tokenizer.")


def _uncounted_replies(estimates: Estimates, calibration: Calibration | None) -> Answer:
    if calibration is None:
        return NotRun(NEVER_STORED)
    error = estimate_error(estimates)
    if error is None:
        return _unproven(estimates, calibration)
    error += spread_error(estimates)
    evidence = (
        f"{estimates.uncounted_tokens / estimates.figure_tokens:.0%} of the tokens were in replies "
        f"with no count, and are estimated at {estimates.uncounted.tokens_per_chunk:.2f} a chunk. "
        f"This cell's counted replies had {estimates.counted.tokens_per_chunk:.2f}"
    )
    if error <= thresholds.COUNT_TOLERANCE:
        return Failed(f"{evidence}.", suspect=False)
    return Failed(f"{evidence}, so the total may be {error:.0%} off. {_WAY_OUT}")


def _unproven(estimates: Estimates, calibration: Calibration) -> Answer:
    if not calibration.tokens_per_chunk:
        return Failed(
            "The server counts no tokens, so each chunk was taken for one, which may be too few. "
            + _WAY_OUT
        )
    estimated = (
        f"Tokens are estimated at {calibration.tokens_per_chunk:.2f} a chunk, as on the idle server"
    )
    text_ratio = unlike_text(
        estimates.uncounted, calibration.tokens_per_chunk, calibration.bytes_per_token
    )
    if text_ratio:
        return Failed(
            f"{estimated}, but this cell's chunks held {text_ratio:.2f} times as much text. "
            + _WAY_OUT
        )
    if estimates.predates_draining:
        return NotRun(_NONE_WAS_LEFT_TO_END)
    return Failed(f"{estimated}; too few replies got a count under this load. {_WAY_OUT}")


def hidden_tokens(hidden: Hidden, decoding: Decoding | None) -> Answer:
    if not (hidden.tokens or hidden.is_guess):
        return PASSED
    if hidden.delay_prefill:
        return Failed(
            f"The server made {show_count(hidden.tokens, 'token')} before it showed any, so the "
            "samples include decode. Have it stream its reasoning, and each token as it comes."
        )
    # The probes may have shown it, though a guess from them finds none in this cell's replies.
    tokens = show_count(hidden.tokens, "token") if hidden.tokens else "tokens"
    evidence = f"The server counted {tokens} that it never streamed, such as reasoning"
    remedy = "Have it stream its reasoning, or turn that off in --extra-body."
    if not hidden.is_guess:
        return Failed(
            f"{evidence}. TTFT includes them, and speeds between tokens are of the rest. {remedy}",
            suspect=False,
        )
    return Failed(
        f"{evidence}. It does not say how many or when, so there is no speed between tokens. "
        + remedy,
        # A whole reply's count is right all the same. That of a window is not.
        suspect=decoding is not None,
    )
