"""The user's message, from a row that holds it in several fields, as Alpaca's rows do."""

import json
import re
from collections.abc import Collection
from itertools import cycle
from string import ascii_uppercase

from llmload.workloads.files.fields import Fields, nested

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
#: A shorter part may be inside another by chance.
_SHORTEST_COPY_CHARS = 16


def user_message(fields: Fields) -> str:
    """Empty if the row has nothing to ask."""
    parts = {}
    for name in fields.present(_IN_ORDER):
        if fields.peek(name) is None:
            fields.used.add(name)
        else:
            parts[name] = as_text(fields.peek(name))
    asking = [name for name in PROMPT_NAMES if name in parts]
    if not asking:
        return ""
    if not isinstance(fields.peek(asking[0]), str):
        raise fields.row.place.error("the prompt is not text")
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
    choices = nested(fields.take(_CHOICE_LISTS))
    if choices is None:
        columns = _choice_columns(fields.row.values)
        choices = [choice for name in columns if (choice := fields.take([name])) is not None]
    if isinstance(choices, dict) and isinstance(choices.get("text"), list):
        choices = choices["text"]
    if isinstance(choices, dict):
        labelled = list(choices.items())
    elif isinstance(choices, list):
        texts = [one.get("text", one) if isinstance(one, dict) else one for one in choices]
        labelled = list(zip(cycle(ascii_uppercase), texts))
    else:
        return as_text(choices)
    return "\n".join(f"{label}. {as_text(text)}" for label, text in labelled)


def _choice_columns(names: Collection[str]) -> list[str]:
    columns = sorted(filter(_CHOICE_COLUMN.fullmatch, names))
    # `a` beside `q` is the answer.
    return columns if len(columns) > 1 else []
