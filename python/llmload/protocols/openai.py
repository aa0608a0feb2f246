"""OpenAI's chat and completions routes."""

from llmload.base.jsonvalue import JsonObject
from llmload.model.endpoints import CHAT, COMPLETIONS, Endpoint
from llmload.model.jobs import Call
from llmload.protocols.api import Api


class _ChunksApi(Api):
    reply_form = "chunks"

    @property
    def counts_by_ids(self) -> bool:
        asked = self._optional.revealing
        is_sent = all(
            name not in self.refused and self._extra_body.get(name, True) for name in asked
        )
        return self._optional.revealing_counts and self.ids_come and is_sent

    def _optional_fields(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        optional = dict(self._optional.counting)
        if forced and self.is_free_text(own):
            optional |= self._optional.forcing
        # One token cannot go missing, and the cure can be costly: vLLM's echoes the whole prompt.
        if forced and max_tokens > 1 and "messages" in own:
            optional |= self._optional.revealing
        if self.counts_by_ids:
            optional["stream_options"] = {"include_usage": True}
            optional |= self._optional.revealing if max_tokens > 1 else {}
        return optional

    def _required_fields(self, max_tokens: int) -> JsonObject:
        length_field = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        return {length_field: self.allowed_length(max_tokens), "stream": True}

    def adopt(self, body: JsonObject, written_for: Endpoint) -> tuple[JsonObject, list[str]]:
        """A batch file's bodies go each to its own one of the two routes."""
        return body, []

    def call(self, body: JsonObject) -> Call:
        own = CHAT if "messages" in body else COMPLETIONS
        if own is self.endpoint:
            return self._call
        return self._call._replace(route=own.route)

    def _droppable_fields(self) -> list[str]:
        own_counts = [name for name in self._optional.counting if name != "stream_options"]
        return [
            *self._optional.revealing,
            *own_counts,
            "continuous_usage_stats",
            *self._optional.forcing,
            "stream_options",
            "max_tokens",
        ]

    def notes(self) -> list[str]:
        renamed = "The server refuses max_tokens, so requests have max_completion_tokens."
        return [*([renamed] if "max_tokens" in self.refused else []), *super().notes()]


class ChatApi(_ChunksApi):
    endpoint = CHAT
    prompt_field = "messages"


class CompletionsApi(_ChunksApi):
    endpoint = COMPLETIONS
    prompt_field = "prompt"
