"""A dataset's rows as requests."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from llmload.base.jsonvalue import JsonObject
from llmload.model.jobs import Job, Piece, Turn
from llmload.model.lengths import Length, Pause
from llmload.model.share import WHOLE, Share
from llmload.model.spec import ClosedLoop, DatasetTraffic
from llmload.protocols.chat_form import (
    count_images,
    images_of_body,
    parts_of,
    text_of,
    without_images,
)
from llmload.workloads.conversations import Conversation, Exchange
from llmload.workloads.files.datasets import Example
from llmload.workloads.files.images import with_files_read
from llmload.workloads.files.row import QUOTED_CHARS
from llmload.workloads.mix import Makers
from llmload.workloads.moments import Joined, Moment, Shape
from llmload.workloads.prompts.images import images_for
from llmload.workloads.prompts.writer import Block
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import DEFAULT_REPLY_TOKENS, OwnImages
from llmload.workloads.sources.cold import tagged_body, tagged_messages
from llmload.workloads.sources.dataset_rows import DatasetRows, estimated_tokens

#: With fewer, two users would often be given one row.
_POOL_ROWS_A_USER = 4
#: The cost of a file's images is learnt from this many of its prompts.
_ILLUSTRATED_PROMPTS = 4
_LOST_CHAT_PARTS = (
    "The dataset's tools, formats and parts other than text were not sent. "
    "They need --endpoint chat."
)
_IMAGES_AS_THEY_ARE = (
    "The dataset's images go as they are. An engine that has seen one, in an earlier round or run, "
    "may not encode it again; --images makes new ones."
)
_IMAGES_SHARED = (
    "Some requests of a load had the same image, so an engine may have encoded it only once."
)
_REMEMBERED_IMAGES = 100_000


def _text_only(message: JsonObject) -> JsonObject:
    return {"role": message["role"], "content": text_of(message)}


class _Row(NamedTuple):
    """An example, with what was drawn for it."""

    example: Example
    reply_tokens: int
    #: One for each turn that is to be sent.
    pauses_s: list[float]

    @property
    def likely_reply_tokens(self) -> int:
        is_forced = self.example.output_tokens is not None
        return self.reply_tokens if is_forced else min(self.reply_tokens, DEFAULT_REPLY_TOKENS)

    def shapes(self) -> list[Shape]:
        reply_tokens = self.likely_reply_tokens
        shapes = []
        history = 0
        turns: Sequence[object] = self.example.turns or [self.example.body]
        for said, pause_s in zip(turns, self.pauses_s, strict=False):
            history += estimated_tokens(said)
            shapes.append(Shape(history, reply_tokens, pause_s))
            history += reply_tokens
        return shapes


class DatasetSource:
    def __init__(
        self,
        traffic: DatasetTraffic,
        makers: Makers,
        seed: int,
        loop: ClosedLoop | None = None,
        *,
        goes_round: bool,
    ) -> None:
        self._loop = loop
        self._turns = Length.of(traffic.turns)
        self._pause = Pause.of(traffic.think_s)
        self._pool: list[_Row] = []
        #: A dataset's rows are not held to the model's limit, so no open reply outgrows its row's.
        self.context_limit = 0
        self._traffic = traffic
        self._makers = makers
        self._random = Random(seed)
        self._rows = DatasetRows(traffic, makers.first.api.endpoint, goes_round=goes_round)
        self._is_cold = traffic.cache == "cold"
        #: Each is said once, however many rows cause it.
        self._notes: dict[str, None] = {}
        self._unsent = map(self._drawn_for, self._rows)
        self._illustrated: list[JsonObject] = []
        self._seen_images: set[int] = set()

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        for number, row in share.own_of(self._unsent):
            maker = self._makers.of(number)
            if row.example.body:
                turn = self._whole_request(maker, self._body(maker, row), row.reply_tokens)
                yield Job([turn._replace(think_ns=int(row.pauses_s[0] * 1e9))])
            else:
                yield self._conversation(maker, row).job()

    def pool(self) -> list[list[Shape]]:
        """The next rows, which `jobs` then passes over."""
        assert self._loop
        self._pool = list(islice(self._unsent, _POOL_ROWS_A_USER * self._loop.streams))
        return [row.shapes() for row in self._pool]

    def join(self, moment: Moment) -> Joined:
        assert self._loop and self._loop.population
        row = self._pool[moment.conversation]
        maker = self._makers.of(moment.user)
        if row.example.body:
            body = self._body(maker, row)
            warming = [self._whole_request(maker, body, 1)] if moment.reply_left else []
            turn = self._whole_request(maker, body, moment.reply_left or row.reply_tokens)
            return Joined(warming, [turn])
        return self._conversation(maker, row).joined(
            moment,
            f"{moment.cell}/user {moment.user}",
            caches_replies=self._loop.population.caches_replies,
        )

    def _drawn_for(self, example: Example) -> _Row:
        cap = self._traffic.reply_cap.draw(self._random)
        length = example.output_tokens or example.cap or cap
        if self._traffic.caps_every_row:
            length = min(length, cap)
        turns = min(self._turns.draw(self._random), len(example.turns) or 1)
        return _Row(example, length, [self._pause.draw(self._random) for _ in range(turns)])

    def _body(self, maker: RequestMaker, row: _Row) -> JsonObject:
        assert row.example.body
        body, left_out = maker.api.adopt(row.example.body, row.example.written_for)
        for name in left_out:
            self._notes[f"Not sent, as this API lacks it: the batch's {name[:QUOTED_CHARS]}."] = (
                None
            )
        self._note_images(body)
        return tagged_body(body) if self._is_cold else body

    def _whole_request(self, maker: RequestMaker, body: JsonObject, reply_tokens: int) -> Turn:
        return maker.whole_request(
            body, reply_tokens, forced=False, images=len(images_of_body(body))
        )

    def _conversation(self, maker: RequestMaker, row: _Row) -> Conversation:
        example = row.example
        said = example.turns[: len(row.pauses_s)]
        if not maker.api.has_template:
            self._note_losses(example, said)
            said = [list(map(_text_only, turn)) for turn in said]
        elif self._traffic.images:
            said = list(map(without_images, said))
        else:
            said = list(map(with_files_read, said))
            if any(map(count_images, said)):
                self._note_images(maker.api.prompt_fields(list(chain.from_iterable(said))))
        if self._is_cold:
            # Later turns start with the first, so they have its tag, and share its history.
            said = [tagged_messages(said[0]), *said[1:]]
        exchanges = [
            Exchange(messages, row.reply_tokens, pause_s)
            for messages, pause_s in zip(said, row.pauses_s, strict=True)
        ]
        return Conversation(
            maker,
            exchanges,
            forced=example.output_tokens is not None,
            chat_fields=example.fields,
            made_up_reply_tokens=row.likely_reply_tokens,
            images=self._generated_images(maker),
        )

    def _generated_images(self, maker: RequestMaker) -> Sequence[Piece]:
        images = self._traffic.images
        return images_for(maker.prompts, Block(secrets.token_hex(8)), images) if images else ()

    def _note_losses(self, example: Example, said: list[list[JsonObject]]) -> None:
        messages = [message for turn in said for message in turn]
        has_other_parts = any("text" not in part for one in messages for part in parts_of(one))
        if example.fields or has_other_parts or any(one.get("tool_calls") for one in messages):
            self._notes[_LOST_CHAT_PARTS] = None

    def _note_images(self, body: JsonObject) -> None:
        images = images_of_body(body)
        if images and len(self._illustrated) < _ILLUSTRATED_PROMPTS:
            self._illustrated.append(body)
            self._notes[_IMAGES_AS_THEY_ARE] = None
        if _IMAGES_SHARED not in self._notes and len(self._seen_images) < _REMEMBERED_IMAGES:
            own = {hash(str(image)) for image in images}
            if own & self._seen_images:
                self._notes[_IMAGES_SHARED] = None
            self._seen_images |= own

    def own_images(self, conversations: int) -> OwnImages:
        went_round = self._rows.went_round(len(self._pool) + conversations)
        return OwnImages(
            self._illustrated, bool(self._illustrated) and went_round and self._is_cold
        )

    def notes(self, conversations: int) -> list[str]:
        return [*self._rows.notes(len(self._pool) + conversations), *self._notes]
