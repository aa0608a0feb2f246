"""The prompts of a sweep's row: which are sent cold, and which extend those of the row before.

A cold prompt is a prefill sample. An extended one only fills the cache, in about half the time.
"""

from dataclasses import dataclass, field, replace
from statistics import median

from llmload.model.cell import MEASURED, Cell
from llmload.model.plan import FEW_SAMPLES, LONE_SAMPLE_MARGIN, LONG_SAMPLE_S
from llmload.model.spec import RowTraffic

#: An imprecise prefill figure gets this many more samples at a time.
MORE_SAMPLES = 6
#: However noisy the server, short samples get only the time that the longest few would take.
_SHORT_SAMPLES_S = FEW_SAMPLES * LONG_SAMPLE_S
#: A cache that has a prompt gives all of it but its ending and its last block.
_LEAST_HIT = 0.9
#: Extending takes extra rounds, so it must save a row at least this.
_WORTH_SAVING_S = 0.5
#: After a cell with one of these findings, the cache may not hold all of its prompts.
_CACHE_LOST = {"cache_cold", "queued", "preempted"}


@dataclass(frozen=True)
class Held:
    """The prompts of an ended row that the next one may extend."""

    context: int = 0
    #: By number, the context of the row that began each prompt's text.
    origins: tuple[int, ...] = ()
    cold_ttft_s: float = 0

    @property
    def prompts(self) -> int:
        return len(self.origins)


@dataclass
class Row:
    context: int
    prompt_tokens: int
    #: Whether it has a prefill cell. If not, one cold prompt still tells how long one takes.
    is_sampled: bool = True
    #: The samples that it wants if they are short. Earlier rows' spread sets that: a row that
    #: stopped when its own samples agreed would claim too narrow an interval.
    short_samples: int = FEW_SAMPLES
    extendable: Held = field(default_factory=Held)
    #: For each prompt that the cache has been given, the context of the row that began its text.
    origins: tuple[int, ...] = ()
    cold_ttfts_s: list[float] = field(default_factory=list)
    #: How long the first extended prompt took.
    extension_s: float | None = None
    #: The share of its shorter prompt that the cache had. All, unless the server says otherwise.
    extension_hit: float = 1.0
    #: Those that were measured, in order.
    decode_cells: list[Cell] = field(default_factory=list)

    @property
    def warmed(self) -> int:
        return len(self.origins)

    @property
    def cold_ttft_s(self) -> float | None:
        return median(self.cold_ttfts_s) if self.cold_ttfts_s else None

    @property
    def was_first_sample_held_up(self) -> bool:
        """A cold prompt is the work of the shorter one and of its extension, and no more."""
        if self.extension_s is None or not self.cold_ttfts_s:
            return False
        in_parts_s = self.extension_hit * self.extendable.cold_ttft_s + self.extension_s
        return self.cold_ttfts_s[0] > (1 + LONE_SAMPLE_MARGIN) * in_parts_s

    @property
    def samples_due(self) -> int:
        """How many more its prefill figure wants, once it has the first."""
        if not (self.is_sampled and self.cold_ttfts_s):
            return 0
        first_s = self.cold_ttfts_s[0]
        if first_s > LONG_SAMPLE_S:
            wanted = FEW_SAMPLES if self.was_first_sample_held_up else 1
        else:
            wanted = min(self.short_samples, int(_SHORT_SAMPLES_S / first_s))
        return max(wanted - len(self.cold_ttfts_s), 0)

    def cold_due(self, prompts: int, *, is_imprecise: bool) -> int:
        """How many cold prompts come next, on the way to that many of either kind."""
        missing = prompts - self.warmed
        if self.warmed >= self.extendable.prompts:
            return missing
        if not self.cold_ttfts_s:
            return 1
        return min(missing, MORE_SAMPLES if is_imprecise else self.samples_due)

    def add_cold(self, count: int) -> None:
        self.origins += (self.context,) * count

    def add_extended(self, ttfts_s: list[float], cached_tokens: int | None = None) -> None:
        """`cached_tokens` is the server's count for the first of them."""
        self.origins += self.extendable.origins[self.warmed : self.warmed + len(ttfts_s)]
        if ttfts_s and self.extension_s is None:
            self.extension_s = ttfts_s[0]
            if cached_tokens is not None and cached_tokens < _LEAST_HIT * self.extendable.context:
                self.extension_hit = cached_tokens / self.extendable.context

    def stop_extending(self) -> None:
        self.extendable = replace(self.extendable, origins=())

    def cold_traffic(self, count: int) -> RowTraffic:
        return self._one_token_each(self.warmed, count, origins=())

    def extending_traffic(self, prompts: int) -> RowTraffic:
        """Towards that many prompts. Each keeps its number, and so its replica."""
        # The first goes by itself, as its time may call for more samples.
        until = self.warmed + 1 if self.extension_s is None else prompts
        origins = self.origins + self.extendable.origins[self.warmed : until]
        return self._one_token_each(self.warmed, len(origins) - self.warmed, origins)

    def renewing_traffic(self, kept: Held) -> RowTraffic:
        """The prompts that the next row may extend. Its first is always a cold one."""
        return self._one_token_each(1, kept.prompts - 1, kept.origins)

    def _one_token_each(self, first: int, count: int, origins: tuple[int, ...]) -> RowTraffic:
        return RowTraffic(
            context=self.context,
            prompt_tokens=self.prompt_tokens,
            reply_tokens=1,
            first=first,
            count=count,
            origins=origins,
        )

    def decode_traffic(self, streams: int, prompts: int, reply_tokens: int) -> RowTraffic:
        return RowTraffic(
            context=self.context,
            prompt_tokens=self.prompt_tokens,
            reply_tokens=reply_tokens,
            count=prompts,
            copies=streams // prompts,
            origins=self.origins[:prompts],
        )

    def note(self, cell: Cell) -> None:
        if cell.status in MEASURED:
            self.decode_cells.append(cell)

    def worth_extending(self, prompts: int) -> Held:
        """Of an ended row: its prompts that the next should extend, if that needs so many."""
        if not self.decode_cells or _CACHE_LOST.intersection(self.decode_cells[-1].codes):
            return Held()
        first, last = self.decode_cells[0], self.decode_cells[-1]
        origins = self.origins[: min(prompts, last.concurrency or 0)]
        kept = Held(self.context, origins, self.cold_ttft_s or 0)
        # Each is read from the cache twice: to renew it, and to extend it.
        cached_s = (first.ttft_ms or 0) / 1e3 / (first.concurrency or 1)
        saved_s = max(kept.prompts - 1, 0) * (kept.cold_ttft_s - 2 * cached_s)
        return kept if saved_s > _WORTH_SAVING_S else Held()
