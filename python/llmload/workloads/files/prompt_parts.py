"""The user's message, from a row that holds it in several fields, as Alpaca's rows do."""

import json
import re
from functools import lru_cache
from itertools import cycle
from string import ascii_uppercase

from llmload.workloads.files.fields import Fields, nested
from llmload.workloads.files.row import plain_name

#: A prompt that may be whole.
_WHOLE = ("prompt", "prompts", "prompttext", "userprompt", "usermessage")
_INSTRUCTIONS = ("instruction",)
_MATERIAL = (
    *("context", "contexts", "background", "passage", "passages", "paragraph", "story"),
    *("document", "documents", "article"),
)
_INPUTS = ("input", "inputs", "inputtext")
_QUESTIONS = ("question", "questiontext", "query", "problem")
#: The prompt, the material for one, or a copy of the whole row with its answer.
_TEXT = "text"
#: A row with any of these has a prompt.
PROMPT_NAMES = (*_WHOLE, *_INSTRUCTIONS, *_QUESTIONS, *_INPUTS, _TEXT)
_IN_ORDER = (*_WHOLE, *_INSTRUCTIONS, *_MATERIAL, _TEXT, *_INPUTS, *_QUESTIONS)

_CHOICE_LISTS = ("choices", "options", "answerchoices", "endings")
_CHOICE_COLUMN = re.compile(r"(?:option|choice|op)?[a-j]|(?:option|choice)\d")
#: Such a `context` is a size or a list of ids.
_ONLY_NUMBERS = re.compile(r"[\d\s.,\[\]]+")
#: A shorter part may be inside another by chance.
_SHORTEST_COPY_CHARS = 16


def user_message(fields: Fields) -> str:
    """Empty if the row has nothing to ask."""
    parts = {}
    for name in fields.present(_IN_ORDER):
        value = fields.peek(name)
        if value is None:
            fields.used.add(name)
        elif not (name in _MATERIAL and _ONLY_NUMBERS.fullmatch(as_text(value))):
            parts[name] = as_text(value)
    asking = [name for name in PROMPT_NAMES if name in parts]
    if not asking:
        return ""
    while not isinstance(fields.peek(asking[0]), str):
        # Such as the number of a `problem`, beside its `text`. It stays unused.
        name = asking.pop(0)
        if name == "prompt" or not asking:
            raise fields.row.place.error("the prompt is not text")
        del parts[name]
    if len(parts) > 1:
        parts = {name: parts[name] for name in parts if not _is_copy(name, parts, asking[0])}
    fields.used.update(parts)
    return "\n\n".join(filter(None, [*parts.values(), _choices(fields)]))


def _is_copy(name: str, parts: dict[str, str], main: str) -> bool:
    if name == main:
        return False
    if name == _TEXT:
        return main in _WHOLE or parts[main].strip() in parts[name]
    part = parts[name].strip()
    is_in_whole = main in _WHOLE and len(part) >= _SHORTEST_COPY_CHARS and part in parts[main]
    return is_in_whole or part == parts[main].strip()


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False)


def _choices(fields: Fields) -> str:
    for name in fields.present(_CHOICE_LISTS):
        choices = nested(fields.peek(name)) or ""
        text = choices if isinstance(choices, str) else _lettered(choices)
        if text is not None:
            fields.used.add(name)
        if text:
            return text
    columns = _choice_columns(tuple(fields.row.names))
    given = [choice for name in columns if (choice := fields.take([name])) is not None]
    return _lettered(given) or ""


def _lettered(choices: object) -> str | None:
    """None for what only has the name, as a request's `options` and a reply's `choices` do."""
    if isinstance(choices, dict) and all(len(label) == 1 for label in choices):
        return "\n".join(f"{label}. {as_text(text)}" for label, text in choices.items())
    if isinstance(choices, dict):
        choices = choices.get("text")
    if not isinstance(choices, list):
        return None
    lines = []
    for letter, choice in zip(cycle(ascii_uppercase), choices):
        if isinstance(choice, dict) and choice.keys() - {"label"} != {"text"}:
            return None
        lines.append(f"{letter}. {as_text(choice['text'] if isinstance(choice, dict) else choice)}")
    return "\n".join(lines)


@lru_cache(maxsize=64)
def _choice_columns(spelled: tuple[str, ...]) -> list[str]:
    """By plain name. Bare small letters are choices only beside a question."""
    names = {plain_name(name): name for name in spelled}
    has_question = not names.keys().isdisjoint(_QUESTIONS)
    columns = sorted(
        name
        for name in filter(_CHOICE_COLUMN.fullmatch, names)
        if len(name) > 1 or has_question or names[name].isupper()
    )
    return columns if len(columns) > 1 and columns[0].endswith(("a", "0", "1")) else []
