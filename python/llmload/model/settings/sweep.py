"""The settings of `sweep`."""

from dataclasses import dataclass
from typing import ClassVar

from llmload.base.errors import UsageError
from llmload.model.settings import kinds
from llmload.model.settings.common import CommonSettings, Switches
from llmload.model.settings.declare import (
    Choice,
    Count,
    Number,
    Setting,
    Settings,
    Sizes,
    Switch,
    setting,
)
from llmload.model.settings.topics import Topic


@dataclass(kw_only=True)
class SweepSwitches(Switches):
    demo: Switch = setting(
        kinds.SWITCH,
        "Start a simulated server and sweep it, in about a minute.",
        topic=Topic.GRID,
        default=False,
    )
    dry_run: Switch = setting(
        kinds.SWITCH,
        "Print the grid, the skipped cells and the time it would take. Sends no load.",
        topic=Topic.TIME,
        default=False,
    )


@dataclass(kw_only=True)
class SweepSettings(CommonSettings):
    switches: ClassVar[type[Settings]] = SweepSwitches

    contexts: Setting[Sizes, list[int] | None] = setting(
        kinds.CONTEXTS,
        "Prompt sizes, such as 8k,32k.  [default: from 8k, doubling to the limit]",
        topic=Topic.GRID,
    )
    prefill_contexts: Setting[Sizes, list[int] | None] = setting(
        kinds.CONTEXTS, "Prompt sizes for prefill.  [default: the contexts]", topic=Topic.GRID
    )
    concurrency: Setting[Sizes, list[int]] = setting(
        kinds.list_of(kinds.STREAMS),
        "Simultaneous requests.  [default: 1,2,4,...,128]",
        topic=Topic.GRID,
        default=[1, 2, 4, 8, 16, 32, 64, 128],
    )
    duration: Setting[float | str, float] = setting(
        kinds.time(),
        "The window of each decode cell.  [default: 30s]",
        topic=Topic.TIME,
        default=30.0,
    )
    max_tokens: Count = setting(
        kinds.count(), "The length of each reply.  [default: 4096]", topic=Topic.REQUESTS
    )
    prompts: Choice = setting(
        kinds.one_of("distinct", "shared"),
        "A prompt for each stream, or one for all.  [default: distinct]",
        topic=Topic.REQUESTS,
        default="distinct",
    )
    precision: Number = setting(
        kinds.SHARE_ABOVE_ZERO,
        "End a window early once its 95% interval is this tight, such as 1%.",
        topic=Topic.TIME,
    )
    resume: Switch = setting(
        kinds.SWITCH,
        "Measure only what the run in --out lacks.",
        topic=Topic.RESULTS,
        default=False,
        stored=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_too_many("concurrency", max(self.concurrency))
        if not self.api.generates:
            raise UsageError(
                "A sweep measures prefill and decode, and embeddings generate nothing. "
                "Use `llmload run` with --concurrency 1,2,4, or `llmload search`."
            )
