"""The findings: each a small pure check of the evidence, with its numbers and a remedy."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from llmload.analysis import thresholds as t
from llmload.analysis.evidence import Evidence
from llmload.units import show_count


@dataclass(frozen=True)
class Finding:
    message: str
    suspect: bool = True


#: A check's name is its finding's code.
CHECKS: list[Callable[[Evidence], Finding | None]] = []


def check(function: Callable[[Evidence], Finding | None]) -> Callable[[Evidence], Finding | None]:
    CHECKS.append(function)
    return function


def verdict(e: Evidence, *, measured: bool) -> dict[str, Any]:
    """A cell's `status` and `findings` columns."""
    found = {function.__name__: finding for function in CHECKS if (finding := function(e))}
    status = "failed" if not measured else "suspect" if any(one.suspect for one in found.values()) else "valid"
    findings = [{"code": code, "message": finding.message} for code, finding in found.items()]
    if not measured and not e.errors:
        message = "No token arrived in time. Check the server's log."
        if e.only_warm_up:
            message = "Every request began in the warm-up, so none was measured. Shorten --warmup."
        findings.insert(0, {"code": "no_tokens", "message": message})
    return {"status": status, "findings": findings}


def _counts(e: Evidence) -> str:
    return f"the server made {e.counts.server:,} tokens and we received {e.counts.ours:,}" if e.counts else ""


def _too_few_decoding(e: Evidence) -> bool:
    return e.decoding_share is not None and e.decoding_share < t.DECODING_SHARE


@check
def request_errors(e: Evidence) -> Finding | None:
    if not e.errors:
        return None
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in e.errors.most_common())
    first = f" The first: {e.first_error.rstrip('.')}." if e.first_error else ""
    failed = f"{e.errors.total():,} of {show_count(e.requests, 'request')} failed"
    return Finding(f"{failed} ({kinds}).{first} Check the server's log.")


@check
def silent_streams(e: Evidence) -> Finding | None:
    if not e.silent_streams:
        return None
    counts = f"; {_counts(e)}" if e.counts else ""
    remedy = "The server evicted requests: lower the concurrency." if e.preemptions else "Try --endpoint completions."
    silent = f"{e.silent_streams} of {show_count(e.streams or e.requests, 'stream')} went silent"
    length = f" for up to {e.longest_silence_s:.1f} s" if e.longest_silence_s else ""
    return Finding(f"{silent}{length}{counts}. {remedy}")


@check
def stalled(e: Evidence) -> Finding | None:
    if e.stall_s < min(t.STALL_S, e.measured_s / 2) or e.stall_s <= t.STALL_SHARE * e.measured_s:
        return None
    return Finding(f"No stream got a token for {e.stall_s:.1f} s of {e.measured_s:.1f} s. Check the server's log.")


@check
def count_mismatch(e: Evidence) -> Finding | None:
    if not (counts := e.counts):
        return None
    # Each stream may have had a buffer's worth of tokens on the way.
    if buffered(e) and abs(counts.server - counts.ours) <= (e.streams or 1) * e.burst_tokens / e.bursts:
        return None
    if counts.server > counts.ours_at_most * (1 + t.COUNT_TOLERANCE):
        remedy = "Stop other traffic to the server, or try --endpoint completions."
    elif counts.server < counts.ours_at_least * (1 - t.COUNT_TOLERANCE):
        remedy = "If a balancer spreads the requests, measure one server directly."
    else:
        return None
    return Finding(f"Over the same time, {_counts(e)}. {remedy}")


@check
def foreign_load(e: Evidence) -> Finding | None:
    # A lagging gauge may still show the cell before, so it needs the counter behind it.
    backed = not e.setup.gauges_lag or (e.counts is not None and e.counts.server > e.counts.ours_at_most)
    if not (e.foreign_requests and backed):
        return None
    others = show_count(round(e.foreign_requests), "request")
    return Finding(f"The server was also running about {others} from someone else. Stop other traffic to it.")


@check
def queued(e: Evidence) -> Finding | None:
    if not (_too_few_decoding(e) or e.never_started) or e.streams is None:
        return None
    active = f"On average {(e.decoding_share or 0) * e.streams:.1f} of {show_count(e.streams, 'stream')} were decoding"
    never = f", and {e.never_started} never started" if e.never_started else ""
    remedy = "Lower the concurrency, or raise the server's sequence limit or KV cache."
    if not e.never_started:
        remedy += " If requests end within the window, raise --max-tokens."
    return Finding(f"{active}{never}, so the whole window counts. {remedy}")


@check
def restarts(e: Evidence) -> Finding | None:
    if e.counted_share is None or e.counted_share >= t.COUNTED_SHARE or queued(e):
        return None
    share = f"Requests restarted so often that nearly all were decoding for only {e.counted_share:.0%} of the window"
    return Finding(f"{share}, so all of it counts. Raise --max-tokens.", suspect=False)


@check
def preempted(e: Evidence) -> Finding | None:
    if not e.preemptions:
        return None
    evicted = f"The server evicted running requests {show_count(e.preemptions, 'time')}"
    return Finding(f"{evicted}. Lower the concurrency or the context, or give it more KV cache.")


@check
def cache_warm(e: Evidence) -> Finding | None:
    if not e.warm_samples:
        return None
    warm = f"{e.warm_samples} of {show_count(e.requests, 'prefill sample')} came from the cache"
    return Finding(
        f"{warm}, up to {e.cached_share or 0:.0%} of a prompt. Turn off any cache that matches beyond a prefix."
    )


@check
def prompt_size(e: Evidence) -> Finding | None:
    if not e.wrong_prompt:
        return None
    meant, counted = e.wrong_prompt
    remedy = "If it cuts prompts, raise its context size; else give --tokenizer."
    wrong = f"{show_count(e.wrong_prompts, 'prompt')} had the wrong size"
    return Finding(f"{wrong}: the server counted {counted:,} tokens where we meant {meant:,}. {remedy}")


def _client_stalled(e: Evidence) -> bool:
    return e.client is not None and e.client.stalled_s > max(t.CLIENT_LOST_S, t.CLIENT_LOST_SHARE * e.client.seconds)


@check
def client_lag(e: Evidence) -> Finding | None:
    if not (use := e.client):
        return None
    if _client_stalled(e):
        lag = f"llmload was held up for {use.stalled_s:.1f} s of {use.seconds:.1f} s"
    elif use.cpu_share > t.CLIENT_BUSY_SHARE and use.seconds > 4 * t.CLIENT_LOST_S:
        lag = f"llmload used {use.cpu_share:.0%} of its {show_count(use.workers, 'thread')}"
    elif e.idle_stream_s > max(t.CLIENT_LOST_S, t.CLIENT_LOST_SHARE * use.seconds):
        lag = f"llmload left each stream idle for {e.idle_stream_s:.1f} s of {use.seconds:.1f} s"
    elif (e.send_lag_p99_ms or 0) > t.SEND_LAG_MS:
        lag = f"llmload sent requests up to {e.send_lag_p99_ms:,.0f} ms late (p99)"
    else:
        return None
    merged = f", and {e.merged_chunks / e.chunks:.0%} of chunks shared a read" if e.chunks else ""
    return Finding(f"{lag}{merged}. Give it cores of its own or more --workers; `llmload selftest` shows its limits.")


@check
def buffered(e: Evidence) -> Finding | None:
    # Tokens also pile up behind a client that has stopped reading.
    if e.burst_tokens <= t.BUFFERED_SHARE * e.tokens or _client_stalled(e):
        return None
    bursts = f"{e.burst_tokens / e.tokens:.0%} of tokens came in bursts of about {e.burst_tokens / e.bursts:.0f}"
    return Finding(f"{bursts} after long gaps. Turn off buffering in the proxy (nginx: proxy_buffering off).")


@check
def looping_output(e: Evidence) -> Finding | None:
    if not e.looping_replies or e.looping_replies < t.LOOPING_SHARE * e.scored_replies:
        return None
    loops = f"{e.looping_replies} of {e.scored_replies} replies ended up repeating themselves"
    # Several tokens to a chunk is speculation too, though the server may not say so.
    speculative = e.setup.speculative or e.tokens > 1.5 * e.chunks
    effect = "which flatters speculative decoding" if speculative else "which matters only to speculative decoding"
    return Finding(f"{loops}, {effect}. Try --corpus, or a higher temperature in --extra-body.", speculative)


@check
def early_stop(e: Evidence) -> Finding | None:
    if not e.short_reply:
        return None
    asked, got = e.short_reply
    short = f"{show_count(e.short_replies, 'request')} stopped early, one at {got:,} of {asked:,} tokens"
    return Finding(f"{short}: the server ignores the forced length. Try --endpoint completions.", _too_few_decoding(e))


@check
def cache_cold(e: Evidence) -> Finding | None:
    if not e.cold_start:
        return None
    share = "" if e.cached_share is None else f" (only {e.cached_share:.0%} of their tokens were cached)"
    return Finding(f"The prompts were read again{share}, so TTFT includes prefill. Turn on prefix caching.", False)


def _unlike_text(e: Evidence, *, grouped: bool) -> float | None:
    """The text in the cell's chunks over that in the calibration's, if the two are too far apart."""
    if not (e.setup.bytes_per_token and e.estimated_text_bytes and e.estimated_tokens):
        return None
    size = e.estimated_text_bytes / e.estimated_tokens / e.setup.bytes_per_token
    too_far = max(size, 1 / size) > t.GROUPED_TEXT_RATIO if grouped else size > t.SINGLE_TEXT_RATIO
    return size if too_far else None


@check
def estimated_tokens(e: Evidence) -> Finding | None:
    if e.prompt_sizes_unknown:
        return Finding("The server never counted a prompt, so its size is a guess. Give --tokenizer.")
    if not e.estimated_replies:
        return None
    if ratio := e.setup.tokens_per_chunk:
        learned = f"{ratio:.2f} tokens a chunk, learned from a request that completed"
        estimated = f"The server gives no running count, so figures are estimated at {learned}"
        if size := _unlike_text(e, grouped=ratio > t.GROUPED_TOKENS):
            unlike = f"but this cell's chunks held {size:.2f} times as much text"
            return Finding(f"{estimated}, {unlike}. Use a server or gateway that honours continuous_usage_stats.")
        return Finding(f"{estimated}.", suspect=False)
    guess = "The server counts no tokens, so each chunk was taken for one, which may be too few"
    return Finding(f"{guess}. Use a server or gateway that honours stream_options.include_usage.")


@check
def short_window(e: Evidence) -> Finding | None:
    if e.broken_step_s is None:
        return None
    steps = f"The window was under {t.FEWEST_STEPS} of the server's steps, which take {e.broken_step_s * 1e3:,.0f} ms"
    return Finding(f"{steps} each. Give a longer --duration.")


@check
def unsteady(e: Evidence) -> Finding | None:
    if e.full_load_tok_s and (rates := e.full_load_tok_s)[0] > rates[1] * (1 + t.DRIFT):
        ends = (
            f"At full load the server gave {rates[0]:,.1f} tok/s; the start and the drain bring it to {rates[1]:,.1f}"
        )
        return Finding(f"{ends}. A longer run narrows the gap.", suspect=False)
    if e.drift is None or abs(e.drift) <= t.DRIFT:
        return None
    return Finding(f"The rate changed by {e.drift:+.0%} between the window's halves. Try a longer --duration.", False)


@check
def rate_not_reached(e: Evidence) -> Finding | None:
    if not (e.offered_rate and e.achieved_rate) or e.achieved_rate >= t.ACHIEVED_SHARE * e.offered_rate:
        return None
    sent = f"Requests left at {e.achieved_rate:,.1f} a second, not {e.offered_rate:,.1f}"
    return Finding(
        f"{sent}. Latency from the due time includes the wait. Raise --max-in-flight or lower the rate.", False
    )


@check
def overloaded(e: Evidence) -> Finding | None:
    if not e.waits_s or rate_not_reached(e):
        return None
    least_s = max(t.WAIT_GROWTH * e.sending_s / len(e.waits_s), t.WAIT_GROWTH_S)
    if not all(later - earlier > least_s for earlier, later in pairwise(e.waits_s)):
        return None
    first, *_, last = e.waits_s
    grew = f"Requests took ever longer, from {first:,.1f} s in the first third to {last:,.1f} s in the last"
    return Finding(f"{grew}, so a longer run would give worse latencies. Lower the rate.", suspect=False)


@check
def throttled(e: Evidence) -> Finding | None:
    if e.heat_throttled_share >= t.THROTTLED_SHARE:
        slowed = f"A GPU was slowed by heat or its power supply in {e.heat_throttled_share:.0%} of samples"
        return Finding(f"{slowed}. Check its cooling and power.")
    if e.power_capped_share >= t.THROTTLED_SHARE:
        capped = f"A GPU ran at its power cap in {e.power_capped_share:.0%} of samples"
        return Finding(f"{capped}. A higher power limit may be faster.", suspect=False)
    return None
