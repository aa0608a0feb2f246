"""A row's tools, calls and results in Anthropic's form, put in chat's."""

import json
from collections.abc import Iterator

from llmload.base.jsonvalue import JsonObject
from llmload.protocols.chat_form import parts_of, text_of


def chat_messages(message: JsonObject) -> Iterator[JsonObject]:
    """Calls stand beside a message's content, and each result is a message of its own."""
    parts = parts_of(message)
    calls = [_call(part) for part in parts if part.get("type") == "tool_use"]
    results = [_result(part) for part in parts if part.get("type") == "tool_result"]
    if not (calls or results):
        yield message
        return
    yield from results
    rest = [part for part in parts if part.get("type") not in ("tool_use", "tool_result")]
    if rest or calls:
        yield message | {"content": rest or None} | ({"tool_calls": calls} if calls else {})


def _call(block: JsonObject) -> JsonObject:
    function = {"name": block.get("name"), "arguments": json.dumps(block.get("input") or {})}
    return {"id": block.get("id"), "type": "function", "function": function}


def _result(block: JsonObject) -> JsonObject:
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": text_of(block)}


def chat_function(tool: JsonObject) -> JsonObject:
    return {"parameters" if name == "input_schema" else name: value for name, value in tool.items()}
