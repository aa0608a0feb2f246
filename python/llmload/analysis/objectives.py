"""Whether a load kept its objectives."""

import math
from collections.abc import Mapping

from llmload.analysis.distribution import Distribution
from llmload.analysis.facts import Errors
from llmload.model.cell import ObjectiveResult
from llmload.model.objectives import ErrorLimit, Objective
from llmload.model.records import Batch, Floats
from llmload.model.spec import ClosedLoop, Spec


def latency_judged(objective: Objective, spec: Spec) -> str:
    """In an open loop a user waits from the due time, whenever the request left."""
    if isinstance(spec.lane.schedule, ClosedLoop) or objective.metric == "itl":
        return objective.metric
    return f"{objective.metric}_from_due"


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
            # A reply of one token has NaN between tokens, and so breaks no limit on that.
            is_good &= ~(latencies_ms[latency_judged(objective, self._spec)] >= objective.limit_ms)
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
        failures = 0 if self._error_limits else self._errors.count
        value_ms = self._distribution_of(objective).statistic(objective.statistic, failures)
        return ObjectiveResult(
            objective=str(objective),
            limit_ms=objective.limit_ms,
            value_ms=None if value_ms == math.inf else value_ms,
            met=value_ms is not None and value_ms < objective.limit_ms,
        )
