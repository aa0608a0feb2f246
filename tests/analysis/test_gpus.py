"""What fixed GPU readings say of a cell."""

import pytest
from llmload.model.server import GpuReading
from support.observations import at, decode, sample, steady, suspect, valid, verdict

HEAT = 0x20
POWER_CAP = 0x4


def cell_with(*timelines, **more):
    """Each GPU has a reading every second of a cell of 50 tok/s."""
    samples = []
    for second, readings in enumerate(zip(*timelines, strict=True), start=2):
        samples.append(sample(1000 * second, gpus_ns=at(1000 * second), gpus=list(readings)))
    return decode(steady([0]), 1, samples, **more)


@pytest.mark.parametrize(
    ("joules", "watts"),
    [([0, 250, 500, 750], 250), ([0, 0, 9000, 9000], 300), ([0, 0, 0, 0], None)],
    ids=[
        "a live counter gives the energy used",
        "a slow exporter counts from its first fresh value",
        "a stale one says nothing",
    ],
)
def test_watts(joules, watts):
    pairs = zip((70, 70, 300, 300), joules, strict=True)
    cell = cell_with([GpuReading("0", watts=power, energy_j=energy) for power, energy in pairs])
    assert cell.watts == watts


@pytest.mark.parametrize(
    ("bits", "times", "expected"),
    [
        (HEAT, 2, suspect("throttled")),
        (HEAT, 1, valid()),
        (POWER_CAP, 2, valid("throttled")),
        (POWER_CAP, 1, valid()),
    ],
)
def test_a_gpu_is_throttled_if_a_quarter_of_its_readings_say_so(bits, times, expected):
    slowed = [GpuReading("0", throttle_bits=bits)] * times
    free = [GpuReading("0", throttle_bits=0)] * (8 - times)
    assert verdict(cell_with(slowed + free)) == expected


@pytest.mark.parametrize(("are_the_servers", "watts"), [(False, 300), (True, 370)])
def test_an_idle_gpu_counts_only_if_it_is_known_to_be_the_server_s(are_the_servers, watts):
    busy = [GpuReading("0", watts=300, utilization=98)] * 4
    idle = [GpuReading("1", watts=70, utilization=0)] * 4
    cell = cell_with(busy, idle, gpus_are_the_servers=are_the_servers)
    assert cell.watts == watts
    assert cell.tokens_per_joule == pytest.approx(50 / watts)
