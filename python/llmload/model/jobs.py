"""Requests, ready for the core to send. These are tuples, as a run may make millions."""

from typing import NamedTuple


class Turn(NamedTuple):
    """One request. The core takes these fields in this order."""

    path: str
    #: The body. The text of the conversation's reply i goes between pieces i and i + 1.
    pieces: list[str]
    #: The pause after the turn before.
    think_ns: int
    #: What it is meant to be. These three are only copied into its record.
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    #: The limit that the body asks for. A reply that runs far past it fails.
    max_tokens: int


class Job(NamedTuple):
    """A conversation, of one turn or more."""

    turns: list[Turn]
    #: When it is due after the clock starts; with none, as soon as a stream is free.
    offset_ns: int | None = None
    #: Jobs with one key ask a router for one replica. A conversation has its number by default.
    routing_key: int | None = None
    #: In a job of one turn, these go between its two pieces, in another order for each request.
    tag_words: tuple[str, ...] = ()
