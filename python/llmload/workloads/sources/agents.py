"""Coding-agent traces as a workload: each conversation is one user's, sub-agents and all."""

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import fmean

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.shell import shareable_path
from llmload.base.units import show_count, show_duration
from llmload.model.jobs import Job
from llmload.model.settings.load import LoadSettings
from llmload.model.share import WHOLE, Share
from llmload.model.spec import AgentTraffic, Population
from llmload.workloads.files.agent_traces import AgentTrace, read_traces, trace_files
from llmload.workloads.mix import Makers
from llmload.workloads.moments import POOL_TURNS, Joined, Moment, Shape
from llmload.workloads.sources.agent_fit import FittedTrace
from llmload.workloads.sources.agent_replay import AgentReplay
from llmload.workloads.sources.base import CHECK_S, PAST, Habits, Outline

_DEFAULT_LONGEST_PAUSE_S = 60.0
_NOT_FOR_AGENTS = ("start_offset", "trace_unit", "block_tokens")


def _traces_in(files: list[Path]) -> Iterator[AgentTrace]:
    return (trace for path in files for trace in read_traces(path))


def _pool_of(traces: Iterator[AgentTrace]) -> list[AgentTrace]:
    pool = []
    turns = 0
    while turns < POOL_TURNS and (trace := next(traces, None)):
        pool.append(trace)
        turns += len(trace.thread.turns)
    return pool


class AgentWorkload:
    def __init__(self, settings: LoadSettings, path: Path) -> None:
        for name in _NOT_FOR_AGENTS:
            if getattr(settings, name) is not None:
                flag = settings.declared()[name].flag
                raise UsageError(f"{flag} is not for coding-agent traces. Leave it out.")
        self._settings = settings
        self._path = path
        self._files = trace_files(path)
        deadline = time.monotonic() + CHECK_S
        traces = _traces_in(self._files)
        self._sample = _pool_of(traces)
        while time.monotonic() < deadline and next(traces, None):
            pass

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> AgentTraffic:
        settings = self._settings
        cap_s = settings.max_think_time
        return AgentTraffic(
            name=name,
            path=shareable_path(self._path),
            speed=settings.speed or 1,
            longest_pause_s=_DEFAULT_LONGEST_PAUSE_S if cap_s is None else cap_s,
            reply_cap=settings.max_tokens,
            context_limit=context_limit or 2 * limits.MAX_TOKENS,
        )

    def outline(self, context_limit: int | None) -> Outline:
        traffic = self.traffic(context_limit, "", 0)
        sample = [FittedTrace(trace, traffic) for trace in self._sample]
        shapes = [fitted.shape(turn) for fitted in sample for turn in fitted.trace.thread.turns]
        description = f"Coding-agent traces in {self._path.resolve().name}"
        if self._path.is_dir():
            description += f" ({show_count(len(self._files), 'file')})"
        if self._settings.speed:
            description += f", at {self._settings.speed:g} × speed"
        scales = [fitted.scale for fitted in sample if not fitted.fits]
        return Outline(
            description=description,
            typical_tokens=round(fmean(one.prompt_tokens + one.reply_tokens for one in shapes)),
            longest_prompt=max(one.prompt_tokens for one in shapes),
            method={"Pauses": f"The trace's, capped at {show_duration(traffic.longest_pause_s)}"},
            habits=Habits(
                pause_s=fmean(one.pause_s for one in shapes),
                reply_tokens=round(fmean(one.reply_tokens for one in shapes)),
                turns=len(shapes) / len(sample),
                resends_replies=False,
                is_uneven=True,
            ),
            caveat="scaled down where they do not fit the model" if scales else None,
        )


class AgentSource:
    def __init__(
        self,
        traffic: AgentTraffic,
        makers: Makers,
        seed: int,
        population: Population | None,
        *,
        goes_round: bool,
    ) -> None:
        self._traffic = traffic
        self._makers = makers
        self._seed = seed
        self._population = population
        self._goes_round = goes_round
        self._files = trace_files(Path(traffic.path).expanduser())
        self.context_limit = traffic.context_limit
        #: What the report must say. Each is said once, however many cells there are.
        self._notes: dict[str, None] = {}

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        laps = count() if self._goes_round else [0]
        traces = (trace for _ in laps for trace in _traces_in(self._files))
        to_skip = len(self._pool) if self._population else 0
        for number, trace in share.own_of(islice(traces, to_skip, None)):
            fitted = FittedTrace(trace, self._traffic)
            yield self._replay(fitted, f"{self._traffic.name}/{number}", number).job()

    @cached_property
    def _pool(self) -> list[FittedTrace]:
        return [FittedTrace(trace, self._traffic) for trace in _pool_of(_traces_in(self._files))]

    def pool(self) -> list[list[Shape]]:
        return [[*map(fitted.shape, fitted.trace.thread.turns)] for fitted in self._pool]

    def join(self, moment: Moment) -> Joined:
        assert self._population
        name = f"{moment.cell}/user {moment.user}"
        replay = self._replay(self._pool[moment.conversation], name, moment.user)
        return replay.joined(moment, f"{PAST}/{moment.user}", self._population.token_s)

    def _replay(self, fitted: FittedTrace, name: str, number: int) -> AgentReplay:
        self._notes |= dict.fromkeys(self._notes_on(fitted))
        # Each has its own draws, so that they do not depend on which others this machine sends.
        return AgentReplay(self._makers.of(number), fitted, name, Random(f"{self._seed} {name}"))

    def _notes_on(self, fitted: FittedTrace) -> Iterator[str]:
        traffic = self._traffic
        if not fitted.fits:
            yield (
                f"Some conversations do not fit the model's limit of {traffic.context_limit:,} "
                "tokens. All prompts of such a one are scaled down alike until its largest "
                "request fits, and its replies are capped at a quarter of the limit."
            )
        if any(turn.pause_s / traffic.speed > traffic.longest_pause_s for turn in fitted.turns):
            cap = show_duration(traffic.longest_pause_s)
            yield f"Some pauses of the traces were capped at {cap} (--max-think-time)."
        if fitted.trace.has_too_few_ids:
            yield (
                "Some requests of the traces have too few hash ids, so the rest of each prompt is "
                "shared with no other."
            )

    def notes(self, conversations: int) -> list[str]:
        return list(self._notes)
