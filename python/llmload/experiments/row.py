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
#: A few samples that are this much slower than their parts may all have met one bad spell...
_BAD_SPELL_EXCESS = 0.2
#: ...and the median of this many is that of the others.
_OUTVOTING_SAMPLES = 2 * FEW_SAMPLES + 1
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
    #: For each extended prompt, its time and that of the part that the cache had.
    in_parts_s: list[float] = field(default_factory=list)
    #: Those that were measured, in order.
    decode_cells: list[Cell] = field(default_factory=list)

    @property
    def warmed(self) -> int:
        return len(self.origins)

    @property
    def cold_ttft_s(self) -> float | None:
        return median(self.cold_ttfts_s) if self.cold_ttfts_s else None

    def _excess(self, cold_s: float) -> float:
        """A cold prompt is the work of the shorter one and of its extension, and no more."""
        return cold_s / median(self.in_parts_s) - 1 if self.in_parts_s else 0

    @property
    def samples_in_doubt(self) -> int:
        """How many more it wants because those that it has seem to have been held up."""
        samples = self.cold_ttfts_s
        if not (self.is_sampled and samples):
            return 0
        if len(samples) < FEW_SAMPLES:
            is_held_up = (
                samples[0] > LONG_SAMPLE_S and self._excess(samples[0]) > LONE_SAMPLE_MARGIN
            )
            return FEW_SAMPLES - len(samples) if is_held_up else 0
        are_held_up = self._excess(median(samples)) > _BAD_SPELL_EXCESS
        return max(_OUTVOTING_SAMPLES - len(samples), 0) if are_held_up else 0

    @property
    def samples_due(self) -> int:
        """How many more its prefill figure wants, once it has the first."""
        if not (self.is_sampled and self.cold_ttfts_s):
            return 0
        first_s = self.cold_ttfts_s[0]
        is_long = first_s > LONG_SAMPLE_S
        wanted = 1 if is_long else min(self.short_samples, int(_SHORT_SAMPLES_S / first_s))
        return max(wanted - len(self.cold_ttfts_s), self.samples_in_doubt)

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

    def add_extended(self, ttft_s: float, cached_tokens: int | None = None) -> None:
        """Unless the server's count says otherwise, the cache had the shorter prompt."""
        shorter = self.extendable
        self.origins += (shorter.origins[self.warmed],)
        hit = 1.0
        if cached_tokens is not None and cached_tokens < _LEAST_HIT * shorter.context:
            hit = cached_tokens / shorter.context
        self.in_parts_s.append(hit * shorter.cold_ttft_s + ttft_s)

    def stop_extending(self) -> None:
        self.extendable = replace(self.extendable, origins=())

    def cold_traffic(self, count: int) -> RowTraffic:
        return self._one_token_each(self.warmed, count, origins=())

    def extending_traffic(self, prompts: int) -> RowTraffic:
        """Towards that many prompts. Each keeps its number, and so its replica."""
        # The first goes by itself, as its time may call for more samples.
        until = prompts if self.in_parts_s else self.warmed + 1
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
