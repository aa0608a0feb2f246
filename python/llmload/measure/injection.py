"""When an injection's intruder is sent, and when its background ends."""

from collections.abc import Callable

from llmload.measure.drive import TICK_S, Driving
from llmload.model.observation import Meter
from llmload.model.spec import Inject
from llmload.observe.sampler import PATIENCE_S, Sampler

#: The streams' first steps are slower than the rest, and lie before the time that is measured.
SETTLING_S = 0.3
#: The streams go on for this share of the duration more, so that each has a token past its end.
_MARGIN_SHARE = 0.05


def follow_injection(
    stop: Inject, drive: Driving, sampler: Sampler, show: Callable[[float], None]
) -> None:
    """It gives up once a reply of the background has ended before the intruder was sent."""
    streams = (drive.load.streams or 1) - 1

    def wait_until(is_done: Callable[[Meter], bool], left_s: float) -> Meter:
        while not (is_done(drive.meter) or drive.has_ended):
            drive.tick(TICK_S)
            show(left_s)
        return drive.meter

    def decode_for(seconds: float, left_s: float) -> Meter:
        end_ns = drive.meter.now_ns + seconds * 1e9
        return wait_until(lambda meter: meter.now_ns >= end_ns or not meter.decoding, left_s)

    wait_until(lambda meter: meter.streams_heard == streams or meter.ended > 0, 2 * stop.duration_s)
    if drive.meter.ended:
        return
    sampler.sample_now()
    if decode_for(SETTLING_S + stop.duration_s, 2 * stop.duration_s).ended:
        return
    drive.inject()
    # Its stream is heard at its first token. If it fails, it is open no longer.
    wait_until(
        lambda meter: (
            meter.streams_heard > streams
            or (meter.started > streams and meter.started - meter.ended == meter.decoding)
        ),
        stop.duration_s,
    )
    meter = decode_for((1 + _MARGIN_SHARE) * stop.duration_s, stop.duration_s)
    sampler.sample_now(PATIENCE_S)
    wait_until(lambda later: later.reads >= meter.reads + streams or not later.decoding, 0)
    if stop.drains:
        wait_until(lambda _: False, 0)
