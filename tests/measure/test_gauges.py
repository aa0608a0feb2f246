"""The server's readings that ticks carry."""

from types import SimpleNamespace

from llmload.measure.gauges import LatestGauges, gauges_of
from llmload.model.events import Gauges
from llmload.model.observation import Conditions, Meter
from llmload.model.server import Deployment, GpuReading, Sample

SECOND = 10**9


def sample(*gpus):
    at_ns = 10 * SECOND
    return Sample(sent_ns=at_ns, received_ns=at_ns, waiting=3, kv_usage=0.5, gpus=list(gpus))


def test_power_is_that_of_all_of_the_servers_gpus_or_unknown():
    busy, idle = (
        GpuReading("0", watts=300, utilization=90),
        GpuReading("1", watts=60, utilization=0),
    )
    assert gauges_of(sample(busy, idle), Conditions()) == Gauges(3, 0.5, 360)
    assert gauges_of(sample(busy, idle), Conditions(gpus_are_the_servers=False)).watts == 300
    assert gauges_of(sample(busy), Conditions(deployment=Deployment(gpus=2))).watts is None
    assert gauges_of(sample(busy, GpuReading("1")), Conditions()).watts is None
    assert gauges_of(sample(), Conditions()).watts is None


def test_one_replicas_counters_do_not_stand_for_all():
    replicas = Conditions(deployment=Deployment(why_no_counters="Several answer."))
    assert gauges_of(sample(), replicas) == Gauges()


def test_a_sample_from_before_the_load_or_long_ago_says_nothing():
    latest = LatestGauges(SimpleNamespace(latest=sample(), interval_s=2), Conditions())

    def at(start_s, now_s):
        return latest.at(Meter(start_ns=start_s * SECOND, now_ns=now_s * SECOND))

    assert at(9, 12) == Gauges(3, 0.5)
    assert at(11, 12) == at(0, 12) == at(9, 30) == Gauges()
