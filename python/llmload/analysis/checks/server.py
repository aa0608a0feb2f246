"""Checks against the server's own counters and its GPUs."""

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed, NotRun
from llmload.analysis.checks.replies import was_buffered
from llmload.analysis.facts import (
    Chunks,
    ClientUse,
    ForeignRequests,
    Preemptions,
    SlowTargets,
    Throttling,
    TokenCounts,
)
from llmload.base.units import show_count, show_ms
from llmload.model.server import Deployment, EngineTraits

_MOST_NAMED = 4


def counts_in_words(counts: TokenCounts) -> str:
    return f"the server made {counts.server:,} tokens and we received {counts.ours:,}"


def count_mismatch(counts: TokenCounts, chunks: Chunks | None, client: ClientUse | None) -> Answer:
    if chunks and was_buffered(chunks, client):
        # Each stream may have had a buffer's worth of tokens on the way.
        on_the_way = counts.streams * chunks.burst_tokens / chunks.bursts
        if abs(counts.server - counts.ours) <= on_the_way:
            return PASSED
    if counts.server_made_more:
        remedy = "Stop other traffic to the server, or try --endpoint completions."
    elif counts.server_made_fewer:
        remedy = "If a balancer spreads the requests, name each replica with --metrics."
    else:
        return PASSED
    return Failed(f"Over the same time, {counts_in_words(counts)}. {remedy}")


def foreign_load(
    foreign: ForeignRequests, engine: EngineTraits, counts: TokenCounts | None
) -> Answer:
    if not foreign.count:
        return PASSED
    # A lagging gauge may still show the cell before, so it needs the counter behind it.
    if engine.gauges_lag and counts is None:
        return NotRun("The server's gauges lag, and no live counter could confirm them.")
    if engine.gauges_lag and counts and counts.server <= counts.ours_at_most:
        return PASSED
    others = show_count(round(foreign.count), "request")
    return Failed(
        f"The server was also running about {others} from someone else. Stop other traffic to it."
    )


def preempted(preemptions: Preemptions) -> Answer:
    if not preemptions.count:
        return PASSED
    return Failed(
        f"The server evicted running requests {show_count(preemptions.count, 'time')}. "
        "Lower the concurrency or the context, or give it more KV cache."
    )


def slow_target(slow: SlowTargets) -> Answer:
    if not slow.each:
        return PASSED
    worst, *others = slow.each
    evidence = (
        f"{worst.target} is slower than its peers: its median {worst.figure} is "
        f"{show_ms(worst.ms)}, and theirs {show_ms(worst.usual_ms)}."
    )
    if others:
        more = ", ..." if len(others) > _MOST_NAMED else ""
        names = ", ".join(one.target for one in others[:_MOST_NAMED])
        evidence += f" Also slow: {names}{more}."
    return Failed(
        f"{evidence} Check its GPUs, its launch command and any other traffic to it.", suspect=False
    )


def replicas(deployment: Deployment) -> Answer:
    if deployment.replicas <= deployment.addresses:
        return PASSED
    where = "this address" if deployment.addresses == 1 else "these addresses"
    evidence = f"At least {deployment.replicas} server processes answer at {where}"
    if deployment.why_no_counters:
        return Failed(
            f"{evidence}. The figures are of them all, and the counters of one are not used. "
            "Name each one with --metrics.",
            suspect=False,
        )
    return Failed(f"{evidence}. Figures and counters are of them all.", suspect=False)


def throttled(throttling: Throttling) -> Answer:
    if throttling.by_heat >= thresholds.THROTTLED_SHARE:
        return Failed(
            f"A GPU was slowed by heat or its power supply in {throttling.by_heat:.0%} of samples. "
            "Check its cooling and power."
        )
    if throttling.by_power_cap >= thresholds.THROTTLED_SHARE:
        return Failed(
            f"A GPU ran at its power cap in {throttling.by_power_cap:.0%} of samples. "
            "A higher power limit may be faster.",
            suspect=False,
        )
    return PASSED
