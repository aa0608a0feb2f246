"""All that one machine needs to send load. It knows nothing of the server's counters or files."""

import os
from dataclasses import dataclass

from msgspec import Struct

from llmload.base.errors import UsageError
from llmload.model.settings.common import CommonSettings
from llmload.net.client import Client
from llmload.observe.engines.base import Engine
from llmload.protocols.api import Api
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.text import Corpus, Prose
from llmload.workloads.prompts.tokenizer import local_counter
from llmload.workloads.prompts.writer import TokenCounter

#: With no --timeout, a token is awaited for this long, and a second more for each 50 prompt tokens.
_PATIENCE_S = 300.0
_SLOWEST_PREFILL_TOK_S = 50


class Terms(Struct, frozen=True, kw_only=True):
    """The part that is plain data, and the same on every machine."""

    #: `--timeout` and `--workers`.
    stated_timeout_s: float | None
    workers: int | None
    #: Of all the servers.
    slots: int | None
    tokens_per_chunk: float
    first_request_id: int

    def timeout_s(self, prompt_tokens: int) -> float:
        """The longest wait for a token."""
        return self.stated_timeout_s or round(_PATIENCE_S + prompt_tokens / _SLOWEST_PREFILL_TOK_S)


@dataclass(frozen=True)
class Sender:
    #: One for each server.
    clients: list[Client]
    makers: Makers
    #: From `--tokenizer`.
    local_counter: TokenCounter | None
    may_use_ring: bool
    terms: Terms


def may_use_ring() -> bool:
    """Whether loads read through io_uring, where the system allows it."""
    chosen = os.environ.get("LLMLOAD_IO", "")
    if chosen not in ("", "epoll"):
        raise UsageError(
            f"LLMLOAD_IO is {chosen!r}. Set it to epoll, or unset it to have io_uring where "
            "the system allows that."
        )
    return not chosen


def own_files(settings: CommonSettings) -> tuple[Corpus | Prose, TokenCounter | None]:
    """What prompts are made from, and what counts them."""
    text = Corpus(settings.corpus) if settings.corpus else Prose(settings.seed)
    return text, local_counter(settings.tokenizer) if settings.tokenizer else None


def prompt_counter(engine: Engine, api: Api) -> TokenCounter:
    """It asks the server, and sends no load."""
    return lambda text: engine.count_tokens(api.body_to_count(text))
