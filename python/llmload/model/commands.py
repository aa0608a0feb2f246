"""A command with places, such as `vllm serve --port {port}`. No shell ever reads it."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from msgspec import Struct

PORT = "port"
NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
_PLACE = re.compile(rf"\{{({NAME})\}}")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "docker-compose", "podman-compose")
_STARTS_A_CONTAINER = {"run", "up", "start"}


def split_words(text: str) -> list[str]:
    """As a shell would, with lines that end in a backslash joined."""
    if "\0" in text:
        raise ValueError("a command cannot hold a null character")
    try:
        return shlex.split(re.sub(r"\\\r?\n", " ", text))
    except ValueError:
        # The text is not quoted back: it may hold a key.
        raise ValueError("a quote is never closed, or a backslash ends the text") from None


def places_in(text: str) -> list[str]:
    return _PLACE.findall(text)


def fill_text(text: str, values: Mapping[str, str]) -> str:
    """Braces around any other name stay, so that JSON passes through."""
    return _PLACE.sub(lambda place: values.get(place[1], place[0]), text)


def _is_json_document(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _as_words(value: str, folder: Path) -> list[str]:
    """Splitting would take the quotes out of JSON, and cut a file's name at its spaces."""
    is_one_word = _is_json_document(value) or os.path.lexists(folder / _with_home(value))
    return [value] if value and is_one_word else split_words(value)


def _with_home(word: str) -> str:
    """Where a shell would put it: at the start of a word, or of a variable's value."""
    return re.sub(rf"^((?:{_ASSIGNMENT.pattern})?)~(?=/)", lambda at: f"{at[1]}{Path.home()}", word)


class Command(Struct, frozen=True):
    text: str
    #: Where it runs, and so what its paths are relative to.
    folder: str

    @property
    def words(self) -> list[str]:
        return split_words(self.text)

    @property
    def path(self) -> Path:
        return Path(_with_home(f"{self.folder}/"))

    def filled(self, values: Mapping[str, str]) -> list[str]:
        """A place that is a whole word may become several words, or none."""
        words = []
        for word in self.words:
            place = _PLACE.fullmatch(word)
            if place and place[1] in values:
                try:
                    words += _as_words(values[place[1]], self.path)
                except ValueError as error:
                    raise ValueError(
                        f"a value of {place[1]} is split into words, and {error}"
                    ) from None
            else:
                words.append(fill_text(word, values))
        return [_with_home(word) for word in words]


def split_environment(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The leading `NAME=VALUE` words, and the program with its arguments."""
    variables: dict[str, str] = {}
    for position, word in enumerate(words):
        if not _ASSIGNMENT.match(word):
            return variables, list(words[position:])
        name, _, value = word.partition("=")
        variables[name] = value
    return variables, []


def starts_a_container(words: Sequence[str]) -> bool:
    """Also behind sudo, env, ssh or a shell."""
    pieces = " ".join(words).split()
    from_the_tool = dropwhile(lambda piece: Path(piece).name not in _CONTAINER_TOOLS, pieces)
    return not _STARTS_A_CONTAINER.isdisjoint(from_the_tool)
