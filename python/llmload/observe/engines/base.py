"""Any OpenAI-compatible server. An adapter adds what its engine can tell."""

import re
from dataclasses import dataclass
from typing import ClassVar

from llmload.base.jsonvalue import JsonObject, as_count, as_text
from llmload.model.server import Capacity, EngineTraits, OptionalFields, Sample
from llmload.net.client import Answer, Client
from llmload.observe.prometheus import Metrics

COUNTER_TIMEOUT_S = 10.0
TOKENIZE_TIMEOUT_S = 300.0
#: For a route that the server may lack, which can hang behind a gateway.
GUESS_TIMEOUT_S = 3.0
#: For an engine that gives a count only at the end of a reply.
FINAL_USAGE_ONLY = {"stream_options": {"include_usage": True}}
_LIMIT_FIELDS = ("max_model_len", "context_length", "max_context_length", "context_window")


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


class Engine:
    name: ClassVar[str | None] = None
    repository: ClassVar[str | None] = None
    #: The `owned_by` of its models, if that tells it from other engines.
    owner: ClassVar[str | None] = None
    #: False for a gateway or a supervisor, whose own process says nothing of the hardware.
    runs_the_model_itself: ClassVar[bool] = False
    is_simulated: ClassVar[bool] = False
    traits: ClassVar[EngineTraits] = EngineTraits()
    optional_fields: ClassVar[OptionalFields] = OptionalFields()

    def __init__(self, client: Client, card: JsonObject, argv: list[str]) -> None:
        """`card` is the model's entry in the model list; `argv` the launch command, if known."""
        self.client = client
        self.card = card
        self.argv = argv
        stated_limits = [as_count(card.get(name)) for name in _LIMIT_FIELDS]
        self.facts = EngineFacts(
            model=card["id"],
            model_path=as_text(card.get("root")),
            context_limit=next(filter(None, stated_limits), None),
        )
        self.capacity = Capacity()

    @classmethod
    def recognises(cls, client: Client, card: JsonObject) -> bool:
        return cls.owner is not None and card.get("owned_by") == cls.owner

    def inspect(self) -> None:
        """Fills in `facts` and `capacity`. It sends no load."""

    def inspect_loaded(self) -> None:
        """Adds what the server says only once a request has loaded the model."""

    def count_tokens(self, body: JsonObject) -> int | None:
        """The size of a request's prompt, with the chat template."""
        return None

    def read_counters(self) -> Sample | None:
        return None

    def _flag(self, *names: str) -> str | None:
        """The last value of one of these flags in the launch command: the word that follows it."""
        value = None
        for word, following in zip(self.argv, [*self.argv[1:], ""], strict=False):
            name, equals, attached = word.partition("=")
            if name.replace("_", "-") in names:
                value = attached if equals else following
        return value

    def _has_flag(self, *names: str) -> bool:
        return self._flag(*names) is not None

    def _call(self, route: str, body: object = None, timeout_s: float | None = None) -> Answer:
        return self.client.call(self.client.address.root + route, body, timeout_s)

    def _scrape(self, *prefixes: str, route: str = "/metrics") -> tuple[Metrics, Answer]:
        answer = self._call(route, timeout_s=COUNTER_TIMEOUT_S)
        page = answer.body if answer.status == 200 else b""
        return Metrics(page, prefixes), answer

    def _count_at_tokenize(self, body: JsonObject) -> int | None:
        """vLLM's and SGLang's route. The reply lists every token, so only its count is parsed."""
        keys = ("model", "messages", "prompt", "chat_template_kwargs", "tools")
        asked = {key: body[key] for key in keys if key in body}
        answer = self._call("/tokenize", asked, TOKENIZE_TIMEOUT_S)
        count = re.search(rb'"count"\s*:\s*(\d{1,12})', answer.body)
        return as_count(count[1]) if count and answer.status == 200 else None
