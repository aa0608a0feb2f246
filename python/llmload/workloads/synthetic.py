"""Made-up prompts of chosen lengths."""

from collections.abc import Iterator
from itertools import accumulate, count
from random import Random

from llmload.driving.drive import Job
from llmload.driving.session import Session
from llmload.errors import UsageError
from llmload.units import show_count
from llmload.workloads.lengths import Length
from llmload.workloads.settings import WorkloadSettings
from llmload.workloads.source import OUTPUT_TOKENS, conversation, write_prompt

_PROMPT_TOKENS = 1024
_TURN_TOKENS = 64


class Synthetic:
    def __init__(self, settings: WorkloadSettings) -> None:
        self._settings = settings
        self._cut = self.typical_tokens = self.longest_prompt = 0

    def fit(self, session: Session) -> None:
        settings, self._session = self._settings, session
        self._limit = limit = session.engine.facts.context_limit or 2**40
        prefix = settings.prefix_tokens or 0
        self._prompt = settings.prompt_tokens or Length("fixed", prefix + min(_PROMPT_TOKENS, limit // 4))
        self._output = settings.max_tokens or Length("fixed", min(OUTPUT_TOKENS, limit // 4))
        self._turn_tokens = settings.turn_tokens or _TURN_TOKENS
        if prefix >= self._prompt.must_fit:
            raise UsageError(f"--prefix-tokens {prefix:,} is part of the prompt. Raise --prompt-tokens above it.")
        self.longest_prompt = self._prompt.must_fit + self._after_prompt(self._output.must_fit)
        self.typical_tokens = self._prompt.mean + self._after_prompt(self._output.mean)
        if self.longest_prompt > limit:
            raise UsageError(
                f"A request would need {self.longest_prompt:,} tokens, and the model's limit is {limit:,}. "
                f"Lower --prompt-tokens{', --turns' if settings.turns > 1 else ''} or --max-tokens."
            )

    def _after_prompt(self, output: int) -> int:
        return output + (self._settings.turns - 1) * (output + self._turn_tokens)

    def describe(self) -> str:
        settings = self._settings
        text = f"Synthetic: prompts of {self._prompt} tokens, replies of {self._output}"
        if settings.prefix_tokens:
            text += f", {settings.prefix_tokens:,} shared in {show_count(settings.prefix_groups or 1, 'group')}"
        return text

    def jobs(self, cell_id: str, *, endless: bool, scheduled: bool) -> Iterator[Job]:
        settings, session, random = self._settings, self._session, Random(self._settings.seed)
        groups, prefix = settings.prefix_groups or 1, settings.prefix_tokens or 0
        for number in count():
            name = f"{cell_id}/{number}"
            lengths = [
                min(self._output.draw(random), self._limit // 2) if self._output.second else self._output.first
                for _ in range(settings.turns)
            ]
            tokens = max(1, min(drawn := self._prompt.draw(random), self._limit - self._after_prompt(max(lengths))))
            self._cut += tokens < drawn
            prompt = write_prompt(
                session, name, tokens, [(f"{cell_id}/group {number % groups}", prefix)] if prefix else []
            )
            later = (
                session.prompts.block(f"{name}/{turn}", self._turn_tokens).strip() for turn in range(1, settings.turns)
            )
            messages = [[{"role": "user", "content": text}] for text in (prompt.text, *later)]
            first, *rest = conversation(session, messages, lengths, settings.think_time, forced=True)
            cached = min(prefix, prompt.tokens) if number >= groups else 0
            # A later turn starts with all of the turn before, and its reply.
            history = accumulate(
                (self._turn_tokens + length for length in lengths[1:]), initial=prompt.tokens + lengths[0]
            )
            rest = [turn._replace(cached_tokens=size) for turn, size in zip(rest, history, strict=False)]
            yield Job([first._replace(prompt_tokens=prompt.tokens, cached_tokens=cached), *rest])

    def finish_cell(self, conversations: int) -> list[str]:
        return ["Some drawn lengths were cut to fit the model's limit."] if self._cut else []
