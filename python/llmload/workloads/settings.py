"""The settings of `run` and `search`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from llmload import limits, units
from llmload.analysis.objectives import Objective
from llmload.errors import UsageError
from llmload.settings import Common, flag, one_of, path, setting, size_or_zero, stream_count
from llmload.workloads.lengths import Length

_pause = partial(units.seconds, least=0)
_SYNTHETIC_ONLY = ("prompt_tokens", "prefix_tokens", "prefix_groups", "turn_tokens")
_TRACE_ONLY = ("speed", "start_offset", "trace_unit", "block_tokens")


def _objectives(values: Any) -> list[Objective]:
    texts = [text for value in ([values] if isinstance(values, str) else values) for text in value.split(",")]
    return list(dict.fromkeys(map(Objective.parse, texts)))


@dataclass(frozen=True)
class WorkloadSettings(Common):
    requests: int | None = setting(partial(units.size, most=2**40))
    duration: float | None = setting(units.seconds)
    warmup: float | None = setting(_pause)
    prompt_tokens: Length | None = setting(Length.parse)
    max_tokens: Length | None = setting(Length.parse)
    prefix_tokens: int | None = setting(size_or_zero)
    prefix_groups: int | None = setting(units.size)
    dataset: Path | None = setting(path)
    trace: Path | None = setting(path)
    speed: float | None = setting(units.positive)
    start_offset: float | None = setting(partial(units.seconds, least=0, most=10**10))
    trace_unit: str | None = setting(one_of("ms", "s"))
    block_tokens: int | None = setting(partial(units.size, least=8))
    turns: int = setting(partial(units.size, most=limits.MAX_TURNS), 1)
    turn_tokens: int | None = setting(units.size)
    think_time: float | None = setting(_pause)
    arrivals: str | None = setting(one_of("poisson", "constant", "gamma"))
    burstiness: float | None = setting(partial(units.positive, most=20))
    max_in_flight: int | None = setting(stream_count)
    slo: list[Objective] = setting(_objectives, [])

    def __post_init__(self) -> None:
        if self.dataset and self.trace:
            raise UsageError("--dataset and --trace are two workloads. Give one.")
        self._refuse(_SYNTHETIC_ONLY, bool(self.dataset or self.trace), "shapes synthetic prompts, not a file's")
        self._refuse(("corpus",), bool(self.dataset), "is for synthetic prompts and traces, not a dataset")
        self._refuse(_TRACE_ONLY, not self.trace, "needs --trace")
        self._refuse(("prefix_groups",), not self.prefix_tokens, "needs --prefix-tokens")
        self._refuse(("think_time", "turn_tokens"), self.turns == 1, "needs --turns above 1")
        self._refuse(("burstiness",), self.arrivals != "gamma", "needs --arrivals gamma")
        if self.trace and self.turns > 1:
            raise UsageError("A trace has no turns. Leave out --turns.")

    def _refuse(self, names: tuple[str, ...], when: bool, why: str) -> None:
        """A flag that would do nothing is a mistake, and is not passed over."""
        if when and (name := next((name for name in names if getattr(self, name) is not None), None)):
            raise UsageError(
                f"{flag(name)} {why}. Add that, or leave it out."
                if "needs" in why
                else f"{flag(name)} {why}. Leave it out."
            )


@dataclass(frozen=True)
class RunSettings(WorkloadSettings):
    concurrency: list[int] | None = setting(units.list_of(stream_count))
    rate: list[float] | None = setting(units.list_of(units.positive))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concurrency and self.rate:
            raise UsageError("--concurrency and --rate are two kinds of load. To cap a rate, use --max-in-flight.")
        self._refuse(("arrivals",), not self.rate, "needs --rate")
        self._refuse(
            ("max_in_flight",), not (self.rate or self.replays), "needs --rate, or a trace on its own schedule"
        )
        self._refuse(("speed",), not self.replays, "has no effect when --rate or --concurrency sets the schedule")

    @property
    def replays(self) -> bool:
        return bool(self.trace and not (self.concurrency or self.rate))


@dataclass(frozen=True)
class SearchSettings(WorkloadSettings):
    by: str = setting(one_of("concurrency", "rate"), "concurrency")
    start: float | None = setting(units.positive)
    max: float | None = setting(units.positive)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.slo:
            raise UsageError("A search needs an objective. Give one, such as --slo 'ttft.p99<2s'.")
        self._refuse(("arrivals", "max_in_flight"), self.by != "rate", "needs --by rate")
        self._refuse(("speed",), True, "has no effect, as a search sets the schedule")
        if self.by == "concurrency" and any(load and load != int(load) for load in (self.start, self.max)):
            raise UsageError("--start and --max count requests, so they must be whole. For rates, add --by rate.")
        if self.start and self.max and self.start > self.max:
            raise UsageError("--start is above --max. Lower it.")
