"""A row's conversation, as chat messages and as the turns that a user takes."""

from itertools import cycle

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.protocols.chat_form import text_part
from llmload.workloads.files.anthropic_form import chat_messages
from llmload.workloads.files.fields import Fields, Omission
from llmload.workloads.files.row import QUOTED_CHARS, by_plain_name, is_null, plain_name

_SPEAKERS = {
    "user": ("user", "human", "prompter"),
    "system": ("system", "developer"),
    "assistant": (
        *("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"),
        # What a tool said belongs to the reply, which the server's own will replace.
        *("tool", "function", "functioncall", "observation"),
    ),
}
_ROLE_OF_SPEAKER = {speaker: role for role in _SPEAKERS for speaker in _SPEAKERS[role]}
_SPEAKER_KEYS = ("from", "role")
_CONTENT_KEYS = ("value", "content", "text")
#: These need no respelling.
_USUAL_KEYS = frozenset((*_SPEAKER_KEYS, *_CONTENT_KEYS))
_OTHER_API_ROLES = ("developer", "tool", "function")


def is_message(item: object) -> bool:
    if not isinstance(item, dict):
        return False
    speaker = item.get("role") or item.get("from")
    if not (isinstance(speaker, str) and plain_name(speaker) in _ROLE_OF_SPEAKER):
        return False
    return "content" in item or "value" in item or "tool_calls" in item


def read_messages(fields: Fields, items: list[object], *, keep: bool = False) -> list[JsonObject]:
    """With `keep`, well-formed messages stay as they are, tool calls and all."""
    messages: list[JsonObject] = []
    for item in items:
        if not isinstance(item, dict):
            raise _malformed(fields)
        message = _message(fields, item)
        has_api_role = item.get("role") in (message["role"], *_OTHER_API_ROLES)
        if keep and has_api_role and (item.get("content") is not None or item.get("tool_calls")):
            messages += chat_messages(item)
            continue
        if not _USUAL_KEYS.issuperset(item):
            for name, value in item.items():
                if plain_name(name) not in _USUAL_KEYS and not is_null(value):
                    fields.leave_inside("a message", name)
        if message["content"] is not None or not keep:
            messages.append(message)
    return messages


def _malformed(fields: Fields) -> UsageError:
    return fields.row.place.error("a message lacks `from` and `value`, or `role` and `content`")


def _message(fields: Fields, item: JsonObject) -> JsonObject:
    values = item if _USUAL_KEYS.issuperset(item) else by_plain_name(item)
    speaker = next((values[key] for key in _SPEAKER_KEYS if values.get(key)), None)
    content = next((values[key] for key in _CONTENT_KEYS if values.get(key) is not None), None)
    is_empty = content is None and (
        len(values) == 1 or not values.keys().isdisjoint(("toolcalls", *_CONTENT_KEYS))
    )
    if not isinstance(speaker, str) or not (is_empty or isinstance(content, str | list)):
        raise _malformed(fields)
    role = _ROLE_OF_SPEAKER.get(plain_name(speaker))
    if role is None:
        raise fields.row.place.error(
            f"a message is from {speaker[:QUOTED_CHARS]!r}, which is no known role",
            "Use user, assistant or system",
        )
    return {"role": role, "content": content}


def read_history(fields: Fields, history: list[object]) -> list[JsonObject]:
    """What was said before a row's prompt: pairs of the user's text and the reply, or messages."""
    if all(isinstance(said, str) for said in history):
        history = [history]
    items: list[object] = []
    for entry in history:
        if isinstance(entry, list):
            sides = zip(cycle(("user", "assistant")), entry)
            items += [{"role": role, "content": text} for role, text in sides]
        elif isinstance(entry, dict) and by_plain_name(entry).keys().isdisjoint(_SPEAKER_KEYS):
            items += [{"role": role, "content": text} for role, text in entry.items()]
        else:
            items.append(entry)
    return read_messages(fields, items, keep=True)


def read_turns(fields: Fields, items: list[object]) -> list[list[JsonObject]]:
    """From a list in which each item that names no speaker is a turn of the user's."""
    said = [
        {"role": "user"} | (item if isinstance(item, dict) else {"content": item}) for item in items
    ]
    return user_turns(fields, read_messages(fields, [*said]), joins=False)


def user_turns(
    fields: Fields, messages: list[JsonObject], *, joins: bool = True
) -> list[list[JsonObject]]:
    """The messages that each turn adds, without the replies. Each turn ends with the user's.

    With `joins`, only a reply ends a turn.
    """
    turns: list[list[JsonObject]] = []
    turn: list[JsonObject] = []
    for message in messages:
        is_reply = message["role"] == "assistant"
        if is_reply:
            fields.omissions.add(Omission.REPLIES)
        if _ends_with_user(turn) and (is_reply or not joins):
            turns.append(turn)
            turn = []
        if len(turns) > fields.most_turns:
            break
        if message["content"] and not is_reply:
            _add(turn, message)
    if _ends_with_user(turn):
        turns.append(turn)
    elif turn:
        fields.omissions.add(Omission.LAST_SYSTEM_MESSAGE)
    if len(turns) > fields.most_turns:
        fields.omissions.add(Omission.LATER_TURNS)
    return turns[: fields.most_turns]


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
        return [*content, text_part(text)]
    return f"{content}\n\n{text}"
