"""Requests, ready for the core to send. These are tuples, as a run may make millions."""

from typing import Literal, NamedTuple

from llmload._core import Block, Image

#: A part of a request's body, which the core assembles: text, a block of the core's own prose, an
#: image's base64, the reply to the conversation's turn of that index, or words to put in a new
#: order in each request.
Piece = str | Block | Image | int | tuple[str, ...]
#: Which of the core's readers a reply is for.
ReplyForm = Literal["chunks", "responses", "messages", "vectors"]
#: More copies than any load can send.
ENDLESS = 2**62


class Call(NamedTuple):
    """What a request calls. The core takes these fields in this order."""

    #: Under the server's API, such as `/chat/completions`.
    route: str
    reply_form: ReplyForm
    #: These two are only copied into its record.
    model: str
    images: int | None = None
    #: Of embeddings: how many vectors the reply must have.
    inputs: int | None = None


class Turn(NamedTuple):
    """One request. The core takes these fields in this order."""

    call: Call
    #: The body, after any `base`. Its text is JSON.
    pieces: list[Piece]
    #: The pause after the turn before. In a closed loop, a first turn pauses too.
    think_ns: int
    #: What it is meant to be. These three are only copied into its record.
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    #: The limit that the body asks for. A reply that runs far past it fails.
    max_tokens: int
    #: The leading tokens that an earlier prompt of its conversation had. It is only copied too.
    resent_tokens: int | None = None
    #: The body starts as that of the turn of this index, up to this many of its own `pieces`.
    base: tuple[int, int] | None = None
    branches: tuple["Branch", ...] = ()


class Job(NamedTuple):
    """A conversation, of one turn or more. The core takes these fields in this order."""

    turns: list[Turn]
    #: When it is due after the clock starts; with none, as soon as a stream is free.
    offset_ns: int | None = None
    #: Jobs with one key go to one server, and ask a router for one replica. A conversation has its
    #: number by default.
    routing_key: int | None = None
    #: It stands for this many conversations in a row. Their blocks tell them apart.
    copies: int = 1
    #: The turns that lie before its first, in a conversation that is joined under way.
    turns_before: int = 0


#: A moment of a turn: the start of the pause before it, its sending, or the end of its reply.
Origin = Literal["pause", "sending", "end"]


class Branch(NamedTuple):
    """A sub-agent, which runs beside its parent. The core takes these fields in this order."""

    #: From 1, in its conversation.
    agent: int
    #: What its job's offset counts from.
    origin: Origin
    job: Job
