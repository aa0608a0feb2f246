"""Follows a running load until its stop rule ends it."""

import math
from collections.abc import Callable

from llmload.measure.drive import Driving
from llmload.measure.lookout import Lookout
from llmload.measure.window import WindowKeeper
from llmload.model.observation import Course, Meter
from llmload.model.spec import EachOnce, HoldWindow, Inject, SendUntil, Spec, StopRule
from llmload.observe.sampler import PATIENCE_S, Sampler, SamplingPace
from llmload.observe.server import Server

#: Gets the seconds that are left, if they are known.
Show = Callable[[float | None], None]
_SAMPLES_IN_A_WINDOW = 10
#: While requests fail, a server that may be dead is asked this often whether it is there.
_PULSE_EVERY_NS = 2_000_000_000
_PULSE_PATIENCE_S = 0.25


def sampling_pace(stop: StopRule) -> SamplingPace:
    match stop:
        case EachOnce():
            # A scrape during a prefill would be in its time.
            return SamplingPace(0.25, counters_throughout=False)
        case HoldWindow() | Inject():
            return SamplingPace(min(max(stop.duration_s / _SAMPLES_IN_A_WINDOW, 0.1), 1.0))
        case SendUntil():
            return SamplingPace(0.5, later_interval_s=2.0)


def follow(
    spec: Spec,
    drive: Driving,
    sampler: Sampler,
    lookout: Lookout,
    server: Server,
    course: Course,
    show: Show,
) -> None:
    """Notes in `course` a window that the rule holds, or an early end."""
    stop = spec.stop
    if isinstance(stop, HoldWindow):
        WindowKeeper(stop, spec.place.context or 0, drive, sampler, show).hold(course)
        return
    if isinstance(stop, SendUntil):
        _send_until(stop, drive, lookout, server, course, show)
    else:
        _send_each_once(drive, show)
    sampler.sample_now(PATIENCE_S)


def _send_each_once(drive: Driving, show: Show) -> None:
    while not drive.has_ended:
        if drive.tick().failed:
            drive.stop_sending()
        show(None)


def _send_until(
    stop: SendUntil, drive: Driving, lookout: Lookout, server: Server, course: Course, show: Show
) -> None:
    last_pulse = Meter()
    has_peers = len(server.fronts) > 1
    while not drive.has_ended:
        if not course.early_end:
            drive.expect_nothing_for(_sure_to_go_on_s(stop, drive.meter))
        meter = drive.tick()
        if lookout.early_end and not (course.early_end or drive.has_ended):
            course.early_end = lookout.early_end
            # To cut the open requests would leave the figures to the fast ones.
            drive.stop_sending()
        left_s = _left_s(stop, meter)
        # With its time up and too few requests sent, it cannot be said how long it goes on.
        is_overdue = left_s == 0 and meter.admitted < stop.min_requests
        show(None if course.early_end or is_overdue else left_s)
        # A dead server would otherwise be sent the whole of a long schedule.
        looks_dead = meter.failed > last_pulse.failed and (has_peers or not meter.decoding)
        if looks_dead and meter.now_ns - last_pulse.now_ns > _PULSE_EVERY_NS:
            last_pulse = meter
            trouble = server.trouble(_PULSE_PATIENCE_S)
            if trouble and trouble.kind == "connect":
                drive.stop_sending()


def _sure_to_go_on_s(stop: SendUntil, meter: Meter) -> float:
    """Half of the time that seems to be left, since a count's is only a guess."""
    left_s = _left_s(stop, meter)
    is_draining = left_s == 0 and meter.admitted >= stop.min_requests
    return math.inf if left_s is None or is_draining else left_s / 2


def _left_s(stop: SendUntil, meter: Meter) -> float | None:
    if not meter.start_ns:
        return None
    elapsed_s = (meter.now_ns - meter.start_ns) / 1e9
    estimates = []
    if stop.duration_s:
        estimates.append(max(stop.warmup_s + stop.duration_s - elapsed_s, 0))
    requests = stop.max_requests or stop.min_requests
    if requests and meter.ended:
        estimates.append(elapsed_s * max(requests - meter.ended, 0) / meter.ended)
    whichever = min if stop.max_requests else max
    return whichever(estimates, default=None)
