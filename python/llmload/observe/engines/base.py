"""Any OpenAI-compatible server. An adapter adds what its engine can tell."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from llmload.base.errors import ServerUnreachable
from llmload.base.jsonvalue import JsonObject, as_count, as_text, dig
from llmload.model.server import Capacity, EngineTraits, OptionalFields, Sample
from llmload.net.client import Answer, Client
from llmload.observe.engines.launch import Launch
from llmload.observe.prometheus import Metrics
from llmload.observe.replicas import Marks, ProcessWatch, marks_of_page

COUNTER_TIMEOUT_S = 10.0
TOKENIZE_TIMEOUT_S = 300.0
#: For a route that the server may lack, which can hang behind a gateway.
GUESS_TIMEOUT_S = 3.0
#: For an engine that gives a count only at the end of a reply.
FINAL_USAGE_ONLY = {"stream_options": {"include_usage": True}}
SPECIAL_TOKENS_SHOWN: JsonObject = {"skip_special_tokens": False}
RUNNING_USAGE = OptionalFields().counting
#: Where a model list gives the limit, the surest first. The last ones bound only the prompt.
_LIMIT_PATHS = (
    ("max_model_len",),
    ("top_provider", "context_length"),
    ("context_length",),
    ("max_context_length",),
    ("context_window",),
    ("context_size",),
    ("max_seq_len",),
    ("max_total_tokens",),
    ("n_ctx",),
    ("meta", "n_ctx"),
    ("metadata", "context_length"),
    ("max_input_tokens",),
    ("model_info", "max_input_tokens"),
    ("input_token_limit",),
    ("inputTokenLimit",),
)


def stated_limit(card: JsonObject) -> int | None:
    return next(filter(None, (as_count(dig(card, *path)) for path in _LIMIT_PATHS)), None)


@dataclass
class EngineFacts:
    model: str
    version: str | None = None
    model_path: str | None = None
    context_limit: int | None = None
    quantization: str | None = None
    revision: str | None = None
    backend: str | None = None
    build: str | None = None
    commit: str | None = None
    speculative: bool = False
    #: Data-parallel ranks, where `capacity` may not show them.
    ranks: int = 1
    gpus_per_rank: int = 1
    #: How many machines the model is spread over: at least this many.
    machines: int = 1
    #: Whether it runs a process for each model, so that its counters and capacity are this one's.
    runs_models_apart: bool = False


class Engine:
    name: ClassVar[str | None] = None
    repository: ClassVar[str | None] = None
    #: The `owned_by` of its models, if that tells it from other engines.
    owners: ClassVar[tuple[str, ...]] = ()
    #: How the names of its series begin, if it has counters.
    series_prefix: ClassVar[bytes | None] = None
    way_to_counters: ClassVar[str] = (
        "If vLLM, SGLang or llama.cpp stands behind it, give that one's address with --metrics URL."
    )
    #: False for a gateway or a supervisor, whose own process says nothing of the hardware.
    runs_the_model_itself: ClassVar[bool] = False
    is_simulated: ClassVar[bool] = False
    traits: ClassVar[EngineTraits] = EngineTraits()
    optional_fields: ClassVar[OptionalFields] = OptionalFields()

    def __init__(
        self, client: Client, card: JsonObject, launch: Launch, *, reads_metrics: bool = True
    ) -> None:
        """`card` is the model's entry in the model list."""
        self.client = client
        self.card = card
        self.launch = launch
        self.reads_metrics = reads_metrics
        self.facts = EngineFacts(
            model=card["id"], model_path=as_text(card.get("root")), context_limit=stated_limit(card)
        )
        self.capacity = Capacity()
        self.watch = ProcessWatch()
        #: What was wrong with the latest answer of /metrics, as the rest of a sentence.
        self.metrics_problem: str | None = None
        self._metrics_route = "/metrics"
        self._is_worth_a_look = True

    @classmethod
    def recognises(cls, client: Client, card: JsonObject) -> bool:
        return card.get("owned_by") in cls.owners

    @property
    def ranks(self) -> int:
        return max(self.facts.ranks, len(self.capacity.ranks))

    @property
    def gpus(self) -> int:
        return max(self.ranks * self.facts.gpus_per_rank, self.facts.machines)

    def look(self, reads: int) -> None:
        """Asks whether one process answers here, unless that has proved to be in vain."""
        for read in self._readers_of_marks():
            if self.watch.processes > 1 or not self._is_worth_a_look:
                return
            try:
                self.watch.look(read, reads)
            except ServerUnreachable as error:
                self._is_worth_a_look = error.kind not in ("timeout", "limit")
        if not (self.series_prefix or self.watch.has_seen_marks):
            self._is_worth_a_look = False

    def _readers_of_marks(self) -> list[Callable[[], Marks]]:
        timeout_s = COUNTER_TIMEOUT_S if self.series_prefix else GUESS_TIMEOUT_S
        return [lambda: marks_of_page(self._read_page(timeout_s))]

    def inspect(self) -> None:
        """Fills in `facts` and `capacity`. It sends no load."""

    def inspect_loaded(self) -> None:
        """Adds what the server says only once a request has loaded the model."""

    def count_tokens(self, body: JsonObject) -> int | None:
        """The size of a request's prompt, with the chat template."""
        return None

    def read_counters(self) -> Sample | None:
        return None

    def _call(self, route: str, body: object = None, timeout_s: float | None = None) -> Answer:
        return self.client.call(self.client.address.root + route, body, timeout_s)

    def _read_page(self, timeout_s: float) -> Answer:
        answer = self._call(self._metrics_route, timeout_s=timeout_s)
        self.metrics_problem = None if answer.status == 200 else f"answers HTTP {answer.status}"
        return answer

    def _scrape(self, *prefixes: str) -> tuple[Metrics, Answer]:
        answer = self._read_page(COUNTER_TIMEOUT_S)
        self.watch.see(marks_of_page(answer))
        page = answer.body if answer.status == 200 else b""
        return Metrics(page, prefixes), answer

    def _inspect_page(self, *prefixes: str) -> Metrics:
        """Empty if the page cannot or may not be read."""
        with suppress(ServerUnreachable):
            if self.reads_metrics:
                return self._scrape(*prefixes)[0]
        return Metrics(b"", prefixes)

    def _count_at_tokenize(self, body: JsonObject) -> int | None:
        """vLLM's and SGLang's route. The reply lists every token, so only its count is parsed."""
        keys = ("model", "messages", "prompt", "chat_template_kwargs", "tools")
        asked = {key: body[key] for key in keys if key in body}
        answer = self._call("/tokenize", asked, TOKENIZE_TIMEOUT_S)
        count = re.search(rb'"count"\s*:\s*(\d{1,12})', answer.body)
        return as_count(count[1]) if count and answer.status == 200 else None
