"""The lines above and under a board: what is measured, and what goes on now."""

from collections.abc import Sequence

from llmload.base.secrets import printable
from llmload.base.units import MISSING, show_count
from llmload.reports.cells import SUSPECT_MARK
from llmload.reports.live import words
from llmload.reports.live.palette import ACCENT, BOLD, CURRENT, FAINT, STRONG, WARNING
from llmload.reports.live.state import SharedFinding, State
from llmload.reports.live.text import Line, Span, shortened, spread, width_of, wrapped

_SPINNER = "◐◓◑◒"
_TURNS_A_SECOND = 3
_LEVELS = "▁▂▃▄▅▆▇"
_LINES_OF_A_FINDING = 2
_NARROWEST_SPARKLINE, _WIDEST_SPARKLINE = 6, 20
#: Room is kept for this much, so that what follows does not jump as the figures change.
_RATE_WIDTH = len("12,345 tok/s")
_READINGS_WIDTH = len("  decoding 128/128  queue 128  KV 100%  GPU 1,234 W")
_TIMES_WIDTH = len(" 100%  10:00 · about 110 min left")


def header(state: State, width: int) -> list[Line]:
    title = [Span(f"llmload {state.command}", STRONG)]
    server = state.server
    if server is None:
        subject = "This machine's client, against a simulated server" if state.stages else ""
        return [title, [Span(subject, FAINT)]]
    badge = [Span(" simulated ", CURRENT)] if server.simulated else []
    model = shortened(server.model, width - width_of([*title, *badge]) - 4)
    peers = f" and {show_count(server.peers, 'other')}" if server.peers else ""
    where = " · ".join(filter(None, [server.engine, server.url + peers]))
    return [spread([*title, Span(f"  {model}", BOLD)], badge, width), [Span(where, FAINT)]]


def activity(state: State, now_s: float) -> Line:
    turn = _SPINNER[int(now_s * _TURNS_A_SECOND) % len(_SPINNER)]
    place = state.busy_place
    where = [Span(place.phrase, BOLD), Span(" · ", FAINT)] if place else []
    return [Span(f"{turn} ", STRONG), *where, Span(words.activity(state, now_s))]


def sparkline(values: Sequence[float]) -> str:
    """From zero, so that noise looks as small as it is."""
    top = max(values, default=0) or 1
    return "".join(_LEVELS[round(value / top * (len(_LEVELS) - 1))] for value in values)


def gauges(state: State, width: int) -> Line:
    line = []
    if history := list(state.run.pace.history):
        room = width - _RATE_WIDTH - _READINGS_WIDTH - 3
        room = min(max(room, _NARROWEST_SPARKLINE), _WIDEST_SPARKLINE)
        rate = words.rate(state)
        line += [
            Span(f"  {rate or MISSING:<{_RATE_WIDTH}} ", BOLD if rate else FAINT),
            Span(sparkline(history[-room:]).ljust(room), ACCENT),
        ]
    for name, value in words.readings(state):
        reading = [Span(f"  {name} ", FAINT), Span(value, WARNING if name == "failed" else "")]
        # A figure that is cut short would read as another.
        if width_of([*line, *reading]) <= width:
            line += reading
    return line


def _named(found: SharedFinding) -> Line:
    mark, style = (SUSPECT_MARK, WARNING) if found.is_grave else ("·", "")
    return [Span(f"{mark} {found.code}", style), Span(f" ×{found.cells}  ")]


def _explained(found: SharedFinding, width: int, height: int) -> list[Line]:
    name = _named(found)
    indent = width_of(name)
    said = wrapped(printable(found.message), max(width - indent, 1))
    # What is too long for the last line is cut with the rest of the picture.
    first, *more = [*said[: height - 1], " ".join(said[height - 1 :])]
    later = [[Span(" " * indent + text, FAINT)] for text in more if text]
    return [[*name, Span(first, FAINT)], *later]


def findings(shared: Sequence[SharedFinding], width: int, height: int) -> list[Line]:
    """If they are too many for a line each, the last line names the rest."""
    if len(shared) <= height:
        each = min(height // max(len(shared), 1), _LINES_OF_A_FINDING)
        return [line for found in shared for line in _explained(found, width, each)]
    if height < 1:
        return []
    rest = [span for found in shared[height - 1 :] for span in _named(found)]
    return [*findings(shared[: height - 1], width, height - 1), rest]


def times(state: State, now_s: float, width: int) -> Line:
    """With a bar, if the time of the whole command is known."""
    left = words.time_left(state, now_s)
    told = [Span(words.clock(now_s)), Span(f" · {left}" if left else " elapsed", FAINT)]
    left_s = words.whole_left_s(state, now_s)
    length = width - _TIMES_WIDTH
    if left_s is None or length < 1 or not now_s:
        return told
    # It is not done until the view has gone.
    share = min(now_s / (now_s + left_s), 0.99)
    done = int(share * length)
    bar = [Span("━" * done, ACCENT), Span("─" * (length - done), FAINT)]
    return [*bar, Span(f" {share:4.0%}  ", BOLD), *told]
