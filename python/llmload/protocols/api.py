"""What every API's adapter does. Prompts reach one as chat messages, whatever its own form."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.shell import with_home_variable
from llmload.model.endpoints import COMPLETIONS, Endpoint
from llmload.model.jobs import Call, ReplyForm
from llmload.model.server import OptionalFields
from llmload.protocols.chat_form import CHAT_FIELDS, text_of_all, user_says
from llmload.protocols.constraints import has_grammar

#: Every API that generates has these, by these names.
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k")


class Api(ABC):
    """It writes bodies with only the fields that this server accepts."""

    endpoint: ClassVar[Endpoint]
    reply_form: ClassVar[ReplyForm]
    #: The field of a body that holds the prompt.
    prompt_field: ClassVar[str]
    #: The field that limits a reply.
    length_field: ClassVar[str] = "max_tokens"
    #: Whether it has a way to ask that a reply reach its full length.
    forces_lengths: ClassVar[bool] = True
    #: Whether a reply's usage has its cached tokens even if the server does not count them.
    must_state_cached: ClassVar[bool] = False

    def __init__(self, model: str, optional: OptionalFields, extra_body: JsonObject) -> None:
        for name in (self.prompt_field, self.length_field):
            if name in extra_body:
                raise UsageError(f"--extra-body: llmload sets {name!r} itself. Leave it out.")
        self.model = model
        #: As records have it.
        self.shown_model = with_home_variable(model)
        #: The optional fields that the server refused.
        self.refused: set[str] = set()
        #: The least `max_tokens` that the server accepts.
        self.least_tokens = 1
        #: False once a reply has come without the token ids that it was asked for.
        self.ids_come = True
        self._optional = optional
        self._extra_body = extra_body
        self._call = Call(self.endpoint.route, self.reply_form, self.shown_model)

    @property
    def has_template(self) -> bool:
        """Whether the server wraps a prompt in a chat template."""
        return self.endpoint.has_messages

    @property
    def counts_by_ids(self) -> bool:
        """Whether each chunk's token ids take the place of a running usage."""
        return False

    def opening_fields(self, messages: Sequence[JsonObject], chat_fields: JsonObject) -> JsonObject:
        """What a conversation that starts with these messages has beside its list of them."""
        return chat_fields

    def items(self, messages: Sequence[JsonObject], *, are_first: bool) -> list[JsonObject]:
        """The messages as they stand in that list."""
        return list(messages)

    def prompt_fields(
        self, messages: Sequence[JsonObject], chat_fields: JsonObject | None = None
    ) -> JsonObject:
        """`chat_fields`, such as tools, go only where there are messages."""
        if not self.has_template:
            return {self.prompt_field: text_of_all(messages)}
        opening = self.opening_fields(messages, chat_fields or {})
        return {**opening, self.prompt_field: self.items(messages, are_first=True)}

    def adopt(self, body: JsonObject, written_for: Endpoint) -> tuple[JsonObject, list[str]]:
        """A batch file's body in this API's form, and the fields for which that has no place."""
        if written_for is self.endpoint:
            return body, []
        if written_for is COMPLETIONS and not isinstance(body["prompt"], str):
            raise UsageError(
                "--dataset has a prompt that is not one text, which only --endpoint completions "
                "can send. Give that."
            )
        messages = user_says(body["prompt"]) if written_for is COMPLETIONS else body["messages"]
        chat_fields = {name: body[name] for name in CHAT_FIELDS if body.get(name)}
        sampling = {name: body[name] for name in _SAMPLING_FIELDS if name in body}
        kept = {"messages", "prompt", *CHAT_FIELDS, *sampling}
        left_out = [name for name in body if name not in kept]
        return self.prompt_fields(messages, chat_fields) | sampling, left_out

    def allowed_length(self, max_tokens: int) -> int:
        return max(max_tokens, self.least_tokens)

    def is_free_text(self, own: JsonObject) -> bool:
        """Whether a request with these fields has a reply that could go on to any length."""
        return not has_grammar(own | self._extra_body)

    @abstractmethod
    def _optional_fields(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        """Those that the request would have, if the server refused none."""

    def _required_fields(self, max_tokens: int) -> JsonObject:
        return {self.length_field: self.allowed_length(max_tokens), "stream": True}

    def body(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        """`own` holds the prompt, and any other fields that the request brings."""
        accepted = self._accepted(self._optional_fields(own, max_tokens, forced=forced))
        ours = {"model": self.model, **self._required_fields(max_tokens), **accepted}
        body = {**own, **ours, **self._extra_body}
        for name, options in accepted.items():
            if isinstance(options, dict) and isinstance(self._extra_body.get(name), dict):
                body[name] = options | self._extra_body[name]
        if not self.is_free_text(own):
            body.pop("ignore_eos", None)
        # A null in --extra-body takes a field out.
        return {name: value for name, value in body.items() if value is not None}

    def _accepted(self, fields: JsonObject) -> JsonObject:
        return {
            name: self._accepted(value) if isinstance(value, dict) else value
            for name, value in fields.items()
            if name not in self.refused
        }

    def call(self, body: JsonObject) -> Call:
        return self._call

    def body_to_count(self, text: str) -> JsonObject:
        """A prompt of this text, as an engine's route for counting tokens takes it."""
        prompt = {"messages": user_says(text)} if self.has_template else {"prompt": text}
        body = {**prompt, "model": self.model, **self._extra_body}
        return {name: value for name, value in body.items() if value is not None}

    def _droppable_fields(self) -> list[str]:
        """Those that we would miss least come first."""
        return list(self._optional_fields({}, 2, forced=True))

    def droppable_fields(self) -> list[str]:
        """The user's own are never dropped."""
        return [name for name in self._droppable_fields() if name not in self._extra_body]

    def notes(self) -> list[str]:
        """What the report should say of how requests were written."""
        notes = []
        dropped = sorted(self.refused - {self.length_field})
        if dropped:
            notes.append(f"The server refuses {', '.join(dropped)}, so requests go without.")
        if self.least_tokens > 1:
            least = f"{self.least_tokens:,}"
            notes.append(
                f"The server refuses replies of under {least} tokens, "
                f"so a request that would ask for fewer asks for {least}."
            )
        if not self.is_free_text({}):
            notes.append(
                "--extra-body holds replies to a format, so their length is a cap, not forced."
            )
        return notes
