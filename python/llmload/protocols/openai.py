"""OpenAI's chat and completions routes, with only the fields that this server accepts."""

from collections.abc import Callable, Sequence

from llmload.base.jsonvalue import JsonObject
from llmload.model.server import OptionalFields
from llmload.protocols.constraints import has_grammar

_CHAT_ROUTE = "/chat/completions"
_COMPLETIONS_ROUTE = "/completions"


def endpoint_named_by(url_path: str) -> str:
    is_completions = url_path.endswith(_COMPLETIONS_ROUTE) and not url_path.endswith(_CHAT_ROUTE)
    return "completions" if is_completions else "chat"


class OpenAiApi:
    def __init__(
        self,
        endpoint: str,
        model: str,
        optional: OptionalFields,
        extra_body: JsonObject,
        path_of: Callable[[str], str],
    ) -> None:
        """`path_of` gives the server's path for one of this API's routes."""
        self.endpoint = endpoint
        #: Whether the server wraps a prompt in a chat template.
        self.has_template = endpoint == "chat"
        #: The optional fields that the server refused.
        self.refused: set[str] = set()
        #: The least `max_tokens` that the server accepts.
        self.least_tokens = 1
        #: False once a reply has come without the token ids that it was asked for.
        self.ids_come = True
        self._model = model
        self._optional = optional
        self._extra_body = extra_body
        self._chat_path = path_of(_CHAT_ROUTE)
        self._completions_path = path_of(_COMPLETIONS_ROUTE)

    def prompt_fields(
        self, messages: Sequence[JsonObject], chat_fields: JsonObject | None = None
    ) -> JsonObject:
        """`chat_fields`, such as tools, go only where there are messages."""
        if self.has_template:
            return {**(chat_fields or {}), "messages": messages}
        return {"prompt": "\n\n".join(str(message["content"]) for message in messages)}

    def allowed_length(self, max_tokens: int) -> int:
        return max(max_tokens, self.least_tokens)

    def can_force(self, own: JsonObject) -> bool:
        """Whether a request with these fields can be made to reach its full length."""
        return not has_grammar(own | self._extra_body)

    def body(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        """`own` holds the prompt, and any other fields that the request brings."""
        optional = dict(self._optional.counting)
        can_force = self.can_force(own)
        if forced and can_force:
            optional |= self._optional.forcing
        # One token cannot go missing, and the cure can be costly: vLLM's echoes the whole prompt.
        if forced and max_tokens > 1 and "messages" in own:
            optional |= self._optional.revealing
        if self.counts_by_ids:
            optional["stream_options"] = {"include_usage": True}
            optional |= self._optional.revealing if max_tokens > 1 else {}
        length_field = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        ours = {"model": self._model, length_field: self.allowed_length(max_tokens), "stream": True}
        accepted = self._accepted(optional)
        ours |= accepted

        body = {**own, **ours, **self._extra_body}
        users_options = self._extra_body.get("stream_options")
        if "stream_options" in ours and isinstance(users_options, dict):
            body["stream_options"] = accepted["stream_options"] | users_options
        if not can_force:
            body.pop("ignore_eos", None)
        # A null in --extra-body takes a field out.
        return {name: value for name, value in body.items() if value is not None}

    @property
    def counts_by_ids(self) -> bool:
        """Whether each chunk's token ids take the place of a running usage."""
        asked = self._optional.revealing
        is_sent = all(
            name not in self.refused and self._extra_body.get(name, True) for name in asked
        )
        return self._optional.revealing_counts and self.ids_come and is_sent

    def _accepted(self, fields: JsonObject) -> JsonObject:
        return {
            name: self._accepted(value) if isinstance(value, dict) else value
            for name, value in fields.items()
            if name not in self.refused
        }

    def path(self, body: JsonObject) -> str:
        """A batch file's bodies go each to its own route, whatever the endpoint."""
        return self._chat_path if "messages" in body else self._completions_path

    def droppable_fields(self) -> list[str]:
        """Those that we would miss least come first. The user's own are never dropped."""
        own_counts = [name for name in self._optional.counting if name != "stream_options"]
        names = [
            *self._optional.revealing,
            *own_counts,
            "continuous_usage_stats",
            *self._optional.forcing,
            "stream_options",
            "max_tokens",
        ]
        return [name for name in names if name not in self._extra_body]

    def refusal_notes(self) -> list[str]:
        notes = []
        if "max_tokens" in self.refused:
            notes.append("The server refuses max_tokens, so requests have max_completion_tokens.")
        dropped = sorted(self.refused - {"max_tokens"})
        if dropped:
            notes.append(f"The server refuses {', '.join(dropped)}, so requests go without.")
        if self.least_tokens > 1:
            least = f"{self.least_tokens:,}"
            notes.append(
                f"The server refuses replies of under {least} tokens, "
                f"so a request that would ask for fewer asks for {least}."
            )
        if not self.can_force({}):
            notes.append(
                "--extra-body holds replies to a format, so their length is a cap, not forced."
            )
        return notes
