"""Made-up text with the sizes and the shared prefixes of a coding-agent trace."""

from collections.abc import Callable, Iterator

from llmload.model.jobs import Piece, Turn
from llmload.protocols.chat_form import user_says
from llmload.protocols.gaps import GAP, escaped
from llmload.workloads.files.agent_traces import AgentTrace, AgentTurn
from llmload.workloads.prompts import words
from llmload.workloads.prompts.text import TAG_UNITS
from llmload.workloads.prompts.writer import Block
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.agent_fit import FittedTrace

#: A chat template has at most about this many tokens after the message.
_TEMPLATE_END_TOKENS = 8


def stretches_of(trace: AgentTrace, turn: AgentTurn) -> Iterator[tuple[int, int]]:
    """The last first, each with the place in the prompt at which it ends."""
    stretch, end = turn.stretch, turn.block_tokens
    while stretch is not None:
        yield stretch, end
        stretch, end = trace.stretches[stretch]


class AgentPrompts:
    """Writes the turns of one job, in order. Each holds only what no earlier one does.

    The server's replies are no part of them: the trace's ids say what a prompt shares.
    """

    def __init__(
        self, maker: RequestMaker, fitted: FittedTrace, name_of: Callable[[int], str]
    ) -> None:
        """`name_of` names the text of a stretch."""
        self._maker = maker
        self._fitted = fitted
        self._name_of = name_of
        self._own_fields = maker.api.prompt_fields(user_says(GAP))
        self._turns_written = 0
        #: For each stretch so far, a base that ends just before it.
        self._bases: dict[int, tuple[int, int]] = {}

    def turn(self, turn: AgentTurn, reply_tokens: int, name: str, *, forced: bool = True) -> Turn:
        """`name` is for the text that only this request has."""
        prompts = self._maker.prompts
        request = self._maker.whole_request(self._own_fields, reply_tokens, [[0]], forced=forced)
        head, _, tail = request.pieces
        tokens = max(self._fitted.tokens(turn.prompt_tokens), prompts.bare_overhead + 1)
        units = max(round((tokens - prompts.bare_overhead) / prompts.tokens_per_unit), 1)

        base, path = self._base_and_new_stretches(turn)
        pieces: list[Piece] = [] if base else [f"{head}{words.OPENING}"]
        written = 0
        for stretch, end in path:
            start_units = self._units_before(self._fitted.trace.stretches[stretch].start)
            written = self._units_before(end)
            if stretch == turn.stretch:
                written = max(min(written, units), start_units)
            self._bases.setdefault(stretch, (self._turns_written, len(pieces)))
            pieces.append(self._text(self._name_of(stretch), written - start_units))
        own_units = max(units - written, 0)
        if own_units >= TAG_UNITS + words.ENDING_UNITS:
            own_units -= words.ENDING_UNITS
            tail = f"{words.ENDING}{tail}"
        self._turns_written += 1
        seen_tokens = self._fitted.tokens(turn.seen_tokens)
        return request._replace(
            base=base,
            pieces=[*pieces, self._text(name, own_units), tail],
            prompt_tokens=tokens,
            cached_tokens=seen_tokens,
            resent_tokens=seen_tokens,
        )

    def _base_and_new_stretches(
        self, turn: AgentTurn
    ) -> tuple[tuple[int, int] | None, list[tuple[int, int]]]:
        """The last known stretch is written again, as this turn may cut it elsewhere."""
        path = []
        for stretch, end in stretches_of(self._fitted.trace, turn):
            path.append((stretch, end))
            if stretch in self._bases:
                return self._bases[stretch], path[::-1]
        return None, path[::-1]

    def _units_before(self, place: int) -> int:
        """A shared prefix that ended a token too soon would lose a whole block of the cache."""
        prompts = self._maker.prompts
        before_the_text = max(prompts.bare_overhead - _TEMPLATE_END_TOKENS, 0)
        return max(
            round((self._fitted.tokens(place) - before_the_text) / prompts.tokens_per_unit), 0
        )

    def _text(self, name: str, units: int) -> Piece:
        return escaped(self._maker.prompts.piece(Block(name), units))
