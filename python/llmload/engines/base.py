"""Any OpenAI-compatible server. An adapter adds what its engine can tell."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

from llmload.engines.prometheus import Metrics
from llmload.server.client import Answer, Client

COUNTER_TIMEOUT_S = 10.0
TOKENIZE_TIMEOUT_S = 300.0
_TOO_LONG = re.compile(
    r"maximum context length|exceeds the maximum allowed length|longer than the model|exceeds the available context"
    r"|context.length.exceeded|context window|(prompt|input) is too long|must be <= \d+|^HTTP 413",
    re.I,
)


@dataclass
class Facts:
    model: str
    name: str | None = None
    version: str | None = None
    model_path: str | None = None
    context_limit: int | None = None
    quantization: str | None = None
    revision: str | None = None
    backend: str | None = None
    build: str | None = None
    commit: str | None = None
    speculative: bool = False
    simulated: bool = False


@dataclass(frozen=True)
class Capacity:
    #: KV tokens in each data-parallel rank; empty when unknown.
    ranks: tuple[int, ...] = ()
    source: str | None = None
    block: int = 1
    slots: int | None = None
    #: False when `ranks` is only an upper bound.
    certain: bool = True
    #: Whether streams with one prompt hold it once.
    shares_prefix: bool = True

    @property
    def tokens(self) -> int | None:
        return sum(self.ranks) or None


@dataclass(frozen=True)
class Counters:
    """One reading, made at some moment between `sent_ns` and `received_ns`."""

    sent_ns: int
    received_ns: int
    running: int | None = None
    waiting: int | None = None
    kv_usage: float | None = None
    #: Only from a counter that moves with every step.
    generated_tokens: int | None = None
    #: Two values of `generated_tokens` can be subtracted only if their epochs are equal.
    epoch: int = 0
    cached_tokens: int | None = None
    preemptions: int | None = None
    draft_tokens: int | None = None
    accepted_tokens: int | None = None
    acceptance: float | None = None


def dig(value: Any, *path: str | int) -> Any:
    """A value inside a server's JSON, or None if it has another shape."""
    for step in path:
        try:
            value = value[step]
        except (KeyError, IndexError, TypeError):
            return None
    return value


def whole(value: Any) -> int | None:
    """A positive whole number, from a number or its text."""
    try:
        return int(value) if 0 < int(value) < 2**53 else None
    except (TypeError, ValueError, OverflowError):
        return None


def text(value: Any) -> str | None:
    return value[:300] if isinstance(value, str) and value else None


def objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


class Engine:
    name: ClassVar[str | None] = None
    repository: ClassVar[str | None] = None
    #: False for a gateway or a supervisor, whose own process says nothing of the hardware.
    runs_the_model_itself: ClassVar[bool] = False
    gauges_lag: ClassVar[bool] = False
    counter_skips_first_tokens: ClassVar[bool] = False
    #: Sent with every request, to get a running count of tokens.
    counting_fields: ClassVar[dict[str, Any]] = {
        "stream_options": {"include_usage": True, "continuous_usage_stats": True}
    }
    #: Sent when a reply must reach its full length.
    forcing_fields: ClassVar[dict[str, Any]] = {"ignore_eos": True}
    #: Sent with a forced chat reply, so that no parser or special token hides part of it.
    visibility_fields: ClassVar[dict[str, Any]] = {}

    def __init__(self, client: Client, model: str, card: dict[str, Any], argv: list[str]) -> None:
        """`card` is the model's entry in the model list, and `argv` the launch command, if known."""
        self.client, self.card, self.argv = client, card, argv
        names = ("max_model_len", "context_length", "max_context_length", "context_window")
        limit = next(filter(None, (whole(card.get(name)) for name in names)), None)
        self.facts = Facts(model, self.name, model_path=text(card.get("root")), context_limit=limit)
        self.capacity = Capacity()

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return True

    def inspect(self) -> None:
        """Fills in `facts` and `capacity`. It sends no load."""

    def inspect_loaded(self) -> None:
        """Adds what the server says only once a request has loaded the model."""

    def count_tokens(self, body: dict[str, Any]) -> int | None:
        """The size of a request's prompt, with the chat template."""
        return None

    def read_counters(self) -> Counters | None:
        return None

    def is_overflow(self, error: str) -> bool:
        """Whether a request failed because the KV cache was full."""
        return False

    def is_too_long(self, error: str) -> bool:
        return _TOO_LONG.search(error) is not None

    def _flag(self, *names: str) -> str | None:
        """The last value given to one of these flags in the launch command; empty for a bare flag."""
        value = None
        for word, following in zip(self.argv, [*self.argv[1:], ""], strict=False):
            name, equals, attached = word.partition("=")
            if name.replace("_", "-") in names:
                value = attached if equals else following
        return value

    def _scrape(self, *prefixes: str, route: str = "/metrics") -> tuple[Metrics, Answer]:
        answer = self.client.call(self.client.address.root + route, timeout_s=COUNTER_TIMEOUT_S)
        return Metrics(answer.body if answer.status == 200 else b"", prefixes), answer

    def _count_at_tokenize(self, body: dict[str, Any]) -> int | None:
        """vLLM's and SGLang's route. The reply lists every token, so only its count is parsed."""
        keys = ("model", "messages", "prompt", "chat_template_kwargs", "tools")
        asked = {key: body[key] for key in keys if key in body}
        answer = self.client.call(self.client.address.root + "/tokenize", asked, TOKENIZE_TIMEOUT_S)
        found = re.search(rb'"count"\s*:\s*(\d{1,12})', answer.body) if answer.status == 200 else None
        return whole(found[1]) if found else None
