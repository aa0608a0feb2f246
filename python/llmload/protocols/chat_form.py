"""Chat messages, the form in which every prompt reaches an API's adapter."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from llmload.base.jsonvalue import JsonObject, as_objects, dig

#: The fields beside the messages that shape a prompt or its reply.
CHAT_FIELDS = ("tools", "tool_choice", "response_format")
SYSTEM_ROLES = ("system", "developer")
#: The type of an image's part in chat, and in the other APIs.
_IMAGE_TYPES = ("image_url", "input_image", "image")


def user_says(text: str) -> list[JsonObject]:
    return [{"role": "user", "content": text}]


def text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def image_part(url: object) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": url}}


def is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _IMAGE_TYPES


def image_url_of(part: JsonObject) -> Any:
    """Some files give the URL alone, and not an object that holds it."""
    return dig(part, "image_url", "url") or part.get("image_url")


def parts_of(message: JsonObject) -> list[JsonObject]:
    content = message.get("content") or []
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else text_part(str(part)) for part in parts]


def text_of(message: JsonObject) -> str:
    texts = (part.get("text") for part in parts_of(message))
    return "\n".join(text for text in texts if isinstance(text, str))


def text_of_all(messages: Iterable[JsonObject]) -> str:
    return "\n\n".join(map(text_of, messages))


def _images_of(messages: Iterable[object]) -> list[JsonObject]:
    """It reads the other APIs' messages too."""
    lists = (one.get("content") for one in messages if isinstance(one, dict))
    return [part for parts in lists if isinstance(parts, list) for part in filter(is_image, parts)]


def count_images(messages: Iterable[object]) -> int:
    return len(_images_of(messages))


def without_images(messages: Iterable[Any]) -> list[Any]:
    def text_alone(message: Any) -> Any:
        if not count_images([message]):
            return message
        return message | {"content": [one for one in message["content"] if not is_image(one)] or ""}

    return list(map(text_alone, messages))


def images_of_body(body: JsonObject) -> list[JsonObject]:
    """Of any API."""
    return [one for value in body.values() if isinstance(value, list) for one in _images_of(value)]


def body_without_images(body: JsonObject) -> JsonObject:
    return {
        name: without_images(value) if isinstance(value, list) else value
        for name, value in body.items()
    }


def with_images(messages: list[JsonObject], urls: Iterable[object]) -> list[JsonObject]:
    """They end the last message, so that a prefix of its text can still be shared."""
    *earlier, last = messages
    return [*earlier, last | {"content": [*parts_of(last), *map(image_part, urls)]}]


class ToolCall(NamedTuple):
    id: Any
    name: Any
    #: JSON, as text.
    arguments: Any


def tool_calls_of(message: JsonObject) -> Iterator[ToolCall]:
    for number, call in enumerate(as_objects(message.get("tool_calls"))):
        name, arguments = (dig(call, "function", field) for field in ("name", "arguments"))
        yield ToolCall(call.get("id") or f"call_{number}", name, arguments or "{}")
