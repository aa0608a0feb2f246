"""OpenAI's Responses route. A turn sends its whole history, and nothing is stored."""

import json
from collections.abc import Iterator, Sequence

from llmload.base.jsonvalue import JsonObject, as_objects, dig
from llmload.model.endpoints import RESPONSES
from llmload.protocols.api import Api
from llmload.protocols.chat_form import image_url_of, parts_of, text_of, tool_calls_of


def _part(part: JsonObject) -> JsonObject:
    if part.get("type") == "text":
        return {"type": "input_text", "text": part.get("text")}
    if part.get("type") == "image_url":
        detail = dig(part, "image_url", "detail") or "auto"
        return {"type": "input_image", "image_url": image_url_of(part), "detail": detail}
    return part


def _items(message: JsonObject) -> Iterator[JsonObject]:
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        call_id = message.get("tool_call_id") or "call_0"
        yield {"type": "function_call_output", "call_id": call_id, "output": text_of(message)}
    elif role != "assistant":
        parts = content if isinstance(content, str) else [*map(_part, parts_of(message))]
        yield {"role": role, "content": parts}
    else:
        if text := text_of(message):
            # llama.cpp refuses an assistant's message that lacks its type.
            yield {"type": "message", "role": role, "content": text}
        for call_id, name, arguments in tool_calls_of(message):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}


def _flattened(value: JsonObject) -> JsonObject:
    """Chat has `{"type": KIND, KIND: {...}}` where this API has one object."""
    inner = value.get(str(value.get("type")))
    return {"type": value["type"], **inner} if isinstance(inner, dict) else value


class ResponsesApi(Api):
    endpoint = RESPONSES
    must_state_cached = True
    reply_form = "responses"
    prompt_field = "input"
    length_field = "max_output_tokens"

    def opening_fields(self, messages: Sequence[JsonObject], chat_fields: JsonObject) -> JsonObject:
        fields: JsonObject = {}
        if tools := as_objects(chat_fields.get("tools")):
            fields["tools"] = list(map(_flattened, tools))
        if choice := chat_fields.get("tool_choice"):
            fields["tool_choice"] = _flattened(choice) if isinstance(choice, dict) else choice
        if isinstance(form := chat_fields.get("response_format"), dict):
            fields["text"] = {"format": _flattened(form)}
        return fields

    def items(self, messages: Sequence[JsonObject], *, are_first: bool) -> list[JsonObject]:
        return [item for message in messages for item in _items(message)]

    def _optional_fields(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        # A server that stored each reply would pay for that, and fill its memory.
        optional: JsonObject = {"store": False}
        if forced and self.is_free_text(own):
            optional |= self._optional.showing_special_tokens | self._optional.forcing
        return optional
