"""Made-up prompts of chosen lengths."""

from collections.abc import Iterator
from itertools import count
from random import Random

from llmload.base.errors import UsageError
from llmload.base.units import show_count
from llmload.model.jobs import ENDLESS, Job, Turn
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import SyntheticTraffic
from llmload.workloads.prompts.writer import Block, Prompt
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import DEFAULT_REPLY_TOKENS, NO_LIMIT, Outline

_DEFAULT_PROMPT_TOKENS = 1024
_DEFAULT_TURN_TOKENS = 64


def _after_prompt(traffic: SyntheticTraffic, reply_tokens: int) -> int:
    """The tokens that a conversation adds to its first prompt."""
    return reply_tokens + (traffic.turns - 1) * (reply_tokens + traffic.turn_tokens)


class SyntheticWorkload:
    def __init__(self, settings: LoadSettings) -> None:
        self._settings = settings

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> SyntheticTraffic:
        settings = self._settings
        limit = context_limit or NO_LIMIT
        prefix = settings.prefix_tokens or 0
        default_prompt = Length.fixed(prefix + min(_DEFAULT_PROMPT_TOKENS, limit // 4))
        default_reply = Length.fixed(min(DEFAULT_REPLY_TOKENS, limit // 4))
        return SyntheticTraffic(
            name=name,
            prompt_tokens=settings.prompt_tokens or default_prompt,
            reply_tokens=settings.max_tokens or default_reply,
            prefix_tokens=prefix,
            prefix_groups=settings.prefix_groups or 1,
            turns=settings.turns,
            turn_tokens=settings.turn_tokens or _DEFAULT_TURN_TOKENS,
            think_s=settings.think_time or 0,
            context_limit=limit,
        )

    def outline(self, context_limit: int | None) -> Outline:
        traffic = self.traffic(context_limit, "", 0)
        prompt = traffic.prompt_tokens
        reply = traffic.reply_tokens
        if traffic.prefix_tokens >= prompt.must_fit:
            raise UsageError(
                f"--prefix-tokens {traffic.prefix_tokens:,} is part of the prompt. "
                "Raise --prompt-tokens above it."
            )
        longest = prompt.must_fit + _after_prompt(traffic, reply.must_fit)
        if longest > traffic.context_limit:
            flags = "--prompt-tokens, --turns" if traffic.turns > 1 else "--prompt-tokens"
            raise UsageError(
                f"A request would need {longest:,} tokens, and the model's limit is "
                f"{traffic.context_limit:,}. Lower {flags} or --max-tokens."
            )
        description = f"Synthetic: prompts of {prompt} tokens, replies of {reply}"
        if traffic.prefix_tokens:
            groups = show_count(traffic.prefix_groups, "group")
            description += f", {traffic.prefix_tokens:,} shared in {groups}"
        return Outline(description, prompt.mean + _after_prompt(traffic, reply.mean), longest)


class SyntheticSource:
    def __init__(self, traffic: SyntheticTraffic, maker: RequestMaker, seed: int) -> None:
        self._traffic = traffic
        self._maker = maker
        self._random = Random(seed)
        self._has_cut = False
        lengths_vary = traffic.prompt_tokens.varies or traffic.reply_tokens.varies
        #: Whether one job can stand for many conversations, so that Python does nothing for each.
        self._are_alike = maker.prompts.can_vary and not lengths_vary

    def jobs(self) -> Iterator[Job]:
        if not self._are_alike:
            yield from (Job(self._conversation(number)) for number in count())
            return
        # The first conversation of each group finds its prefix in no cache.
        groups = self._traffic.prefix_groups
        yield Job(self._conversation(0), copies=groups)
        yield Job(self._conversation(groups), copies=ENDLESS)

    def _block(self, part: str, size: int, number: int, variants: int | None = None) -> Block:
        """Conversation `number`'s, of a block with that many texts, or with one for each."""
        name = f"{self._traffic.name}/{part}"
        if self._are_alike:
            return Block(name, size, variants)
        return Block(f"{name}/{number % variants if variants else number}", size)

    def _reply_length(self) -> int:
        length = self._traffic.reply_tokens
        if not length.varies:
            return length.first
        return min(length.draw(self._random), self._traffic.context_limit // 2)

    def _prefix_in(self, prompt_tokens: int) -> int:
        """It leaves room for the prompt's own tag, or a gateway could replay one reply for all."""
        room = max(prompt_tokens - self._maker.prompts.smallest, 0)
        return min(self._traffic.prefix_tokens, room)

    def _first_prompt(self, number: int, longest_reply: int) -> Prompt:
        traffic = self._traffic
        drawn = traffic.prompt_tokens.draw(self._random)
        room = traffic.context_limit - _after_prompt(traffic, longest_reply)
        tokens = max(1, min(drawn, room))
        self._has_cut |= tokens < drawn
        shared = []
        if prefix_tokens := self._prefix_in(tokens):
            shared = [self._block("group", prefix_tokens, number, traffic.prefix_groups)]
        return self._maker.prompts.write_any_size(self._block("prompt", tokens, number), shared)

    def _conversation(self, number: int) -> list[Turn]:
        traffic = self._traffic
        lengths = [self._reply_length() for _ in range(traffic.turns)]
        prompt = self._first_prompt(number, max(lengths))
        said = [prompt]
        for turn in range(1, traffic.turns):
            block = self._block(f"turn {turn}", traffic.turn_tokens, number)
            said.append(self._maker.prompts.write_later_turn(block))
        turns = self._maker.conversation(said, lengths, traffic.think_s, forced=True)

        prefix_was_sent = number >= traffic.prefix_groups
        cached = self._prefix_in(prompt.tokens) if prefix_was_sent else 0
        turns[0] = turns[0]._replace(prompt_tokens=prompt.tokens, cached_tokens=cached)
        # A later turn starts with all of the turn before, and its reply.
        history = prompt.tokens + lengths[0]
        for index in range(1, traffic.turns):
            turns[index] = turns[index]._replace(cached_tokens=history)
            history += traffic.turn_tokens + lengths[index]
        return turns

    def notes(self, conversations: int) -> list[str]:
        return ["Some drawn lengths were cut to fit the model's limit."] if self._has_cut else []
