"""The settings of `run` and `search`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.model.inputs import DEFAULT_IMAGE_SIZE, Images, ImageSize
from llmload.model.lengths import Length, Pause
from llmload.model.objectives import AnyObjective, of_a_search, refuse_for_embeddings
from llmload.model.settings import kinds, presets
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.declare import (
    Choice,
    Count,
    File,
    Number,
    Setting,
    Settings,
    Sizes,
    Text,
    Time,
    setting,
)
from llmload.model.settings.topics import Topic

Objectives = Setting[str | Iterable[str], list[AnyObjective]]
_Tokens = Setting[int | str, Length | None]
_REQUESTS = kinds.count(most=2**40)


@dataclass(kw_only=True)
class LoadSettings(CommonSettings):
    workload: Text = setting(
        kinds.one_of(*presets.NAMES),
        "Users of this kind: sizes, pauses and objectives from public traces. Flags override them.",
        topic=Topic.WORKLOAD,
    )
    prompt_tokens: _Tokens = setting(
        kinds.LENGTH,
        "1k, a range such as 100-2k, normal:MEAN,SD, lognormal:MEAN,SD.  [default: 1k; "
        "256 for embeddings]",
        topic=Topic.REQUESTS,
    )
    max_tokens: _Tokens = setting(
        kinds.LENGTH,
        "The reply's length, in the same forms; a cap for a dataset or trace.  [default: 256]",
        topic=Topic.REQUESTS,
    )
    prefix_tokens: Count = setting(
        kinds.count(least=0), "How much of each prompt is a shared prefix.", topic=Topic.REQUESTS
    )
    prefix_groups: Count = setting(
        kinds.count(), "How many different prefixes there are.  [default: 1]", topic=Topic.REQUESTS
    )
    images: Count = setting(
        kinds.count(least=0, most=limits.MAX_IMAGES),
        "Generated images in each prompt, all different. They replace a dataset's own.",
        topic=Topic.INPUTS,
    )
    image_size: Setting[str | int | tuple[int, int], ImageSize | None] = setting(
        kinds.IMAGE_SIZE,
        f"Their size in pixels.  [default: {DEFAULT_IMAGE_SIZE}]",
        topic=Topic.INPUTS,
    )
    batch_size: Count = setting(
        kinds.count(most=limits.MAX_BATCH_SIZE),
        "Inputs in a request for embeddings.  [default: 1]",
        topic=Topic.INPUTS,
    )
    mix: Setting[Mapping[str, float | str] | Iterable[str], dict[str, float] | None] = setting(
        kinds.MIX,
        "A model or adapter, and its share of the conversations. Repeatable.",
        topic=Topic.INPUTS,
    )
    dataset: File = setting(
        kinds.path("FILE"),
        "Prompts from JSON, JSONL, CSV, Parquet or lines of text.",
        topic=Topic.FILES,
    )
    cache: Text = setting(
        kinds.one_of("cold", "keep"),
        "cold tags each row of a dataset, so that no cache knows it; keep sends rows as they are."
        "  [default: cold]",
        topic=Topic.FILES,
    )
    trace: File = setting(
        kinds.path("FILE|DIR"),
        "Sizes and times from a Mooncake, Bailian, Azure or BurstGPT trace, or from coding-agent "
        "traces.",
        topic=Topic.FILES,
    )
    speed: Number = setting(
        kinds.number("FACTOR"),
        "Replay the trace this many times faster.  [default: 1]",
        topic=Topic.FILES,
    )
    start_offset: Time = setting(
        kinds.time(least=0, most=10**10),
        "Skip this much of the trace, from its first row.",
        topic=Topic.FILES,
    )
    trace_unit: Text = setting(
        kinds.one_of("ms", "s"),
        "The unit of numeric timestamps.  [default: ms for Mooncake, else s]",
        topic=Topic.FILES,
    )
    block_tokens: Count = setting(
        kinds.count(least=8),
        "The size of a hash block.  [default: 512 for Mooncake, 16 for Bailian]",
        topic=Topic.FILES,
    )
    turns: _Tokens = setting(
        kinds.TURNS,
        "Turns in a conversation, with the server's replies as history: 4, 2-10 or "
        "lognormal:MEAN,SD.  [default: 1]",
        topic=Topic.CONVERSATIONS,
    )
    turn_tokens: _Tokens = setting(
        kinds.TURN_LENGTH,
        "The size of each later synthetic turn, as for a prompt.  [default: 64]",
        topic=Topic.CONVERSATIONS,
    )
    think_time: Setting[float | str, Pause | None] = setting(
        kinds.PAUSE,
        "A user's pause before each request: 5s, 1s-10s or lognormal:30s,1m.",
        topic=Topic.CONVERSATIONS,
    )
    max_think_time: Time = setting(
        kinds.time(least=0),
        "A cap on pauses.  [default: 60s for coding-agent traces]",
        topic=Topic.CONVERSATIONS,
    )
    arrivals: Text = setting(
        kinds.one_of("poisson", "constant", "gamma"),
        "How an open loop's requests are spaced.  [default: poisson]",
        topic=Topic.SCHEDULE,
    )
    burstiness: Number = setting(
        kinds.number("CV", most=20),
        "For gamma: the gaps' standard deviation over their mean.  [default: 2]",
        topic=Topic.SCHEDULE,
    )
    max_in_flight: Count = setting(
        kinds.STREAMS, "A cap on an open loop's requests.", topic=Topic.SCHEDULE
    )
    warmup: Time = setting(
        kinds.time(least=0),
        "Load for this long first, left out of the figures.",
        topic=Topic.SCHEDULE,
    )
    slo: Objectives = setting(
        kinds.OBJECTIVES,
        "Such as 'ttft.p99<2s', on ttft, latency, itl, tpot, gap or freeze; 'speed.p10>20', in "
        "tok/s; or 'errors<1%', which a search has by default. Repeatable.",
        topic=Topic.WORKLOAD,
        default=[],
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_too_many("max_in_flight", self.max_in_flight or 0)
        #: The settings whose values are those of `--workload`.
        self.from_workload: set[str] = set()
        self._check_inputs()
        if self.workload:
            self._fill_in(presets.preset(self.workload))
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
        if not self.has_turns:
            self._refuse(["turn_tokens"], "needs --turns above 1")
        if self.arrivals != "gamma":
            self._refuse(["burstiness"], "needs --arrivals gamma")
        if self.trace and self.has_turns:
            raise UsageError("A trace has its own turns, or none. Leave out --turns.")
        if self.trace:
            self._refuse(["think_time"], "is not for a trace, which has its own times")
        elif self.think_time is None:
            self._refuse(["max_think_time"], "needs --think-time or --trace")
        if self.turns is None:
            self.turns = 1

    def _check_inputs(self) -> None:
        api = self.api
        if api.generates:
            self._refuse(["batch_size"], "needs --endpoint embeddings")
        else:
            of_replies = ["workload", "max_tokens", "trace", "turn_tokens", "think_time"]
            unusable = [*of_replies, "prefix_tokens", *(["turns"] if self.has_turns else [])]
            self._refuse(unusable, "is not for embeddings")
            refuse_for_embeddings(self.slo)
        if not self.images:
            self._refuse(["image_size"], "needs --images")
        elif not api.has_messages:
            self._refuse(["images"], "needs --endpoint chat, responses or messages")
        elif self.trace:
            self._refuse(["images"], "is not for a trace, whose sizes are of its whole prompts")
        if self.mix and self.model and self.model not in self.mix:
            raise UsageError(
                f"--mix names the models, and --model {self.model} is none of them. "
                f"Add --mix {self.model}=WEIGHT, or leave --model out."
            )
        if self.mix and "model" in self.extra_body:
            raise UsageError("--mix sets each request's model. Leave that out of --extra-body.")

    @property
    def mixed_models(self) -> dict[str, float]:
        return self.mix or {}

    @property
    def generated_images(self) -> Images | None:
        """A count of 0 leaves out a dataset's own."""
        if self.images is None:
            return None
        return Images(self.images, self.image_size or DEFAULT_IMAGE_SIZE)

    def _fill_in(self, preset: presets.Preset) -> None:
        """A file has sizes of its own, and a trace has turns and pauses too."""
        left_to_the_file = ["max_tokens"] if self.dataset else []
        if self.trace:
            left_to_the_file = ["max_tokens", "turns", "max_think_time"]
        for key, value in preset.settings.items():
            name = key.replace("-", "_")
            if getattr(self, name) in (None, []) and name not in left_to_the_file:
                setattr(self, name, value)
                self.from_workload.add(name)
        has_own_prompts = self.prompt_tokens and "prompt_tokens" not in self.from_workload
        if has_own_prompts and "prefix_tokens" in self.from_workload:
            # The shared part keeps its share of the prompt.
            usual = Length.parse(preset.settings["prompt-tokens"])
            assert self.prompt_tokens and self.prefix_tokens
            self.prefix_tokens = self.prefix_tokens * self.prompt_tokens.mean // usual.mean

    def _refuse(self, names: Iterable[str], why: str) -> None:
        """What only `--workload` set gives way in silence."""
        for name in self.from_workload.intersection(names):
            setattr(self, name, None)
            self.from_workload.remove(name)
        super()._refuse(names, why)

    def _refuse_pauses_between_conversations(self) -> None:
        """For an open loop, whose schedule says when a conversation starts."""
        if not (self.has_turns or self.trace):
            self._refuse(["think_time", "max_think_time"], "needs --turns above 1 in an open loop")

    @property
    def turn_count(self) -> Length:
        return self.turns or Length.fixed(1)

    @property
    def has_turns(self) -> bool:
        turns = self.turn_count
        return turns.must_fit > 1 or (turns.varies and turns.kind != "uniform")

    @property
    def pause(self) -> Pause:
        pause = Pause.of(0.0) if self.think_time is None else self.think_time
        return pause if self.max_think_time is None else replace(pause, cap_s=self.max_think_time)

    @property
    def objectives(self) -> list[AnyObjective]:
        """Those in force."""
        return self.slo


@dataclass(kw_only=True)
class RunSettings(LoadSettings):
    concurrency: Setting[Sizes, list[int] | None] = setting(
        kinds.list_of(kinds.STREAMS),
        "A closed loop: this many requests, or users, at once. A list gives a curve.  [default: 1]",
        topic=Topic.LOAD,
    )
    rate: Setting[str | float | Iterable[float | str], list[float] | None] = setting(
        kinds.list_of(kinds.number("RATE")),
        "An open loop: this many requests a second. A list gives a curve.",
        topic=Topic.LOAD,
    )
    requests: Count = setting(_REQUESTS, "Stop after this many requests.", topic=Topic.LOAD)
    duration: Time = setting(
        kinds.time(),
        "Stop sending after this long.  [default: 30s, or the whole file; with --inject, 5s "
        "before and after]",
        topic=Topic.LOAD,
    )
    inject: Setting[Sizes, list[int] | None] = setting(
        kinds.SIZES,
        "Send one cold prompt of each size, such as 8k,32k, while --concurrency streams decode.",
        topic=Topic.LOAD,
    )

    def __post_init__(self) -> None:
        if self.inject:
            self._refuse_beside_injections()
        super().__post_init__()
        self._refuse_too_many("concurrency", max(self.concurrency or [0]))
        if self.concurrency and self.rate:
            raise UsageError(
                "--concurrency and --rate are two kinds of load. "
                "To cap a rate, use --max-in-flight."
            )
        if self.rate:
            self._refuse_pauses_between_conversations()
        else:
            self._refuse(["arrivals"], "needs --rate")
        if not (self.rate or self.replays):
            self._refuse(["max_in_flight"], "needs --rate, or a trace on its own schedule")

    def _refuse_beside_injections(self) -> None:
        others = ["workload", "rate", "dataset", "trace", "turns", "think_time", "requests"]
        why = "does not go with --inject, whose background is streams that decode without a break"
        Settings._refuse(self, [*others, "warmup"], why)
        Settings._refuse(self, ["images", "mix"], "does not go with --inject")
        if not self.api.generates:
            Settings._refuse(self, ["inject"], "is not for embeddings")

    @property
    def replays(self) -> bool:
        """Whether a trace keeps its own schedule, if it has one."""
        return bool(self.trace) and not (self.concurrency or self.rate)


@dataclass(kw_only=True)
class SearchSettings(LoadSettings):
    by: Choice = setting(
        kinds.one_of("concurrency", "rate"),
        "What to raise.  [default: concurrency]",
        topic=Topic.SEARCH,
        default="concurrency",
    )
    start: Number = setting(
        kinds.number("LOAD"),
        "The first load to try.  [default: 1, or more if users pause]",
        topic=Topic.SEARCH,
    )
    max: Number = setting(
        kinds.number("LOAD"),
        "The highest load to try.  [default: what the KV cache holds]",
        topic=Topic.SEARCH,
    )
    duration: Time = setting(
        kinds.time(), "The least time at each load.  [default: 10s]", topic=Topic.SEARCH
    )
    requests: Count = setting(
        _REQUESTS,
        "The fewest requests at each load.  [default: enough for the percentiles]",
        topic=Topic.SEARCH,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.slo:
            example = "'ttft.p99<2s', or a --workload" if self.api.generates else "'latency.p99<1s'"
            raise UsageError(f"A search needs an objective. Give one, such as --slo {example}.")
        if self.by == "rate":
            self._refuse_pauses_between_conversations()
        else:
            self._refuse(["arrivals", "max_in_flight"], "needs --by rate")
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
