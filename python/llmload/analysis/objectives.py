"""Whether a load kept its objectives."""

import math
from collections.abc import Mapping

from llmload.analysis.distribution import Distribution
from llmload.analysis.facts import Errors
from llmload.model.cell import ObjectiveResult
from llmload.model.objectives import ErrorLimit, Objective
from llmload.model.records import Batch, Floats, Mask, ratios
from llmload.model.spec import ClosedLoop, Spec

#: The name of each request's tok/s among its latencies.
SPEEDS = "speeds"


def latency_judged(objective: Objective, spec: Spec) -> str:
    """In an open loop a user waits from the due time, whenever the request left."""
    if objective.latency == "chunk_gap" and objective.is_by_request:
        return "freeze"
    is_a_wait = objective.latency in ("ttft", "latency")
    if is_a_wait and not isinstance(spec.lane.schedule, ClosedLoop):
        return f"{objective.latency}_from_due"
    return objective.latency


def _breaks_on_its_gaps(objective: Objective, completed: Batch) -> Mask:
    """Whether each request would, were it the only one."""
    gaps = completed.chunks_received - 1
    if objective.statistic == "mean":
        return completed.mean_gaps_ns >= objective.limit_ms * 1e6
    is_long = completed.single_gaps >= objective.limit_ms * 1e6
    long_share = ratios(completed.per_request(is_long * completed.counts), gaps)
    return long_share > 1 - float(objective.statistic[1:]) / 100


class ObjectiveTally:
    def __init__(self, spec: Spec, latencies: Mapping[str, Distribution], errors: Errors) -> None:
        """The caller fills `latencies` and `errors`, with the requests after the warm-up."""
        self._objectives = spec.objectives
        self._error_limits = spec.error_limits
        self._spec = spec
        self._latencies = latencies
        self._errors = errors
        #: Those that completed within every objective's limit.
        self.good_requests = 0

    def add(self, completed: Batch, latencies_ms: Mapping[str, Floats]) -> None:
        is_good = completed["output_tokens"] > 0
        for objective in self._objectives:
            name = latency_judged(objective, self._spec)
            if name == "chunk_gap":
                is_good &= ~_breaks_on_its_gaps(objective, completed)
            else:
                # A reply of one token has NaN between tokens, and so breaks no limit on that.
                is_good &= ~(latencies_ms[name] >= objective.limit_ms)
        self.good_requests += int(is_good.sum())

    @property
    def has_goodput(self) -> bool:
        counts = [self._distribution_of(objective).count for objective in self._objectives]
        return bool(counts) and all(counts)

    def results(self) -> list[ObjectiveResult]:
        return [*map(self._result, self._objectives), *map(self._error_result, self._error_limits)]

    def _error_result(self, limit: ErrorLimit) -> ObjectiveResult:
        met = limit.is_kept(self._errors.count, self._errors.requests)
        return ObjectiveResult(objective=str(limit), limit_ms=0.0, value_ms=None, met=met)

    def _distribution_of(self, objective: Objective) -> Distribution:
        return self._latencies[latency_judged(objective, self._spec)]

    def _result(self, objective: Objective) -> ObjectiveResult:
        # A limit on errors says how many may fail. With none, each failure is endlessly slow.
        value_ms = self._value_ms(objective, 0 if self._error_limits else self._errors.count)
        return ObjectiveResult(
            objective=str(objective),
            limit_ms=objective.limit_ms,
            value_ms=None if value_ms == math.inf else value_ms,
            met=value_ms is not None and value_ms < objective.limit_ms,
        )

    def _value_ms(self, objective: Objective, failures: int) -> float | None:
        values = self._distribution_of(objective)
        if objective.is_by_request:
            return values.statistic(objective.time_statistic, failures)
        if objective.metric == "gap":
            # A failure stands for as many gaps as a reply has.
            gaps_each = values.count / max(self._errors.requests - failures, 1)
            return values.statistic(objective.statistic, math.ceil(failures * max(gaps_each, 1)))
        speeds = self._latencies[SPEEDS]
        mean = speeds.statistic("mean")
        return 1e3 / (mean * speeds.count / (speeds.count + failures)) if mean else None
