"""How long the rest of a sweep will take, going by its cells so far."""

from statistics import mean

from llmload.experiments.row import Row
from llmload.model.cell import Cell
from llmload.model.plan import Cached, Plan, Point

#: Quicker samples are mostly a request's fixed cost, and say nothing of how prefill slows down.
_TELLING_SAMPLE_S = 0.1


class TimeLeft:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        #: By context, in the order of measuring.
        self._cold_ttfts_s: dict[int, float] = {}
        self._windows_s: list[float] = []
        #: Whether the cache kept the latest decode cell's prompts.
        self._has_cache = True

    @property
    def window_s(self) -> float:
        """`--precision` ends windows early."""
        return mean(self._windows_s) if self._windows_s else self._plan.duration_s

    def note_prefill(self, row: Row) -> None:
        if row.cold_ttft_s:
            self._cold_ttfts_s[max(row.prompt_tokens, 1)] = row.cold_ttft_s

    def note_decode(self, cell: Cell) -> None:
        if cell.window_start_ns and cell.window_end_ns:
            self._windows_s.append((cell.window_end_ns - cell.window_start_ns) / 1e9)
            self._has_cache = "cache_cold" not in cell.codes

    def seconds(self, pending: list[Point], row: Row) -> float:
        return self._plan.decode_s(pending, self.window_s) + self._warming_s(pending, row)

    def _cold_s(self, context: int) -> float:
        """A token's time rises in a line with the context, as attention makes it."""
        if not self._cold_ttfts_s:
            return 0.0
        rows = list(self._cold_ttfts_s.items())
        last, last_s = rows[-1]
        first, first_s = next((row for row in rows if row[1] >= _TELLING_SAMPLE_S), rows[-1])
        rise_s = max(last_s / last - first_s / first, 0) / max(last - first, 1)
        return context * max(last_s / last + rise_s * (context - last), 0)

    def _warming_s(self, pending: list[Point], row: Row) -> float:
        later = self._plan.prompts_by_context(pending)
        prompts = max(later.pop(row.context, 0), row.warmed)
        held = row.extendable
        extended = max(min(prompts, held.prompts) - row.warmed, 0)
        in_row_s = (prompts - row.warmed) * self._cold_s(row.context)
        in_row_s -= extended * self._cold_s(held.context)
        if not self._has_cache:
            return in_row_s + sum(count * self._cold_s(size) for size, count in later.items())
        cached = Cached(row.context, prompts)
        if row.context not in self._plan.contexts:
            cached = Cached(held.context, held.prompts)
        points = [point for point in pending if point.context != row.context]
        return in_row_s + self._plan.warming_s(points, self._cold_s, cached)
