"""What the picture and the plain lines both say."""

from llmload.base.units import show_duration, show_number, show_percent
from llmload.model.events import Tick
from llmload.reports.live.state import State

#: A wait gets its own clock once it has lasted this long.
_NOTICEABLE_S = 2.0
#: From here on, decimals only flicker.
_WHOLE_FROM = 100
#: An estimate that ran out this long ago was wrong, and shows no progress.
_OVERDUE_S = 2.0


def show_speed(value: float) -> str:
    return show_number(value, 0 if value >= _WHOLE_FROM else 1)


def clock(length_s: float) -> str:
    minutes, seconds = divmod(int(length_s), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _timed(text: str, length_s: float) -> str:
    return f"{text}, {int(length_s)} s" if length_s >= _NOTICEABLE_S else text


def _of_a_load(state: State, tick: Tick) -> str:
    if tick.elapsed_s is None:
        return "connecting"
    done = f", {tick.requests_ended:,} done" if tick.requests_ended else ""
    if tick.place.phase == "prefill":
        serves = (state.run.current or tick.place).phase
        what = {"decode": "filling the cache", "inject": "timing its prompt alone"}
        return _timed(what.get(serves, "the server reads a prompt"), tick.elapsed_s) + done
    if tick.requests_open and state.run.generates and not (tick.tokens or tick.requests_ended):
        return _timed("waiting for the first token", tick.elapsed_s)
    if tick.draining:
        return "waiting for the last replies"
    if tick.place.phase == "inject" and tick.requests_open > (tick.place.concurrency or 1):
        return "the server reads the injected prompt"
    return f"measuring{done}" if tick.place.phase == "load" else "measuring"


def activity(state: State, now_s: float) -> str:
    tick = state.tick
    if tick is None:
        return _timed(state.doing, now_s - state.doing_since_s)
    if tick.writing_prompts:
        return "writing prompts"
    if tick.warming:
        return f"warming histories, {tick.requests_ended:,} done"
    return _of_a_load(state, tick)


def rate(state: State) -> str | None:
    unit = "tok/s" if state.run.generates else "req/s"
    return None if state.rate is None else f"{show_speed(state.rate)} {unit}"


def readings(state: State) -> list[tuple[str, str]]:
    """The name and the value of each that is known."""
    tick = state.tick
    if tick is None or tick.elapsed_s is None:
        return []
    known = [("open", f"{tick.requests_open:,}")]
    if state.run.generates and tick.place.phase != "prefill":
        # The counts are read one after another, so the first may be ahead.
        decoding = min(tick.requests_decoding, tick.requests_open)
        known = [("decoding", f"{decoding:,}/{tick.requests_open:,}")]
    if tick.requests_failed:
        known.append(("failed", f"{tick.requests_failed:,}"))
    waiting, kv_usage, watts = tick.gauges
    if waiting is not None:
        known.append(("queue", f"{waiting:,}"))
    if kv_usage is not None:
        known.append(("KV", "<1%" if 0 < kv_usage < 0.01 else show_percent(kv_usage)))
    if watts is not None:
        known.append(("GPU", show_number(watts, 0, " W")))
    return known


def whole_left_s(state: State, now_s: float) -> float | None:
    """Of the whole command."""
    ends_s, ending = state.whole_ends_s, state.run.ending
    if ends_s is None and ending and ending.is_of_the_run and not state.launch:
        ends_s = ending.at_s
    return None if ends_s is None or now_s > ends_s + _OVERDUE_S else max(ends_s - now_s, 0)


def time_left(state: State, now_s: float) -> str | None:
    """Of the most that it is known for. None too once an estimate has run out."""
    left_s, of_what = whole_left_s(state, now_s), ""
    if left_s is None and (ending := state.run.ending):
        left_s = ending.at_s - now_s
        of_what = " in this launch" if ending.is_of_the_run else " at this load"
    if left_s is None or round(left_s) < 1:
        return None
    return f"about {show_duration(round(left_s))} left{of_what}"
