"""A conversation's turns, with the server's replies as history. Each holds only what it adds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmload.base.jsonvalue import JsonObject
from llmload.model.jobs import Job, Piece, Turn
from llmload.protocols.chat_form import count_images, user_says, with_images
from llmload.protocols.gaps import GAP, Filling
from llmload.protocols.history import fields_with_a_gap, frame_of, history_pieces
from llmload.workloads.moments import Joined, Moment
from llmload.workloads.prompts.images import URL_HEADING
from llmload.workloads.prompts.writer import Block, Prompt
from llmload.workloads.requests import RequestMaker

#: Follows a reply that is to be cached, since a request must end with the user's message.
_LAST_WORD = user_says("Go on.")


class Exchange(NamedTuple):
    """What one turn says and asks for. The last three are only copied into its record."""

    said: list[JsonObject] | Prompt
    reply_tokens: int
    pause_s: float
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    resent_tokens: int | None = None


@dataclass(frozen=True)
class Conversation:
    maker: RequestMaker
    exchanges: Sequence[Exchange]
    forced: bool
    #: Such as tools.
    chat_fields: JsonObject | None = None
    #: Where a reply is likely to end before the length that is asked for.
    made_up_reply_tokens: int | None = None
    #: Generated ones. They end the first turn, and so are in every later turn's history.
    images: Sequence[Piece] = ()

    def job(self) -> Job:
        """From its first turn."""
        history = _History(self)
        for exchange in self.exchanges:
            history.say(exchange.said)
            history.ask(exchange)
            history.hear_the_server()
        return Job(history.turns)

    def joined(self, moment: Moment, name: str, *, caches_replies: bool) -> Joined:
        """From a later turn. The replies that it has had are made up, under that name."""
        history = _History(self)
        own_name = f"{name}/{moment.cell}"
        warming = None
        for index, exchange in enumerate(self.exchanges[: moment.turn]):
            is_latest = index == moment.turn - 1 and moment.reply_left is None
            history.say(exchange.said)
            if is_latest and not caches_replies:
                warming = history.warming()
            # A server that does not cache its replies must not find the last from an earlier cell.
            history.hear(self._made_up_reply(own_name if is_latest else name, index))
            if is_latest and caches_replies:
                warming = history.warming(_LAST_WORD)

        for index, exchange in enumerate(self.exchanges[moment.turn :], moment.turn):
            history.say(exchange.said)
            if index == moment.turn and moment.reply_left is not None:
                warming = history.warming()
                history.ask(exchange._replace(reply_tokens=moment.reply_left))
                # Only a part of that reply is asked for, and the history must have all of it.
                history.hear(self._made_up_reply(own_name, index))
            else:
                history.ask(exchange)
                history.hear_the_server()
        return Joined([warming] if warming else [], history.turns)

    def _made_up_reply(self, name: str, index: int) -> Filling:
        tokens = self.made_up_reply_tokens or self.exchanges[index].reply_tokens
        block = Block(f"{name}/reply {index}", tokens)
        return self.maker.prompts.write_later_turn(block).pieces


class _History:
    def __init__(self, conversation: Conversation) -> None:
        self._maker = conversation.maker
        self._forced = conversation.forced
        first = conversation.exchanges[0].said
        opening = [] if isinstance(first, Prompt) else first
        self._own_fields = fields_with_a_gap(self._maker.api, opening, conversation.chat_fields)
        self._unsent_images = conversation.images
        self._images = len(conversation.images)
        self.turns: list[Turn] = []
        #: Since the last turn.
        self._messages: list[JsonObject] = []
        self._fillings: list[Filling] = []

    def say(self, said: list[JsonObject] | Prompt) -> None:
        if isinstance(said, Prompt):
            self._messages += user_says(GAP)
            self._fillings.append(said.pieces)
        else:
            self._messages += said
            self._images += count_images(said)
        if self._unsent_images:
            urls = [URL_HEADING + GAP] * len(self._unsent_images)
            self._messages = with_images(self._messages, urls)
            self._fillings += [[image] for image in self._unsent_images]
            self._unsent_images = ()

    def hear(self, reply: Filling) -> None:
        self._messages.append({"role": "assistant", "content": GAP})
        self._fillings.append(reply)

    def hear_the_server(self) -> None:
        self.hear([len(self.turns) - 1])

    def ask(self, exchange: Exchange) -> None:
        turn = self._request(self._messages, exchange.reply_tokens, forced=self._forced)
        self.turns.append(
            turn._replace(
                think_ns=int(exchange.pause_s * 1e9),
                prompt_tokens=exchange.prompt_tokens,
                cached_tokens=exchange.cached_tokens,
                resent_tokens=exchange.resent_tokens,
            )
        )
        self._messages = []
        self._fillings = []

    def warming(self, last_words: Sequence[JsonObject] = ()) -> Turn:
        """A request that puts all so far in the cache. Only before the first turn."""
        return self._request([*self._messages, *last_words], 1, forced=False)

    def _request(self, messages: list[JsonObject], reply_tokens: int, *, forced: bool) -> Turn:
        api = self._maker.api
        turn = self._maker.whole_request(
            self._own_fields, reply_tokens, [[0]], forced=forced, images=self._images
        )
        frame = frame_of(api, turn.pieces)
        added = history_pieces(api, messages, self._fillings, are_first=not self.turns)
        if not self.turns:
            return turn._replace(pieces=[frame.head, *added, frame.tail])
        # All of the turn before, but for its frame's tail.
        base = len(self.turns) - 1, len(self.turns[-1].pieces) - 1
        pieces: list[Piece] = [*added, frame.tail]
        return turn._replace(pieces=pieces, base=base)
