"""Whether a running load's outcome is certain already. It reads no clock, and keeps only sums.

There are two ways to know. By *count*, the requests that are left could not change the outcome,
however fast or slow they were. That holds however often it is looked at, and however alike the
requests are. By *evidence*, round after round has been well over a limit. Only a closed loop fails
by evidence: in an open one, the queue makes each round depend on those before.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from llmload.analysis.ended import Ended
from llmload.analysis.wagers import Rounds, Wager
from llmload.model.objectives import AnyObjective, ErrorLimit, Objective
from llmload.model.observation import EarlyEnd, Meter
from llmload.model.records import Floats
from llmload.model.spec import ClosedLoop, OpenLoop, Spec

#: The chance that evidence misleads, over all the objectives of one load and all the looks at it.
RISK = 0.01
#: A latency is clear of its limit when it is this many times over it, or under it. A load that is
#: nearer may lie beside the answer, where a slow drift of the server could turn it.
_CLEAR_FACTOR = 4 / 3
#: A load of users that keeps this share of each limit needs no more requests to be told from it.
_FAR_INSIDE = 1 / 2
#: A load has at most about this many rounds, so that a short bad spell fills few of them.
_MOST_ROUNDS = 30
#: A load that passes early may have to run again in full, so it must save this share of itself.
_LEAST_SAVING = 1 / 4
#: Towards a mean, a request counts for at most this many times the limit.
_MEAN_CAP = 2
#: A schedule keeps its rate but for the arrivals at its two ends.
_SPARE_ARRIVALS = 2
#: With no completed request a cell is `failed`, which a few unlucky ones must not bring about.
_FEWEST_FAILURES_ALONE = 20
#: The looks that are remembered. To forget older ones only makes fewer requests overdue.
_MOST_LOOKS = 1000


def _is_percentile(objective: AnyObjective) -> bool:
    return isinstance(objective, Objective) and objective.statistic not in ("mean", "max", "min")


def _with_limit_times(factor: float, objective: AnyObjective) -> AnyObjective:
    if isinstance(objective, ErrorLimit):
        return objective
    return replace(objective, limit_ms=factor * objective.limit_ms)


def _costs(objective: AnyObjective, ended: Ended) -> Floats:
    """Each request costs an objective from 0 to 1, or NaN if it has no bearing on it."""
    if isinstance(objective, ErrorLimit):
        return ended.failures
    if not objective.is_by_request:
        return np.full(len(ended.numbers), np.nan)
    values_ms = ended.latencies_ms[objective.metric]
    if objective.statistic == "mean":
        return np.minimum(values_ms / (_MEAN_CAP * objective.limit_ms), 1)
    return np.where(np.isnan(values_ms), np.nan, values_ms >= objective.limit_ms)


def _allowed_cost(objective: AnyObjective) -> float:
    """The mean cost at which it breaks."""
    if isinstance(objective, ErrorLimit):
        return objective.percent / 100
    if _is_percentile(objective):
        return 1 - float(objective.time_statistic[1:]) / 100
    return 1 / _MEAN_CAP if objective.statistic == "mean" else 0.0


class _Count:
    """What the requests that have ended cost one objective."""

    def __init__(self, objective: AnyObjective) -> None:
        self.objective = objective
        self._allowed = _allowed_cost(objective)
        self._cost = 0.0
        self._requests = 0

    def add(self, ended: Ended) -> None:
        costs = _costs(self.objective, ended)
        known = costs[~np.isnan(costs)]
        self._cost += float(known.sum())
        self._requests += len(known)

    def is_broken_among(self, requests: float, overdue: int) -> bool:
        """Even if the load grows to that many requests, and all the others cost nothing."""
        cost = self._cost + overdue
        if not (cost and self._allowed):
            return cost > 0
        if requests == math.inf:
            return False
        if not _is_percentile(self.objective):
            return cost >= self._allowed * requests
        # A percentile lies between two requests, and the faster of them must be slow too.
        return cost >= requests - math.floor((1 - self._allowed) * (requests - 1))

    def is_kept_so_far(self, overdue: int) -> bool:
        return self._requests > 0 and self._cost + overdue <= self._allowed * self._requests

    def is_kept_despite(self, unknown: int) -> bool:
        """Even if that many more requests are all slow. One would break a mean or a maximum."""
        most_slow = self._allowed * (self._requests + unknown - 1)
        return _is_percentile(self.objective) and self._cost + unknown <= most_slow


class Certainty:
    def __init__(self, spec: Spec) -> None:
        self._stop = spec.sending
        self._schedule = spec.lane.schedule
        turns = spec.lane.turns
        self._most_turns = turns.must_fit if turns and not turns.varies else math.inf
        #: A population's users are at every depth, so one request of each is a fair round.
        self._turns_a_round = turns.mean if turns and not spec.lane.population else 1

        objectives: list[AnyObjective] = [*spec.error_limits, *spec.objectives]
        self._counts = [*map(_Count, objectives)]
        self._stricter_counts = [
            _Count(_with_limit_times(1 / _CLEAR_FACTOR, one)) for one in spec.objectives
        ]
        self._far_counts = [_Count(_with_limit_times(_FAR_INSIDE, one)) for one in spec.objectives]
        self._laxer = [_with_limit_times(_CLEAR_FACTOR, one) for one in objectives]
        # Any one can fail the load, so they share the risk.
        self._wagers = [Wager(_allowed_cost(one), RISK / len(objectives)) for one in objectives]

        self._warmup_requests = 0
        self._completed = 0
        self._failed = 0
        #: The requests that had started by the first look after the warm-up may belong to it.
        self._started_by_warm: int | None = None
        self._ended_of_those = 0
        self._rounds: Rounds | None = None
        self._looks: deque[Meter] = deque(maxlen=_MOST_LOOKS)

    def look(self, news: Sequence[Ended], meter: Meter) -> EarlyEnd | None:
        """`meter` must have been read after the requests in `news` had ended."""
        sending_s = (meter.now_ns - meter.start_ns) / 1e9 - self._stop.warmup_s
        if self._started_by_warm is None and sending_s > 0:
            self._started_by_warm = meter.started
            self._rounds = Rounds(self._wagers, meter.started)
        elif self._rounds and isinstance(self._schedule, ClosedLoop):
            # A machine that is ahead of the others has numbers beyond their sum.
            begun = max([meter.started, *(int(one.numbers.max()) + 1 for one in news)])
            self._rounds.deal(begun, self._round_size(self._schedule, self._looks[-1]))
        for ended in news:
            self._add(ended)
        self._looks.append(meter)

        # Any of the warm-up's that are still open are counted too, which only delays an end.
        sent = meter.started - self._warmup_requests
        has_lasted = sending_s >= (self._stop.duration_s or 0)
        is_draining = has_lasted and sent >= self._stop.min_requests
        if is_draining or not (self._completed or self._failed >= _FEWEST_FAILURES_ALONE):
            return None
        failure = self._failure(sent, self._most_requests(has_lasted), meter, sending_s)
        if failure and self._stop.ends_when_sure:
            return failure
        if has_lasted and self._passes_clearly(meter):
            return EarlyEnd(sending_s=sending_s, is_clear_pass=True)
        return EarlyEnd(sending_s=sending_s) if has_lasted and self._may_pass(sent) else None

    def _round_size(self, loop: ClosedLoop, meter: Meter) -> int:
        """At least a whole conversation of every stream."""
        per_s = meter.ended / max(meter.now_ns - meter.start_ns, 1) * 1e9
        expected = max(self._stop.min_requests, per_s * (self._stop.duration_s or 0))
        return max(loop.streams * self._turns_a_round, math.ceil(expected / _MOST_ROUNDS))

    def _add(self, ended: Ended) -> None:
        self._warmup_requests += int(np.isnan(ended.failures).sum())
        self._completed += int((ended.failures == 0).sum())
        self._failed += int((ended.failures == 1).sum())
        first_counted = math.inf if self._started_by_warm is None else self._started_by_warm
        self._ended_of_those += int((ended.numbers < first_counted).sum())
        for count in (*self._counts, *self._stricter_counts, *self._far_counts):
            count.add(ended)
        if self._rounds:
            self._rounds.add(ended.numbers, np.array([_costs(one, ended) for one in self._laxer]))

    def _most_requests(self, has_lasted: bool) -> float:
        """That the load would send if it ran in full."""
        stop = self._stop
        if has_lasted:
            return stop.min_requests
        if not isinstance(self._schedule, OpenLoop):
            return math.inf
        arrivals = math.ceil(self._schedule.rate * (stop.warmup_s + (stop.duration_s or 0)))
        in_time = (arrivals + _SPARE_ARRIVALS) * self._most_turns - self._warmup_requests
        return max(stop.min_requests, in_time)

    def _overdue(self, objective: AnyObjective, meter: Meter) -> int:
        """At least this many open requests have already waited for longer than the limit."""
        if isinstance(objective, ErrorLimit) or self._started_by_warm is None:
            return 0
        if objective.metric not in ("ttft", "latency") or objective.statistic == "mean":
            return 0
        # Of several machines, the counts that are oldest set how much is sure.
        now_ns = min((one.now_ns for one in meter.machines), default=meter.now_ns)
        long_ago_ns = now_ns - objective.limit_ms * 1e6
        earlier = (look.started for look in reversed(self._looks) if look.now_ns <= long_ago_ns)
        served = meter.ended + (meter.decoding if objective.metric == "ttft" else 0)
        may_be_warmup = self._started_by_warm - self._ended_of_those
        return max(0, next(earlier, 0) - served - may_be_warmup)

    def _failure(
        self, sent: int, most_requests: float, meter: Meter, sending_s: float
    ) -> EarlyEnd | None:
        for count, wager in zip(self._counts, self._wagers, strict=True):
            overdue = self._overdue(count.objective, meter)
            is_by_count = count.is_broken_among(max(sent, most_requests), overdue)
            # Whatever the evidence, the requests that were sent must break it, or no judge will.
            if is_by_count or (wager.is_won and count.is_broken_among(sent, overdue)):
                broken = str(count.objective)
                return EarlyEnd(sending_s=sending_s, broken=broken, is_by_evidence=not is_by_count)
        return None

    def _passes_clearly(self, meter: Meter) -> bool:
        floor = self._stop.clear_pass_requests
        if floor is None or self._completed < floor or self._failed or not self._far_counts:
            return False
        return all(
            one.is_kept_so_far(self._overdue(one.objective, meter)) for one in self._far_counts
        )

    def _may_pass(self, sent: int) -> bool:
        """For a load that has lasted its time, and only lacks requests."""
        floor = self._stop.sure_pass_requests
        if floor is None or self._completed < floor or self._failed or not self._stricter_counts:
            return False
        if sent > (1 - _LEAST_SAVING) * self._stop.min_requests:
            return False
        unknown = self._stop.min_requests - self._completed
        return all(count.is_kept_despite(unknown) for count in self._stricter_counts)
