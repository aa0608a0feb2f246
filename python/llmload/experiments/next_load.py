"""Which load a search tries next: where the figures so far put the limit, within safe bounds.

Without figures, or once they have misled it a few times, it doubles, halves and bisects.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context

from llmload.analysis.search import bracket, load_of, what_broke
from llmload.model.cell import Cell

#: A rate is narrowed to this share, and sought no lower than this share of the first.
_RATE_RESOLUTION = 0.05
_LOWEST_RATE_SHARE = 1 / 8
_RATE_DIGITS = 3
#: The guesses that may gain less than doubling or bisecting would have.
_SPARE_GUESSES = 3
#: One jump multiplies the load by at most this. Past its capacity, an open loop's queue has no end.
_MOST_STREAMS_JUMP = 4
_MOST_RATE_JUMP = 3
#: Up to this many streams, any load sends about as many requests, so a jump there costs nothing.
_FEW_STREAMS = 8
#: No jump goes where a latency that grew in step with the load would be this many limits.
_MOST_OVERLOAD = 3
#: A drop divides it by at most this, as low loads are slow to gather their requests.
_MOST_DROP = 4
#: A latency of this many limits may lie past a cliff, and then does not say where that is.
_PAST_A_CLIFF = 4
#: From a knee on, a jump multiplies the load by this, until it is this many times the knee.
_JUMP_AT_A_KNEE = 1.3
_PAST_THE_KNEE = 2


@dataclass(frozen=True)
class _Point:
    load: float
    #: Each objective's latency as a share of its limit.
    shares: dict[str, float]

    @classmethod
    def of(cls, cell: Cell) -> "_Point":
        # Errors leave the latencies to the requests that got through.
        has_errors = any(result.is_of_errors for result in cell.missed_objectives)
        results = [] if has_errors else cell.objectives or []
        shares = {
            one.objective: one.value_ms / one.limit_ms
            for one in results
            if one.value_ms and one.limit_ms
        }
        return cls(load_of(cell), shares)

    @property
    def missed(self) -> list[str]:
        return [objective for objective, share in self.shares.items() if share >= 1]


@dataclass(frozen=True)
class Ladder:
    """The loads that a search may try."""

    start: float
    top: float
    #: Whether they are numbers of streams, and not rates.
    whole: bool
    #: Streams are narrowed to this share of their number, or to one if that is more.
    resolution: float = 0.0
    #: A load near which a cliff is likely. To jump far past one takes long, and tells nothing.
    knee: float | None = None
    #: The answer of a server much like this one. It is tried first, and left in small steps.
    near: float | None = None

    def next_load(self, cells: Sequence[Cell]) -> float | None:
        """From the loads that were tried, in their order. None at the end.

        A load comes a second time, to run in full, if the answer would rest on its early end. The
        few requests of a pass say little of errors, and a likely failure may have been a bad spell.
        """
        passed, failed = bracket(cells)
        plain = self._plain_load(passed, failed)
        if plain is None:
            ends = {load_of(cell): cell.ended_early for cell in cells}
            if failed and ends[failed] == "likely_fail":
                return failed
            return passed if passed and ends[passed] else None
        if self._was_near_far_too_high(cells):
            return self.start
        if not cells or self._poor_guesses(cells) >= _SPARE_GUESSES:
            return plain
        return self._guess(cells) or plain

    def _was_near_far_too_high(self, cells: Sequence[Cell]) -> bool:
        """Each step down from there would overload the server again."""
        if not (self.near and len(cells) == 1 and what_broke(cells[0])):
            return False
        worst = max(_Point.of(cells[0]).shares.values(), default=math.inf)
        return worst > _PAST_A_CLIFF and self.start < load_of(cells[0])

    def may_pass_early(self, cells: Sequence[Cell], load: float) -> bool:
        """Only on the way up. A rate needs all of its time to show a queue that grows."""
        is_on_the_way_up = load < self.top and not any(map(what_broke, cells))
        return self.whole and is_on_the_way_up and not (self.near and not cells)

    def _plain_load(self, passed: float | None, failed: float | None) -> float | None:
        """From the highest load that has passed and the lowest that has failed."""
        if failed is None:
            if passed is None:
                return min(max(self.near or self.start, self._lowest), self.top)
            return min(2 * passed, self._highest_after(passed)) if passed < self.top else None
        if passed is None:
            lower = failed // 2 if self.whole else failed / 2
            return max(lower, self._lowest) if failed > self._lowest else None
        if failed <= self._just_above(passed):
            return None
        # After a long jump, the lower loads are both the likelier and the gentler.
        middle = math.sqrt(passed * failed) if failed > 2 * passed else (passed + failed) / 2
        return max(int(middle), passed + 1) if self.whole else _rounded(middle)

    def _highest_after(self, passed: float) -> float:
        if self.knee is None or passed >= _PAST_THE_KNEE * self.knee:
            return self.top
        return min(max(self.knee, math.ceil(_JUMP_AT_A_KNEE * passed)), self.top)

    @property
    def _lowest(self) -> float:
        return 1 if self.whole else self.start * _LOWEST_RATE_SHARE

    def _just_above(self, load: float) -> float:
        return load + self._step(load) if self.whole else load * (1 + _RATE_RESOLUTION)

    def _step(self, streams: float) -> int:
        return max(1, int(self.resolution * streams))

    def _poor_guesses(self, cells: Sequence[Cell]) -> int:
        count = 0
        for number, cell in enumerate(cells):
            plain = self._plain_load(*bracket(cells[:number])) or load_of(cell)
            count += load_of(cell) > plain if what_broke(cell) else load_of(cell) < plain
        return count

    def _guess(self, cells: Sequence[Cell]) -> float | None:
        passed, failed = bracket(cells)
        points = sorted(map(_Point.of, cells), key=lambda point: point.load)
        under = [point for point in points if point.load <= (passed or 0)]
        over = [point for point in points if point.load >= (failed or math.inf)]
        if under and over:
            limit = self._between(under[-1], over[0])
        else:
            limit = self._above(under) if under else self._below(over)
        return None if limit is None else self._load_near(limit, passed, failed)

    def _above(self, under: Sequence[_Point]) -> float | None:
        last = under[-1]
        if not last.shares:
            return None
        most_jump: float = _MOST_RATE_JUMP
        if self.whole:
            most_jump = max(_MOST_STREAMS_JUMP, _FEW_STREAMS / last.load)
        if self.knee:
            most_jump = min(most_jump, self._highest_after(last.load) / last.load)
        jump = min(most_jump, _MOST_OVERLOAD / max(last.shares.values()))
        if self.near and len(under) == 1:
            return last.load * min(jump, 1 / max(last.shares.values()))
        # Neighbouring loads differ by little more than noise, so the slope comes from further off.
        earlier = [point for point in under if point.load <= last.load / 2] or under[:1]
        return min([jump * last.load, *self._crossings(earlier[-1], last, list(last.shares))])

    def _below(self, over: Sequence[_Point]) -> float | None:
        first = over[0]
        if not first.missed:
            return None
        in_proportion = first.load / max(first.shares.values())
        crossings = self._crossings(first, over[1], first.missed) if over[1:] else []
        # A latency that a lower load did not lower is far from its limit, however near it looks.
        unmoved = 0 if over[1:] else in_proportion
        return max(min(crossings, default=unmoved), first.load / _MOST_DROP)

    def _between(self, passed: _Point, failed: _Point) -> float | None:
        if max(failed.shares.values(), default=0) > _PAST_A_CLIFF:
            return None
        return min(self._crossings(passed, failed, failed.missed), default=None)

    def _crossings(self, low: _Point, high: _Point, objectives: Sequence[str]) -> list[float]:
        """The load at which each of those that rise from `low` to `high` meets its limit."""
        loads = []
        for objective in objectives:
            if objective in low.shares and objective in high.shares:
                at_low = self._straightened(low.shares[objective])
                rise = self._straightened(high.shares[objective]) - at_low
                if rise > 0:
                    loads.append(low.load - at_low / rise * (high.load - low.load))
        return loads

    def _straightened(self, share: float) -> float:
        """0 at the limit, and about linear in the load.

        A latency grows in step with the streams, and as 1 / (capacity - rate) with a rate.
        """
        return share - 1 if self.whole else 1 - 1 / share

    def _load_near(self, limit: float, passed: float | None, failed: float | None) -> float | None:
        """The last load that should pass, or else the one whose outcome would end the search."""
        if self.whole:
            aim: float = math.floor(limit)
            least = min(self._just_above(passed), self.top) if passed else self._lowest
            most = failed - self._step(failed / (1 + self.resolution)) if failed else self.top
        else:
            aim = _rounded(limit / math.sqrt(1 + _RATE_RESOLUTION))
            least = _rounded(self._just_above(passed), ROUND_FLOOR) if passed else self._lowest
            most = _rounded(failed / (1 + _RATE_RESOLUTION), ROUND_CEILING) if failed else self.top
        return min(max(aim, least), most) if least <= most else None


def _rounded(rate: float, rounding: str = ROUND_HALF_EVEN) -> float:
    return float(Context(_RATE_DIGITS, rounding).create_decimal_from_float(rate))
