"""Tags a dataset's row so that no cache knows it.

The tag follows any system message, which a server's users share, and so may stay cached.
"""

import secrets

from llmload.base.jsonvalue import JsonObject
from llmload.protocols.chat_form import SYSTEM_ROLES

_TAG_DIGITS = 8
#: For a prompt that is given as token ids: ordinary tokens in any vocabulary.
_TAG_IDS = range(100, 256)
_IDS_IN_A_TAG = 6


def _tag() -> str:
    """A number, which a model takes for an id. It owes nothing to --seed, so no run repeats it."""
    return f"[{secrets.randbelow(10**_TAG_DIGITS):0{_TAG_DIGITS}}] "


def tagged_body(body: JsonObject) -> JsonObject:
    """Of any API."""
    if isinstance(body.get("messages"), list) and body["messages"]:
        return body | {"messages": tagged_messages(body["messages"])}
    field = "input" if "input" in body else "prompt"
    prompt = body.get(field)
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], dict):
        return body | {field: tagged_messages(prompt, text_type="input_text")}
    return body | {field: _tagged_prompt(prompt)}


def tagged_messages(messages: list[JsonObject], text_type: str = "text") -> list[JsonObject]:
    with_content = [
        index
        for index, message in enumerate(messages)
        if isinstance(message, dict) and isinstance(message.get("content"), str | list)
    ]
    if not with_content:
        return messages
    own = (index for index in with_content if messages[index].get("role") not in SYSTEM_ROLES)
    first = next(own, with_content[0])
    tagged = messages[first] | {"content": _tagged_content(messages[first]["content"], text_type)}
    return [*messages[:first], tagged, *messages[first + 1 :]]


def _tagged_content(content: str | list[object], text_type: str) -> str | list[object]:
    if isinstance(content, str):
        return _tag() + content
    return [{"type": text_type, "text": _tag()}, *content]


def _tagged_prompt(prompt: object) -> object:
    """A completions prompt is a text, a list of token ids, or a list of either."""
    if isinstance(prompt, str):
        return _tag() + prompt
    if not isinstance(prompt, list):
        return prompt
    if prompt and isinstance(prompt[0], int):
        # The first may be the token that starts every text.
        tag = [secrets.choice(_TAG_IDS) for _ in range(_IDS_IN_A_TAG)]
        return [prompt[0], *tag, *prompt[1:]]
    return [_tagged_prompt(one) for one in prompt]
