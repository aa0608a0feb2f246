"""The right answers for one cell.

Of llmload's results they use only what says which cell it is: its place, the edges of its window,
and the server's ids of a prefill's replies.
"""

from dataclasses import dataclass
from statistics import mean

from trial.draw import Draw
from trial.truth import Span, Step, Truth

TOTAL = "total_tok_s"
AT_CONTEXT = "total_tok_s_at_context"
STEADY = "steady_tok_s"
PREFILL = "prefill"
FIGURES = (TOTAL, AT_CONTEXT, STEADY, PREFILL)


@dataclass(frozen=True)
class Answers:
    #: What the engines did in the cell's own time, noise and all.
    really_tok_s: float
    #: What each figure's interval should hold.
    noise_free_tok_s: dict[str, float]


def prefill_answers(draw: Draw, truth: Truth, reply_ids: list[str]) -> Answers:
    # The simulator ends an id with its request's number.
    numbers = [int(one.rpartition("-")[2], 16) for one in reply_ids]
    noise_free = truth.noise_free_prefill_tok_s(numbers, draw.flags["first-token-ms"] * 1e6)
    return Answers(truth.prefill_tok_s(numbers), {PREFILL: noise_free})


def decode_answers(draw: Draw, truth: Truth, window: Span, context: int, streams: int) -> Answers:
    def at_context_ns(step: Step) -> float:
        """By the speeds that were set, with no fault's delay."""
        batch_ms = draw.flags["step-ms-per-seq"] * step.decoding
        context_ms = draw.flags["step-ms-per-ktoken"] * len(step.requests) * context / 1024
        return float(draw.flags["step-ms"] + batch_ms + context_ms) * 1e6 if step.decoding else 0

    counted = truth.counted_time(window, streams)
    noise_free = {
        TOTAL: truth.noise_free_tok_s(counted),
        AT_CONTEXT: truth.noise_free_tok_s(counted, at_context_ns),
    }
    return Answers(truth.generated_tok_s(counted), noise_free)


def _sending(draw: Draw, window: Span) -> Span:
    start_ns, end_ns = window
    return start_ns, min(end_ns, start_ns + int(draw.settings["duration"] * 1e9))


def closed_loop_answers(draw: Draw, truth: Truth, window: Span, streams: int) -> Answers:
    noise_free = {TOTAL: truth.noise_free_tok_s([window])}
    # All of the load is on from the first restart to the last. Between two restarts lie whole
    # requests, so prefill has its true share of that time.
    restarts = truth.received_in(_sending(draw, window))[streams:]
    full_load = (
        (restarts[0].received_ns, restarts[-1].received_ns) if len(restarts) > streams else window
    )
    noise_free[STEADY] = truth.noise_free_tok_s([full_load])
    return Answers(truth.generated_tok_s([window]), noise_free)


def open_loop_answers(draw: Draw, truth: Truth, window: Span) -> Answers:
    """The engines keep up, so the offered rate sets the figures, and their speed does not."""
    reply_tokens = mean([one.output_tokens for one in truth.received_in(window)] or [0])
    offered = draw.settings["rate"] * reply_tokens
    sending_share = draw.settings["duration"] * 1e9 / (window[1] - window[0])
    noise_free = {TOTAL: offered * sending_share, STEADY: offered}
    return Answers(truth.generated_tok_s([window]), noise_free)
