"""A sweep's board: the decode matrix as a heat map, and the prefill row."""

from collections.abc import Sequence

from llmload.base.units import show_size
from llmload.model.cell import MEASURED, SKIPPED, Cell, Place
from llmload.reports.cells import SUSPECT_MARK, show_prefill_speed
from llmload.reports.live.palette import BOLD, CURRENT, FAINT, RAMP, WARNING, heat
from llmload.reports.live.rows import CURRENT_MARK, around
from llmload.reports.live.state import State
from llmload.reports.live.text import Line, Span, spread, width_of
from llmload.reports.live.words import show_speed

_LABEL_WIDTH = 9
#: A tile holds a figure such as 12,345 and its mark.
_NARROWEST_TILE, _WIDEST_TILE = 8, 10
_TO_COME = "·"
_SKIPPED = "–"
#: The prefill row's contexts and its figures; the matrix's title and its streams.
_PREFILL_LINES = _HEADING_LINES = 2


def _figure(place: Place, tok_s: float) -> str:
    is_long = place.phase == "prefill" or tok_s >= 99_999.5
    return show_prefill_speed(tok_s) if is_long and tok_s >= 100 else show_speed(tok_s)


def _speed_of(cell: Cell | None) -> float | None:
    return cell.total_tok_s if cell and cell.status in MEASURED else None


class _Tiles:
    """Those of one phase, which share a scale."""

    def __init__(self, state: State, places: Sequence[Place], width: int) -> None:
        self._state = state
        self._places = set(places)
        self._busy = state.busy_place
        self.width = width
        self.speeds = sorted(filter(None, (_speed_of(state.run.cells.get(one)) for one in places)))

    def plain(self, text: str, style: str = FAINT, mark: str = " ") -> Span:
        return Span(text.rjust(self.width - 1) + mark, style)

    def of(self, place: Place) -> Span:
        cell = self._state.run.cells.get(place)
        if place == self._busy:
            # A prefill that gains samples keeps its figure.
            tok_s = self._state.rate if place.phase == "decode" else _speed_of(cell)
            figure = "" if tok_s is None else _figure(place, tok_s)
            return Span(f"{CURRENT_MARK}{figure.rjust(self.width - 2)} ", CURRENT)
        if cell is None or cell.status == "interrupted":
            return self.plain(_TO_COME if place in self._places else "")
        if cell.status in SKIPPED:
            return self.plain(_SKIPPED)
        tok_s = _speed_of(cell)
        mark = SUSPECT_MARK if cell.status == "suspect" else " "
        if not tok_s:
            return self.plain("failed" if cell.status == "failed" else "none", WARNING, mark)
        return self.plain(_figure(place, tok_s), heat(tok_s, self.speeds[0], self.speeds[-1]), mark)


def _label(text: str, style: str = FAINT) -> Span:
    return Span(text.rjust(_LABEL_WIDTH - 1) + " ", style)


def _part(values: Sequence[int], focus: int | None, room: int) -> Sequence[int]:
    before = sum(value < (focus or 0) for value in values)
    shown = around(len(values), before, max(room, 1))
    return values[shown.start : shown.stop]


def _focus(state: State) -> Place | None:
    """The current cell, or else the last that ended."""
    ended = (place for place, cell in state.run.cells.items() if cell.status not in SKIPPED)
    return state.busy_place or next(reversed(list(ended)), None)


def _legend(state: State, tiles: _Tiles) -> Line:
    statuses = {cell.status for cell in state.run.cells.values()}
    legend = []
    if "suspect" in statuses:
        legend.append(Span(f"{SUSPECT_MARK} suspect  ", FAINT))
    if statuses & set(SKIPPED):
        legend.append(Span(f"{_SKIPPED} skipped  ", FAINT))
    return legend + ([Span(" ", style) for style in RAMP] if tiles.speeds else [])


def _decode(state: State, tiles: _Tiles, places: list[Place], across: int, down: int) -> list[Line]:
    focus = _focus(state)
    all_contexts = sorted({place.context or 0 for place in places})
    all_streams = sorted({place.concurrency or 1 for place in places})
    contexts = _part(all_contexts, focus.context if focus else None, down)
    streams = _part(all_streams, focus.concurrency if focus else None, across)
    title = [Span("Decode", BOLD), Span(" tok/s at each context", FAINT)]
    if (len(contexts), len(streams)) != (len(all_contexts), len(all_streams)):
        part = f"{len(contexts)} × {len(streams)} of {len(all_contexts)} × {len(all_streams)}"
        title.append(Span(f" ({part})", FAINT))
    legend = _legend(state, tiles)
    # The legend ends where the grid does, unless that is too narrow for it.
    wanted = max(_LABEL_WIDTH + len(streams) * tiles.width, width_of([*title, *legend]) + 2)
    lines = [
        spread(title, legend, min(wanted, _LABEL_WIDTH + across * tiles.width)),
        [_label("streams"), *(tiles.plain(f"{count:,}") for count in streams)],
    ]
    for context in contexts:
        row = (tiles.of(Place("decode", context, count)) for count in streams)
        lines.append([_label(show_size(context)), *row])
    return lines


def _prefill(state: State, tiles: _Tiles, places: list[Place], across: int) -> list[Line]:
    focus = _focus(state)
    every = sorted(place.context or 0 for place in places)
    contexts = _part(every, focus.context if focus else None, across)
    title = Span("Prefill".ljust(_LABEL_WIDTH), BOLD)
    return [
        [title, *(tiles.plain(show_size(context)) for context in contexts)],
        [_label("tok/s"), *(tiles.of(Place("prefill", context, 1)) for context in contexts)],
    ]


def board(state: State, width: int, height: int) -> list[Line]:
    """A grid that is too large shows the part around the current cell."""
    places = state.run.plan.places if state.run.plan else ()
    decodes = [place for place in places if place.phase == "decode"]
    prefills = [place for place in places if place.phase == "prefill"]
    columns = max(len({place.concurrency for place in decodes}), len(prefills), 1)
    room = width - _LABEL_WIDTH
    tile = min(max(room // columns, _NARROWEST_TILE), _WIDEST_TILE)
    across = room // tile
    prefill = _prefill(state, _Tiles(state, prefills, tile), prefills, across) if prefills else []
    if not decodes:
        return prefill
    down = height - _HEADING_LINES - len(prefill)
    if down < 1:
        prefill, down = [], height - _HEADING_LINES
    decode = _decode(state, _Tiles(state, decodes, tile), decodes, across, down)
    has_gap = prefill and len(decode) + _PREFILL_LINES < height
    return [*decode, *([[]] if has_gap else []), *prefill]
