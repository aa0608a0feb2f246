"""Request bodies, with only the fields that this server accepts."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from llmload.engines.base import Engine

#: Marks where the server's own reply goes in a later turn's body.
REPLY = "\x00reply\x00"
_REPLY_IN_JSON = json.dumps(REPLY)[1:-1]
Prompt = str | list[dict[str, Any]]


class Dialect:
    def __init__(self, engine: Engine, endpoint: str, extra_body: Mapping[str, Any]) -> None:
        self._engine, self._extra_body = engine, extra_body
        self.chat = endpoint == "chat"
        #: Optional fields that the server refused. `max_tokens` here means that it wants the newer name.
        self.refused: set[str] = set()

    def path(self, body: Mapping[str, Any]) -> str:
        client = self._engine.client
        return client.target(client.address.api + ("/chat/completions" if "messages" in body else "/completions"))

    def prompt_fields(self, prompt: Prompt) -> dict[str, Any]:
        if self.chat:
            return {"messages": [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt}
        return {"prompt": prompt if isinstance(prompt, str) else "\n\n".join(str(turn["content"]) for turn in prompt)}

    def body(self, own: Mapping[str, Any], max_tokens: int, *, forced: bool) -> dict[str, Any]:
        """`own` holds the prompt, and any other fields that the request brings."""
        engine = self._engine
        optional = dict(engine.counting_fields)
        if forced:
            optional |= engine.forcing_fields
        # One token cannot go missing, and the cure can be costly: vLLM's echoes the whole prompt.
        if forced and max_tokens > 1 and "messages" in own:
            optional |= engine.visibility_fields
        length = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        ours = {"model": engine.facts.model, length: max_tokens, "stream": True, **self._accepted(optional)}
        body = {**own, **ours, **self._extra_body}
        if "stream_options" in ours and isinstance(theirs := self._extra_body.get("stream_options"), dict):
            body["stream_options"] = ours["stream_options"] | theirs
        # A null in --extra-body takes a field out.
        return {name: value for name, value in body.items() if value is not None}

    def _accepted(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in fields.items() if name not in self.refused}
        return {name: self._accepted(value) if isinstance(value, dict) else value for name, value in kept.items()}

    @staticmethod
    def pieces(body: Mapping[str, Any]) -> list[str]:
        return json.dumps(body, separators=(",", ":")).split(_REPLY_IN_JSON)

    def negotiate(self, refusal: Callable[[], str | None]) -> str | None:
        """Drops fields until a request goes through. `refusal` sends one, and returns why it was refused.
        Returns the first refusal if nothing helps."""
        engine = self._engine
        counting = [name for name in engine.counting_fields if name != "stream_options"]
        # The ones that we would miss least come first.
        optional = [*engine.visibility_fields, *counting, "continuous_usage_stats", *engine.forcing_fields]
        optional = [name for name in (*optional, "stream_options", "max_tokens") if name not in self._extra_body]
        first = message = refusal()
        guessed = []
        while message is not None:
            if not (left := [name for name in optional if name not in self.refused]):
                self.refused.clear()
                return first
            named = [name for name in left if re.search(rf"\b{name}\b", message)]
            self.refused.add(dropped := (named or left)[0])
            if len(named) != 1:
                guessed.append(dropped)
            message = refusal()
        for name in guessed:
            self.refused.remove(name)
            if refusal() is not None:
                self.refused.add(name)
        return None
