"""The APIs that llmload speaks: where each one lies, and how it takes a key."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    name: str
    #: Under the API's base, such as `/v1`.
    route: str
    #: Whether a prompt is a conversation, with a chat template, tools and images.
    has_messages: bool = True
    generates: bool = True
    #: Where a key is looked for after LLMLOAD_API_KEY.
    key_variables: tuple[str, ...] = ("OPENAI_API_KEY",)
    #: A header that has the key too. Engines take only `Authorization`, so that is always sent.
    key_header: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


CHAT = Endpoint("chat", "/chat/completions")
COMPLETIONS = Endpoint("completions", "/completions", has_messages=False)
RESPONSES = Endpoint("responses", "/responses")
MESSAGES = Endpoint(
    "messages",
    "/messages",
    key_variables=("ANTHROPIC_API_KEY", "OPENAI_API_KEY"),
    key_header="x-api-key",
    headers={"anthropic-version": "2023-06-01"},
)
EMBEDDINGS = Endpoint("embeddings", "/embeddings", has_messages=False, generates=False)
#: By name. Chat comes before completions, whose route is the end of its own.
ENDPOINTS = {one.name: one for one in (CHAT, COMPLETIONS, RESPONSES, MESSAGES, EMBEDDINGS)}


def endpoint_at(path: str) -> Endpoint | None:
    """The one whose route ends a URL's path."""
    return next((one for one in ENDPOINTS.values() if path.rstrip("/").endswith(one.route)), None)
