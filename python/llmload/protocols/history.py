"""A conversation's body in three parts, so that each turn need hold only what it adds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmload.base.jsonvalue import JsonObject
from llmload.model.jobs import Piece
from llmload.protocols.api import Api
from llmload.protocols.gaps import GAP, Filling, pieces_of


class Frame(NamedTuple):
    """The JSON text before a body's messages, and after them."""

    head: str
    tail: str


def fields_with_a_gap(
    api: Api, first_messages: Sequence[JsonObject], chat_fields: JsonObject | None
) -> JsonObject:
    """The gap is where the messages go."""
    if not api.has_template:
        return {api.prompt_field: GAP}
    return {**api.opening_fields(first_messages, chat_fields or {}), api.prompt_field: [GAP]}


def frame_of(api: Api, whole: Sequence[Piece]) -> Frame:
    """`whole` is a body of `fields_with_a_gap`, with one piece in the gap."""
    head, _, tail = map(str, whole)
    # A list of messages takes the place of the string, quotes and all.
    return Frame(head[:-1], tail[1:]) if api.has_template else Frame(head, tail)


def history_pieces(
    api: Api, messages: list[JsonObject], fillings: Iterable[Filling], *, are_first: bool
) -> list[Piece]:
    """The messages as they stand in a frame, with what parts them from those before."""
    if api.has_template:
        pieces = pieces_of(api.items(messages, are_first=are_first), fillings)
        opening, closing, separator = "[", "]", ","
    else:
        pieces = pieces_of(api.prompt_fields(messages), fillings)
        opening, closing, separator = '{"prompt":"', '"}', r"\n\n"
    pieces[0] = ("" if are_first else separator) + str(pieces[0]).removeprefix(opening)
    pieces[-1] = str(pieces[-1]).removesuffix(closing)
    return pieces
