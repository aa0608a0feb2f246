"""What a view shows of the server, from a sample that was taken anyway."""

from llmload.analysis.gpus import are_all, gpus_in_use
from llmload.model.events import Gauges
from llmload.model.observation import Conditions, Meter
from llmload.model.server import Sample
from llmload.observe.sampler import Sampler

#: A sample is stale once it is this much older than the time between two.
_GRACE_S = 5.0


def gauges_of(sample: Sample, conditions: Conditions) -> Gauges:
    """As in a verdict, a part of the deployment never stands for the whole."""
    gpus = gpus_in_use([sample], conditions)
    each_watts = [timeline[0].reading.watts for timeline in gpus]
    has_watts = gpus and all(each_watts) and are_all(gpus, conditions)
    watts = sum(filter(None, each_watts)) if has_watts else None
    if conditions.deployment.why_no_counters:
        return Gauges(watts=watts)
    return Gauges(sample.waiting, sample.kv_usage, watts)


class LatestGauges:
    """Reads each sample once, however many ticks ask."""

    def __init__(self, sampler: Sampler, conditions: Conditions) -> None:
        self._sampler = sampler
        self._conditions = conditions
        self._sample: Sample | None = None
        self._gauges = Gauges()

    def at(self, meter: Meter) -> Gauges:
        sample = self._sampler.latest
        # One from before the load shows an idle server, and a prefill's counters get no other.
        if sample is None or not 0 < meter.start_ns <= sample.sent_ns:
            return Gauges()
        if (meter.now_ns - sample.received_ns) / 1e9 > self._sampler.interval_s + _GRACE_S:
            return Gauges()
        if sample is not self._sample:
            self._sample, self._gauges = sample, gauges_of(sample, self._conditions)
        return self._gauges
