"""OpenAI's embeddings route."""

from collections.abc import Sequence

from llmload.base.jsonvalue import JsonObject
from llmload.model.endpoints import EMBEDDINGS
from llmload.model.jobs import Call
from llmload.protocols.api import Api


def inputs_in(body: JsonObject) -> int:
    """An input is a text, or a list of token ids."""
    given = body["input"]
    return len(given) if isinstance(given, list) and not isinstance(given[0], int) else 1


def batch_fields(texts: Sequence[str]) -> JsonObject:
    return {"input": list(texts)}


class EmbeddingsApi(Api):
    endpoint = EMBEDDINGS
    reply_form = "vectors"
    prompt_field = "input"

    def prompt_fields(
        self, messages: Sequence[JsonObject], chat_fields: JsonObject | None = None
    ) -> JsonObject:
        return batch_fields([super().prompt_fields(messages)["input"]])

    def allowed_length(self, max_tokens: int) -> int:
        return 0

    def _optional_fields(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        return {}

    def _required_fields(self, max_tokens: int) -> JsonObject:
        return {}

    def call(self, body: JsonObject) -> Call:
        return self._call._replace(inputs=inputs_in(body))
