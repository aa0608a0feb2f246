"""When a decode cell's window opens, and when it closes."""

from collections.abc import Callable

from llmload.analysis import thresholds
from llmload.measure.drive import TICK_S, Driving
from llmload.measure.precision import LivePace
from llmload.model.observation import Course, Meter, MeterSpan, Window
from llmload.model.spec import HoldWindow, TrialLength
from llmload.observe.sampler import PATIENCE_S, Sampler

#: The rate has settled when two spells in a row agree this well.
_SETTLED_WITHIN = 0.1
#: A spell is this share of the window, up to a second, and holds a few tokens of each stream.
_SPELL_SHARE = 1 / 30
_LONGEST_SPELL_S = 1.0
_SPELL_READS = 3
#: The wait for the rate to settle ends after this many spells, or this time.
_MOST_SPELLS = 10
_SETTLING_S = 3.0
_GIVE_UP_S = 1.5
_PRECISION_CHECK_NS = 500_000_000
#: `--precision` keeps a reading of the meter whenever this share of the window so far has passed.
_READING_SHARE = 0.001
#: A climb is looked for in a window of this length, and costs it its first part each time.
_CLIMB_CHECK_NS = 1_000_000_000
_CLIMB_DROPS = 0.2
#: Replies are too long if they outlast the window by its own length, and by this much.
_TOLERABLE_DRAIN_S = 3.0
#: They are too short if they last under this share of it, and starting them took that share.
_TOLERABLE_SHARE = 0.8
_SLOW_START_SHARE = 0.25


def _ramp_bound_s(streams: int, cold_ttft_s: float) -> float:
    """Every prompt may be read again, and more slowly while the others decode."""
    return 3 + 3 * streams * cold_ttft_s


def _mean_tokens_made(meter: Meter) -> float:
    return (meter.tokens - meter.ended_tokens) / max(meter.decoding, 1)


def _next_check_ns(start_ns: int, now_ns: int) -> int:
    """Counted from the window's start, so that one falls just as it may first end."""
    return now_ns + _PRECISION_CHECK_NS - (now_ns - start_ns) % _PRECISION_CHECK_NS


class _GaveUp(Exception):
    """There is no point in going on."""


class WindowKeeper:
    def __init__(
        self,
        stop: HoldWindow,
        context: int,
        drive: Driving,
        sampler: Sampler,
        show: Callable[[float], None],
    ) -> None:
        """`show` gets the seconds that are left."""
        self._stop = stop
        self._pace = LivePace(context, drive.load.tokens_per_chunk)
        self._drive = drive
        self._sampler = sampler
        self._show = show
        self._streams = drive.load.streams or 1
        self._at_last_token = drive.meter

    def hold(self, course: Course) -> None:
        """Notes the window in `course`, unless the requests kept failing or had an unfit length."""
        try:
            self._ramp()
            ramped = self._drive.meter
            self._settle()
            trial = self._stop.trial_length
            if trial and self._is_unfit(trial, ramped):
                course.length_was_unfit = True
                return
            self._sampler.sample_now()
            course.window, opened = self._keep_open()
        except _GaveUp:
            return
        course.meter = MeterSpan(opened, self._drive.meter)
        if self._stop.drain_s:
            self._drive.stop_sending()
        # The streams stay open for the last sample, and for the last tokens to be read.
        self._sampler.sample_now(wait_s=min(PATIENCE_S, self._stop.duration_s / 2))
        self._drive.tick(TICK_S / 2)
        self._drain(until_ns=course.window.end_ns + (self._stop.drain_s or 0) * 1e9)

    def _is_unfit(self, trial: TrialLength, ramped: Meter) -> bool:
        """Whether the open replies would end so late, or so soon, that it pays to start again."""
        meter = self._drive.meter
        paced_tokens = meter.paced_tokens - ramped.paced_tokens
        if not paced_tokens:
            return False
        tokens_per_count = self._pace.tokens_per_count
        token_s = (meter.paced_ns - ramped.paced_ns) / 1e9 / paced_tokens / tokens_per_count
        left_s = (trial.tokens - _mean_tokens_made(meter) * tokens_per_count) * token_s
        ramp_s = (ramped.now_ns - ramped.start_ns) / 1e9
        if left_s - trial.to_last_s > max(trial.to_last_s, _TOLERABLE_DRAIN_S) + ramp_s:
            return True
        # The first stream to start is ahead of the mean by about what the mean made in the ramp.
        soonest_s = left_s - _mean_tokens_made(ramped) * tokens_per_count * token_s
        ends_soon = meter.completed > 0 or soonest_s < _TOLERABLE_SHARE * trial.to_last_s
        return trial.may_grow and ends_soon and ramp_s > _SLOW_START_SHARE * trial.to_last_s

    def _drain(self, until_ns: float) -> None:
        while not self._drive.has_ended and self._drive.meter.now_ns < until_ns:
            self._drive.tick(TICK_S)
            self._show(0)

    def _ramp(self) -> None:
        """Until every stream has had a token, or some have and the rest are overdue."""
        bound_ns = _ramp_bound_s(self._streams, self._stop.cold_ttft_s or 0) * 1e9
        while True:
            meter = self._tick(self._stop.duration_s)
            is_overdue = meter.now_ns - meter.start_ns > bound_ns
            if meter.streams_heard == self._streams or (meter.streams_heard and is_overdue):
                return

    def _settle(self) -> None:
        duration_s = self._stop.duration_s
        spell_s = min(duration_s * _SPELL_SHARE, _LONGEST_SPELL_S)
        longest_s = max(_MOST_SPELLS * spell_s, min(duration_s, _SETTLING_S))
        if self._stop.precision:
            # Such a window may be this short, and it leaves out a climb by itself.
            spell_s = min(spell_s, thresholds.MIN_PRECISE_WINDOW_S * _SPELL_SHARE)
        began = self._drive.meter
        deadline_ns = began.now_ns + longest_s * 1e9
        last_speed = None
        while True:
            meter = self._tick(duration_s)
            if meter.now_ns > deadline_ns:
                return
            is_long_enough = meter.now_ns - began.now_ns >= spell_s * 1e9
            has_enough_reads = meter.reads - began.reads >= _SPELL_READS * meter.decoding
            waited_ns = meter.paced_ns - began.paced_ns
            if not (is_long_enough and has_enough_reads and waited_ns):
                continue
            speed = (meter.paced_tokens - began.paced_tokens) / waited_ns
            if last_speed and abs(speed / last_speed - 1) <= _SETTLED_WITHIN:
                return
            last_speed = speed
            began = meter

    def _keep_open(self) -> tuple[Window, Meter]:
        """With the window comes the meter at its start, which `--precision` may move on."""
        precision = self._stop.precision
        duration_ns = int(self._stop.duration_s * 1e9)
        meter = self._drive.meter
        readings = [meter]
        check_ns = meter.now_ns + _PRECISION_CHECK_NS
        latest_start_ns = meter.now_ns + duration_ns
        while meter.now_ns < (end_ns := readings[0].now_ns + duration_ns):
            left_s = (end_ns - meter.now_ns) / 1e9
            if not precision:
                self._drive.expect_nothing_for(left_s)
            meter = self._tick(left_s)
            length_ns = meter.now_ns - readings[0].now_ns
            if not precision or meter.now_ns - readings[-1].now_ns < _READING_SHARE * length_ns:
                continue
            readings.append(meter)
            if not check_ns <= meter.now_ns < end_ns:
                continue
            readings = self._after_any_climb(readings, latest_start_ns)
            check_ns = _next_check_ns(readings[0].now_ns, meter.now_ns)
            if self._pace.is_precise(readings, precision):
                return Window(readings[0].now_ns, meter.now_ns, stopped_early=True), readings[0]
        return Window(readings[0].now_ns, end_ns), readings[0]

    def _after_any_climb(self, readings: list[Meter], latest_start_ns: int) -> list[Meter]:
        while (length_ns := readings[-1].now_ns - readings[0].now_ns) >= _CLIMB_CHECK_NS:
            start_ns = readings[0].now_ns + _CLIMB_DROPS * length_ns
            if start_ns > latest_start_ns or not self._pace.is_climbing(readings):
                break
            readings = [reading for reading in readings if reading.now_ns >= start_ns]
        return readings

    def _tick(self, left_s: float) -> Meter:
        meter = self._drive.tick(min(left_s, TICK_S))
        self._show(left_s)
        if meter.tokens > self._at_last_token.tokens:
            self._at_last_token = meter
        has_failed = self._stop.ends_on_failure and meter.failed
        if has_failed or self._drive.has_ended or self._is_hopeless(meter):
            raise _GaveUp
        return meter

    def _is_hopeless(self, meter: Meter) -> bool:
        """Every stream has tried twice since the last token, or once for the whole timeout."""
        waited_ns = meter.now_ns - self._at_last_token.now_ns
        tries = 1 if waited_ns >= self._drive.load.timeout_ns else 2
        fruitless_requests = meter.ended - self._at_last_token.ended
        all_have_tried = fruitless_requests >= tries * self._streams
        return all_have_tried and not meter.decoding and waited_ns >= _GIVE_UP_S * 1e9
