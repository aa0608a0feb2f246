"""Made-up prompts of chosen lengths."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from random import Random

from llmload.base import limits
from llmload.model.jobs import ENDLESS, Job, Turn
from llmload.model.lengths import Length, Pause
from llmload.model.share import WHOLE, Share
from llmload.model.spec import Population, SyntheticTraffic
from llmload.workloads.conversations import Conversation, Exchange
from llmload.workloads.mix import Makers
from llmload.workloads.moments import POOL_TURNS, Joined, Moment, Shape
from llmload.workloads.prompts.images import images_for
from llmload.workloads.prompts.writer import Block, Prompt, PromptWriter
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import LENGTHS_WERE_CUT, PAST

#: A history is not counted. A chat template adds up to this much to a turn...
_TEMPLATE_TOKENS_A_TURN = 16
#: ...and a reply may be this share longer when it is read than when it was written.
_REREADING_SHARE = 0.05
#: What the common templates put around a message and its reply.
_USUAL_TEMPLATE_TOKENS = 10


class SyntheticSource:
    def __init__(
        self,
        traffic: SyntheticTraffic,
        makers: Makers,
        seed: int,
        population: Population | None = None,
    ) -> None:
        self._traffic = traffic
        self._makers = makers
        self._seed = seed
        self._population = population
        self.context_limit = traffic.context_limit
        self._turns = Length.of(traffic.turns)
        self._turn_tokens = Length.of(traffic.turn_tokens)
        self._pause = Pause.of(traffic.think_s)
        self._has_cut = False
        self._has_ended_early = False
        #: In a mix, each model's cache has its own.
        self._sent_prefixes: set[tuple[str, int]] = set()
        drawn = (traffic.prompt_tokens, traffic.reply_tokens, self._turns, self._turn_tokens)
        self._varies = self._pause.varies or any(length.varies for length in drawn)
        # The core picks a group by a conversation's number, which a user's warming lacks.
        joins_groups = bool(population) and traffic.prefix_groups > 1
        #: Whether one job can stand for many conversations, so that Python does nothing for each.
        self._are_alike = makers.can_vary and not (self._varies or joins_groups)

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        random = Random(self._seed)
        if not self._are_alike:
            drawn = (self._draw(random) for _ in count())
            yield from (self._fresh(number, shapes) for number, shapes in share.own_of(drawn))
            return
        # The first conversation of each group finds its prefix in no cache.
        groups = self._traffic.prefix_groups
        shapes = self._draw(random)
        if firsts := share.count_below(groups):
            yield self._fresh(0, shapes)._replace(copies=firsts)
        yield self._fresh(groups, shapes)._replace(copies=ENDLESS)

    def _fresh(self, number: int, shapes: list[Shape]) -> Job:
        name = self._traffic.name if self._are_alike else f"{self._traffic.name}/{number}"
        variants = None if self._are_alike else 1
        return self._conversation(shapes, number, [name] * len(shapes), variants).job()

    def pool(self) -> list[list[Shape]]:
        return self._pool

    @cached_property
    def _pool(self) -> list[list[Shape]]:
        random = Random(f"pool {self._seed}")
        pool = [self._draw(random)]
        turns = len(pool[0])
        while self._varies and turns < POOL_TURNS:
            pool.append(self._draw(random))
            turns += len(pool[-1])
        return pool

    def join(self, moment: Moment) -> Joined:
        assert self._population
        shapes = self._pool[moment.conversation]
        past = f"{PAST}/{moment.user}"
        names = [past] * moment.turn + [f"{moment.cell}/user {moment.user}"] * len(shapes)
        conversation = self._conversation(shapes, moment.user, names, variants=1)
        joined = conversation.joined(moment, past, caches_replies=self._population.caches_replies)
        is_first_of_group = moment.user < self._traffic.prefix_groups
        if self._traffic.prefix_tokens and is_first_of_group and not joined.warming:
            return joined._replace(warming=[*self._prefix_warming(past, moment.user)])
        return joined

    def _prefix_warming(self, name: str, group: int) -> Iterator[Turn]:
        """Each model has a cache of its own."""
        for maker in self._makers.all:
            tokens = self._traffic.prefix_tokens + maker.prompts.smallest
            whole = Block(f"{name}/prefix", min(tokens, self.context_limit // 2))
            yield maker.turn(self._first_prompt(maker.prompts, whole, group), 1)

    def _reply_length(self, random: Random) -> int:
        length = self._traffic.reply_tokens
        drawn = length.draw(random)
        return min(drawn, self.context_limit // 2) if length.varies else drawn

    def _draw(self, random: Random) -> list[Shape]:
        """A conversation ends early if its next turn might not fit the model's limit."""
        reply_tokens = self._reply_length(random)
        drawn = min(self._traffic.prompt_tokens.draw(random), limits.MAX_TOKENS)
        prompt_tokens = max(1, min(drawn, self.context_limit - reply_tokens))
        self._has_cut |= prompt_tokens < drawn
        shapes = [Shape(prompt_tokens, reply_tokens, self._pause.draw(random))]
        uncounted = 0.0
        for _ in range(min(self._turns.draw(random), limits.MAX_TURNS) - 1):
            uncounted += _TEMPLATE_TOKENS_A_TURN + _REREADING_SHARE * reply_tokens
            prompt_tokens += reply_tokens + self._turn_tokens.draw(random)
            reply_tokens = self._reply_length(random)
            needed = prompt_tokens + reply_tokens + uncounted
            if needed > min(self.context_limit, limits.MAX_TOKENS):
                self._has_ended_early = True
                break
            shapes.append(Shape(prompt_tokens, reply_tokens, self._pause.draw(random)))
        return shapes

    def _prefix_in(self, prompts: PromptWriter, prompt_tokens: int) -> int:
        """It leaves room for the prompt's own tag, or a gateway could replay one reply for all."""
        room = max(prompt_tokens - prompts.smallest, 0)
        return min(self._traffic.prefix_tokens, room)

    def _first_prompt(self, prompts: PromptWriter, whole: Block, number: int) -> Prompt:
        prefix_tokens = self._prefix_in(prompts, whole.size)
        name = f"{PAST if self._population else self._traffic.name}/group"
        groups = self._traffic.prefix_groups
        if self._are_alike:
            prefix = Block(name, prefix_tokens, groups)
        else:
            prefix = Block(f"{name}/{number % groups}", prefix_tokens)
        return prompts.write_any_size(whole, [prefix] if prefix_tokens else [])

    def _repeats_a_prefix(self, maker: RequestMaker, number: int) -> bool:
        groups = self._traffic.prefix_groups
        if len(self._makers.all) == 1 or not self._traffic.prefix_tokens:
            return number >= groups
        own = (maker.api.model, number % groups)
        was_sent = own in self._sent_prefixes
        self._sent_prefixes.add(own)
        return was_sent

    def _conversation(
        self, shapes: list[Shape], number: int, names: list[str], variants: int | None
    ) -> Conversation:
        """Each turn's text goes by its own one of `names`."""
        first = shapes[0]
        whole = Block(f"{names[0]}/prompt", first.prompt_tokens, variants)
        maker = self._makers.of(number)
        prompt = self._first_prompt(maker.prompts, whole, number)
        generated = self._traffic.images
        images = images_for(maker.prompts, whole, generated) if generated else []
        image_tokens = maker.image_tokens(len(images))
        prefix_was_sent = bool(self._population) or self._repeats_a_prefix(maker, number)
        cached = self._prefix_in(maker.prompts, prompt.tokens) if prefix_was_sent else 0
        tokens = prompt.tokens + image_tokens
        exchanges = [Exchange(prompt, first.reply_tokens, first.pause_s, tokens, cached)]

        template_tokens = _USUAL_TEMPLATE_TOKENS if maker.api.has_template else 0
        for turn, shape in enumerate(shapes[1:], 1):
            # A later turn starts with all of the turn before, and its reply.
            before = shapes[turn - 1]
            history = before.prompt_tokens + before.reply_tokens
            block = Block(f"{names[turn]}/turn {turn}", shape.prompt_tokens - history, variants)
            exchanges.append(
                Exchange(
                    said=maker.prompts.write_later_turn(block),
                    reply_tokens=shape.reply_tokens,
                    pause_s=shape.pause_s,
                    cached_tokens=history + image_tokens + turn * template_tokens,
                    resent_tokens=before.prompt_tokens + image_tokens,
                )
            )
        return Conversation(maker, exchanges, forced=True, images=images)

    def notes(self, conversations: int) -> list[str]:
        notes = [LENGTHS_WERE_CUT] if self._has_cut else []
        if self._has_ended_early:
            notes.append("A conversation ends early where its next turn may not fit the model.")
        return notes
