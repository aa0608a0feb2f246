"""Anthropic's Messages route."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from llmload.base.jsonvalue import JsonObject, as_objects, dig
from llmload.model.endpoints import MESSAGES
from llmload.protocols.api import Api
from llmload.protocols.chat_form import (
    SYSTEM_ROLES,
    ToolCall,
    image_url_of,
    parts_of,
    text_of,
    text_of_all,
    tool_calls_of,
)

_NOT_FORCED = "The Messages API cannot force a reply's length, so the model may end one sooner."
_NO_PARAMETERS = {"type": "object", "properties": {}}


def _block(part: JsonObject) -> JsonObject:
    if part.get("type") != "image_url":
        return part
    url = str(image_url_of(part))
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    heading, _, data = url.partition(",")
    media_type = heading.removeprefix("data:").partition(";")[0]
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool_use(call: ToolCall) -> JsonObject:
    arguments = call.arguments
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    given = arguments if isinstance(arguments, dict) else {"arguments": arguments}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def _message(message: JsonObject) -> JsonObject:
    """There are only two roles. A tool's result, or a late system message, is the user's."""
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        call_id = message.get("tool_call_id") or "call_0"
        content = [{"type": "tool_result", "tool_use_id": call_id, "content": text_of(message)}]
    elif message.get("tool_calls") or not isinstance(content, str):
        content = [*map(_block, parts_of(message)), *map(_tool_use, tool_calls_of(message))]
    return {"role": "assistant" if role == "assistant" else "user", "content": content}


def _tool(tool: JsonObject) -> JsonObject:
    function = tool.get("function")
    if not isinstance(function, dict):
        return tool
    described = {name: function[name] for name in ("name", "description") if name in function}
    return described | {"input_schema": function.get("parameters") or _NO_PARAMETERS}


def _tool_choice(choice: object) -> object:
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    name = dig(choice, "function", "name")
    return {"type": "tool", "name": name} if name else choice


def _leading_system(messages: Sequence[JsonObject]) -> list[JsonObject]:
    """Never the last message, as a request needs one."""
    return list(takewhile(lambda one: one.get("role") in SYSTEM_ROLES, messages[:-1]))


class MessagesApi(Api):
    endpoint = MESSAGES
    reply_form = "messages"
    prompt_field = "messages"
    forces_lengths = False

    def opening_fields(self, messages: Sequence[JsonObject], chat_fields: JsonObject) -> JsonObject:
        fields: JsonObject = {}
        if system := _leading_system(messages):
            blocks = [part for message in system for part in parts_of(message)]
            is_marked = any("cache_control" in block for block in blocks)
            fields["system"] = blocks if is_marked else text_of_all(system)
        if tools := as_objects(chat_fields.get("tools")):
            fields["tools"] = list(map(_tool, tools))
        if choice := chat_fields.get("tool_choice"):
            fields["tool_choice"] = _tool_choice(choice)
        form = chat_fields.get("response_format")
        if isinstance(form, dict) and form.get("type") != "text":
            schema = dig(form, "json_schema", "schema") or {"type": "object"}
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return fields

    def items(self, messages: Sequence[JsonObject], *, are_first: bool) -> list[JsonObject]:
        in_the_opening = len(_leading_system(messages)) if are_first else 0
        return list(map(_message, messages[in_the_opening:]))

    def _optional_fields(self, own: JsonObject, max_tokens: int, *, forced: bool) -> JsonObject:
        return {}

    def notes(self) -> list[str]:
        return [_NOT_FORCED, *super().notes()]
