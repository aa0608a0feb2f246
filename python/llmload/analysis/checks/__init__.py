"""The checks. Each is a pure function, named for the finding that it raises.

A check's parameters say, by their types, which facts it needs. It applies to a cell that has all
of them. If one is `Unknown`, the check could not be run. A parameter that may be None is a fact
that it can do without.
"""

from llmload.analysis.checks import client, counts, prompts, replies, server, streams, traffic

#: In the order in which a cell lists its findings.
CHECKS = (
    replies.request_errors,
    streams.silent_streams,
    streams.stalled,
    server.count_mismatch,
    server.foreign_load,
    streams.queued,
    streams.restarts,
    server.preempted,
    prompts.cache_warm,
    prompts.prompt_size,
    prompts.images_ignored,
    prompts.images_repeated,
    prompts.unwarmed,
    streams.background_ended,
    client.client_lag,
    client.uneven_machines,
    client.clock_error,
    replies.buffered,
    replies.looping_output,
    replies.early_stop,
    prompts.cache_cold,
    counts.estimated_tokens,
    counts.hidden_tokens,
    streams.short_window,
    traffic.imprecise,
    traffic.unsteady,
    traffic.rate_not_reached,
    traffic.overloaded,
    server.throttled,
    replies.stream_interval,
    server.slow_target,
    server.replicas,
    client.thinned,
)
