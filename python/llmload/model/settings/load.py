"""The settings of `run` and `search`."""

from collections.abc import Iterable
from dataclasses import dataclass

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.model.lengths import Length
from llmload.model.objectives import AnyObjective, of_a_search
from llmload.model.settings import kinds
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.declare import (
    Choice,
    Count,
    File,
    Number,
    Setting,
    Sizes,
    Text,
    Time,
    setting,
)

Objectives = Setting[str | Iterable[str], list[AnyObjective]]
_Tokens = Setting[int | str, Length | None]
_REQUESTS = kinds.count(most=2**40)


@dataclass(kw_only=True)
class LoadSettings(CommonSettings):
    prompt_tokens: _Tokens = setting(
        kinds.LENGTH,
        "1k, a range such as 100-2k, normal:MEAN,SD, lognormal:MEAN,SD.  [default: 1k]",
    )
    max_tokens: _Tokens = setting(
        kinds.LENGTH,
        "The reply's length, in the same forms; a cap for a dataset or trace.  [default: 256]",
    )
    prefix_tokens: Count = setting(
        kinds.count(least=0), "How much of each prompt is a shared prefix."
    )
    prefix_groups: Count = setting(
        kinds.count(), "How many different prefixes there are.  [default: 1]"
    )
    dataset: File = setting(
        kinds.path("FILE"), "Prompts from JSON, JSONL, CSV, Parquet or lines of text."
    )
    cache: Text = setting(
        kinds.one_of("cold", "keep"),
        "cold tags each row of a dataset, so that no cache knows it; keep sends rows as they are."
        "  [default: cold]",
    )
    trace: File = setting(
        kinds.path("FILE"), "Sizes and times from a Mooncake, Bailian, Azure or BurstGPT trace."
    )
    speed: Number = setting(
        kinds.number("FACTOR"), "Replay the trace this many times faster.  [default: 1]"
    )
    start_offset: Time = setting(
        kinds.time(least=0, most=10**10), "Skip this much of the trace, from its first row."
    )
    trace_unit: Text = setting(
        kinds.one_of("ms", "s"),
        "The unit of numeric timestamps.  [default: ms for Mooncake, else s]",
    )
    block_tokens: Count = setting(
        kinds.count(least=8),
        "The size of a hash block.  [default: 512 for Mooncake, 16 for Bailian]",
    )
    turns: Setting[int | str, int] = setting(
        kinds.count(most=limits.MAX_TURNS),
        "Turns in a conversation, with the server's replies as history.  [default: 1]",
        default=1,
    )
    turn_tokens: Count = setting(
        kinds.count(), "The size of each later synthetic turn.  [default: 64]"
    )
    think_time: Time = setting(kinds.time(least=0), "The pause between turns.")
    arrivals: Text = setting(
        kinds.one_of("poisson", "constant", "gamma"),
        "How an open loop's requests are spaced.  [default: poisson]",
    )
    burstiness: Number = setting(
        kinds.number("CV", most=20),
        "For gamma: the gaps' standard deviation over their mean.  [default: 2]",
    )
    max_in_flight: Count = setting(kinds.STREAMS, "A cap on an open loop's requests.")
    warmup: Time = setting(
        kinds.time(least=0), "Load for this long first, left out of the figures."
    )
    slo: Objectives = setting(
        kinds.OBJECTIVES,
        "Such as 'ttft.p99<2s', on ttft, itl or latency; or 'errors<1%', which a search has by "
        "default. Repeatable.",
        default=[],
    )

    def __post_init__(self) -> None:
        if self.dataset and self.trace:
            raise UsageError("--dataset and --trace are two workloads. Give one.")
        if self.dataset or self.trace:
            synthetic_only = ["prompt_tokens", "prefix_tokens", "prefix_groups", "turn_tokens"]
            self._refuse(synthetic_only, "shapes synthetic prompts, not a file's")
        if self.dataset:
            self._refuse(["corpus"], "is for synthetic prompts and traces, not a dataset")
        else:
            self._refuse(["cache"], "needs --dataset")
        if not self.trace:
            self._refuse(["speed", "start_offset", "trace_unit", "block_tokens"], "needs --trace")
        if not self.prefix_tokens:
            self._refuse(["prefix_groups"], "needs --prefix-tokens")
        if self.turns == 1:
            self._refuse(["think_time", "turn_tokens"], "needs --turns above 1")
        if self.arrivals != "gamma":
            self._refuse(["burstiness"], "needs --arrivals gamma")
        if self.trace and self.turns > 1:
            raise UsageError("A trace has no turns. Leave out --turns.")

    @property
    def objectives(self) -> list[AnyObjective]:
        """Those in force."""
        return self.slo


@dataclass(kw_only=True)
class RunSettings(LoadSettings):
    concurrency: Setting[Sizes, list[int] | None] = setting(
        kinds.list_of(kinds.STREAMS),
        "A closed loop: this many requests at once. A list gives a curve.  [default: 1]",
    )
    rate: Setting[str | float | Iterable[float | str], list[float] | None] = setting(
        kinds.list_of(kinds.number("RATE")),
        "An open loop: this many requests a second. A list gives a curve.",
    )
    requests: Count = setting(_REQUESTS, "Stop after this many requests.")
    duration: Time = setting(
        kinds.time(), "Stop sending after this long.  [default: 30s, or the whole file]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concurrency and self.rate:
            raise UsageError(
                "--concurrency and --rate are two kinds of load. "
                "To cap a rate, use --max-in-flight."
            )
        if not self.rate:
            self._refuse(["arrivals"], "needs --rate")
        if not (self.rate or self.replays):
            self._refuse(["max_in_flight"], "needs --rate, or a trace on its own schedule")
        if not self.replays:
            self._refuse(["speed"], "has no effect when --rate or --concurrency sets the schedule")

    @property
    def replays(self) -> bool:
        """Whether a trace keeps its own schedule."""
        return bool(self.trace) and not (self.concurrency or self.rate)


@dataclass(kw_only=True)
class SearchSettings(LoadSettings):
    by: Choice = setting(
        kinds.one_of("concurrency", "rate"),
        "What to raise.  [default: concurrency]",
        default="concurrency",
    )
    start: Number = setting(kinds.number("LOAD"), "The first load to try.  [default: 1]")
    max: Number = setting(
        kinds.number("LOAD"), "The highest load to try.  [default: what the KV cache holds]"
    )
    duration: Time = setting(kinds.time(), "The least time at each load.  [default: 10s]")
    requests: Count = setting(
        _REQUESTS, "The fewest requests at each load.  [default: enough for the percentiles]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.slo:
            raise UsageError("A search needs an objective. Give one, such as --slo 'ttft.p99<2s'.")
        if self.by != "rate":
            self._refuse(["arrivals", "max_in_flight"], "needs --by rate")
        self._refuse(["speed"], "has no effect, as a search sets the schedule")
        is_fractional = any(load and load != int(load) for load in (self.start, self.max))
        if self.by == "concurrency" and is_fractional:
            raise UsageError(
                "--start and --max count requests, so they must be whole. For rates, add --by rate."
            )
        if self.start and self.max and self.start > self.max:
            raise UsageError("--start is above --max. Lower it.")

    @property
    def objectives(self) -> list[AnyObjective]:
        return of_a_search(self.slo)
