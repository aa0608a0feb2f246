"""A row's conversation, as chat messages and as the turns that a user takes."""

from llmload.base.jsonvalue import JsonObject
from llmload.workloads.files.row import QUOTED_CHARS, Place, by_plain_name, plain_name

_SPEAKERS = {
    "user": ("user", "human"),
    "system": ("system", "developer"),
    "assistant": (
        *("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"),
        # What a tool said belongs to the reply, which the server's own will replace.
        *("tool", "function", "functioncall", "observation"),
    ),
}
_ROLE_OF_SPEAKER = {speaker: role for role in _SPEAKERS for speaker in _SPEAKERS[role]}
#: These need no respelling.
_USUAL_KEYS = frozenset(("from", "value", "role", "content"))
_OTHER_API_ROLES = ("developer", "tool", "function")


def read_messages(place: Place, items: object, *, keep: bool = False) -> list[JsonObject]:
    """With `keep`, well-formed messages stay as they are, tool calls and all."""
    if not isinstance(items, list):
        raise place.error("its messages are not a list")
    messages = []
    for item in items:
        message = _message(place, item)
        is_kept = keep and item.get("role") in (message["role"], *_OTHER_API_ROLES)
        messages.append(item if is_kept else message)
    return messages


def _message(place: Place, item: object) -> JsonObject:
    values: dict[str, object] = {}
    if isinstance(item, dict):
        values = item if _USUAL_KEYS.issuperset(item) else by_plain_name(item)
    speaker = values.get("from", values.get("role"))
    content = values.get("value", values.get("content"))
    says_something = isinstance(content, (str, list)) or "toolcalls" in values
    if not isinstance(speaker, str) or not says_something:
        raise place.error("a message lacks `from` and `value`, or `role` and `content`")
    role = _ROLE_OF_SPEAKER.get(plain_name(speaker))
    if role is None:
        raise place.error(
            f"a message is from {speaker[:QUOTED_CHARS]!r}, which is no known role",
            "Use user, assistant or system",
        )
    return {"role": role, "content": content}


def user_turns(messages: list[JsonObject], most_turns: int) -> list[list[JsonObject]]:
    """The messages that each turn adds, without the replies. Each turn ends with the user's."""
    turns: list[list[JsonObject]] = []
    turn: list[JsonObject] = []
    for message in messages:
        if message["role"] == "assistant":
            if _ends_with_user(turn):
                turns.append(turn)
                turn = []
            if len(turns) == most_turns:
                return turns
        elif message["content"]:
            _add(turn, message)
    if _ends_with_user(turn):
        turns.append(turn)
    return turns


def _ends_with_user(turn: list[JsonObject]) -> bool:
    return bool(turn) and turn[-1]["role"] == "user"


def _add(turn: list[JsonObject], message: JsonObject) -> None:
    if _ends_with_user(turn) and isinstance(message["content"], str):
        # Many chat templates refuse two user messages in a row.
        turn[-1] = {"role": "user", "content": _joined(turn[-1]["content"], message["content"])}
    else:
        turn.append(message)


def _joined(content: object, text: str) -> object:
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}"
