"""The right answers for one cell.

Of llmload's results they use only what says which cell it is: its place, the edges of its window,
and the server's ids of a prefill's replies.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import mean, median

from trial.draw import Draw
from trial.truth import Span, Step, Truth

TOTAL = "total_tok_s"
AT_CONTEXT = "total_tok_s_at_context"
STEADY = "steady_tok_s"
PREFILL = "prefill"
FIGURES = (TOTAL, AT_CONTEXT, STEADY, PREFILL)
#: A valid figure may be this far from the truth.
TOLERANCE = 0.02
#: A time of one request may also be off by this much, as the simulator shares a core with others.
_JITTER_MS = 5.0
#: The mean tokens that a drawn user's turn adds: its message, its reply and their template.
_TOKENS_A_TURN = 40 + 24 + 10
#: The users' mean history at the start may be this far from that of a long run.
_DEPTH_TOLERANCE = 0.2


@dataclass(frozen=True)
class Answers:
    #: What the engines did in the cell's own time, noise and all.
    really_tok_s: float
    #: What each figure's interval should hold.
    noise_free_tok_s: dict[str, float]
    #: By column, the bounds of other figures.
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: How the load that the server got differs from the one that was meant.
    wrong_load: str | None = None
    #: What the engines did for each model of a mix.
    tok_s_by_model: dict[str, float] = field(default_factory=dict)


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


def embedding_answers(truth: Truth, window: Span) -> Answers:
    ended = truth.ended_in(window)
    length_s = (window[1] - window[0]) / 1e9
    really = sum(one.prompt_tokens for one in ended) / length_s
    noise_free = really * truth.noise_in(window)
    bounds = {"input_rate": _around(sum(one.inputs for one in ended) / length_s)}
    return Answers(really, {TOTAL: noise_free, STEADY: noise_free}, bounds)


def with_inputs_checked(right: Answers, draw: Draw, truth: Truth, window: Span) -> Answers:
    """For a load with images, or with a mix of models."""
    received = truth.received_in(window)
    if images := draw.settings.get("images"):
        # The simulator has a token for each square of 32 pixels.
        width, height = (
            math.ceil(int(side) / 32) for side in draw.settings["image_size"].split("x")
        )
        if "no-usage" not in draw.always:
            right.bounds["image_tokens"] = _around(images * width * height)
        if any(one.images != images for one in received):
            right = replace(right, wrong_load="some prompts lacked their images")
    if draw.settings.get("mix") and draw.command != "embed":
        right = replace(right, tok_s_by_model=truth.tok_s_by_model(window))
    return right


def population_answers(draw: Draw, truth: Truth, window: Span) -> Answers:
    """Each user's first request shows where it started.

    Replicas get a warm-up, after which the first few requests are a chance sample.
    """
    settings = draw.settings
    received = truth.received_in(window)
    firsts = received if draw.flags.get("replicas") else received[: settings["concurrency"]]
    found = mean(one.prompt_tokens for one in firsts)
    steady = settings["prompt_tokens"] + (settings["turns"] - 1) / 2 * _TOKENS_A_TURN
    wrong_load = None
    if draw.is_healthy and abs(found / steady - 1) > _DEPTH_TOLERANCE:
        wrong_load = f"its users began with {found:,.0f} tokens, and a long run has {steady:,.0f}"
    noise_free = {
        TOTAL: truth.noise_free_tok_s([window]),
        STEADY: truth.noise_free_tok_s([_sending(draw, window)]),
    }
    return Answers(truth.generated_tok_s([window]), noise_free, wrong_load=wrong_load)


def _around(truth: float, slack: float = 0) -> tuple[float, float]:
    return truth * (1 - TOLERANCE) - slack, truth * (1 + TOLERANCE) + slack


def injection_answers(draw: Draw, truth: Truth, injections: int) -> Answers | None:
    """Earlier injections than the last few were given up, and sent again with longer replies."""
    waits = truth.injected(draw.settings["inject"])[-injections:]
    if len(waits) < injections:
        return None
    duration_ns = int(draw.settings["duration"] * 1e9)
    ttft_ms = median(first_ns - sent_ns for sent_ns, first_ns in waits) / 1e6
    before = median(truth.generated_tok_s([(ns - duration_ns, ns)]) for ns, _ in waits)
    after = median(truth.generated_tok_s([(ns, ns + duration_ns)]) for _, ns in waits)
    during = median(truth.generated_tok_s([wait]) for wait in waits)
    freeze_ms = median(map(truth.freeze_ns, waits)) / 1e6

    # A client sees a step only when its chunk comes, so an edge of the wait is known to one chunk.
    grouping = [
        name for name in draw.always if name.startswith(("stream-interval", "join", "buffer"))
    ]
    steps_a_chunk = max((int(name.partition("=")[2]) for name in grouping), default=1)
    chunk_ms = (
        steps_a_chunk
        * draw.settings["concurrency"]
        * draw.flags.get("tokens-per-step", 1)
        * 1e3
        / before
    )
    longest_freeze_ms = ttft_ms + 2 * chunk_ms if grouping else freeze_ms
    bounds = {
        "after_tok_s": _around(after),
        "during_tok_s": _around(during, before * chunk_ms / ttft_ms),
        "ttft_ms": _around(ttft_ms, _JITTER_MS + (chunk_ms if grouping else 0)),
        "freeze_ms": (
            _around(freeze_ms, _JITTER_MS)[0],
            _around(max(freeze_ms, longest_freeze_ms), _JITTER_MS)[1],
        ),
    }
    return Answers(before, {}, bounds)
