"""The kinds of value that only `tune` has: commands, and what to vary in them."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from llmload.base.shell import shareable_path
from llmload.model.commands import NAME, PORT, Command, split_words
from llmload.model.goals import Goal
from llmload.model.settings.kinds import Kind, wrong_type
from llmload.model.tuning import SERVE

_VARY_EXAMPLE = "batch=2048,8192"
_SHELL_SYNTAX = re.compile(r"^(?:[|&;]{1,2}|\d?[<>].*|#.*)$|\$[{(]?[A-Za-z_]+")
_FROM_A_WEB_PAGE = re.compile("[\u00a0\u2018\u2019\u201c\u201d]")
_SHELLS = {"sh", "bash", "zsh", "dash", "ssh"}


def _read_command(value: object, folder: Path | None = None) -> Command:
    """Its text, its words, or what `tune.json` keeps of it."""
    if isinstance(value, Command):
        return value
    if isinstance(value, Mapping):
        try:
            return msgspec.convert(value, Command)
        except msgspec.ValidationError:
            raise wrong_type(value, "a command") from None
    if isinstance(value, list | tuple):
        for word in value:
            if not isinstance(word, str | int | float | os.PathLike):
                raise wrong_type(word, "text for each word")
        value = shlex.join(map(str, value))
    if not isinstance(value, str):
        raise wrong_type(value, "a command")
    if not split_words(value):
        raise ValueError("it is empty; give a command")
    return Command(value, shareable_path(folder or Path.cwd()))


def _read_commands(value: object, folder: Path | None = None) -> list[Command]:
    given = value if isinstance(value, list | tuple) else [value]
    commands = [_read_command(one, folder) for one in given]
    if not commands:
        raise ValueError("the list is empty; give a command")
    if len({tuple(command.words) for command in commands}) < len(commands):
        raise ValueError("one command is given twice; --repeat launches it again")
    return commands


def _doubt_command(value: object) -> str | None:
    for command in _read_commands(value):
        if _FROM_A_WEB_PAGE.search(command.text):
            return "has a no-break space or a curly quote, which is taken as text. Type it again"
        if _SHELLS.isdisjoint(Path(word).name for word in command.words):
            found = next(filter(None, map(_SHELL_SYNTAX.search, command.words)), None)
            if found:
                return (
                    f"runs with no shell, so the program gets its {found[0][0]!r} as text. "
                    "For a shell, write sh -c '...'"
                )
    return None


def _as_text(value: object) -> str:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def _split_at_commas(name: str, text: str) -> list[str]:
    values = [value.strip() for value in text.split(",")]
    for value in values:
        if value.count("{") != value.count("}") or value.count("[") != value.count("]"):
            raise ValueError(
                f"a comma cuts a value of {name} in two; values with commas go in a list, "
                f"in a --config file: vary.{name} = ['a,b', 'c']"
            )
    return values


def _named_values(value: object) -> Iterable[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [(str(name), values) for name, values in value.items()]
    named = []
    for pair in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(pair, str) or "=" not in pair:
            raise ValueError(f"write each one like {_VARY_EXAMPLE}")
        name, _, values = pair.partition("=")
        named.append((name.strip(), values))
    return named


def _read_varied(value: object) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for name, given in _named_values(value):
        if not re.fullmatch(NAME, name):
            raise ValueError(
                f"{name[:60]!r} cannot name a place; use letters, digits, - and _, "
                f"and begin with a letter, like {_VARY_EXAMPLE}"
            )
        if name in (PORT, SERVE):
            raise ValueError(f"llmload uses the name {name} itself; choose another")
        if name in varied:
            raise ValueError(f"{name} is given twice; list all its values once")
        if isinstance(given, str):
            values = _split_at_commas(name, given)
        elif isinstance(given, Iterable) and not isinstance(given, Mapping):
            values = [_as_text(one) for one in given]
        else:
            values = [_as_text(given)]
        if not values:
            raise ValueError(f"{name} has no values; write it like {_VARY_EXAMPLE}")
        if len(set(values)) < len(values):
            raise ValueError(f"{name} has one value twice; --repeat launches it again")
        if any("\0" in one for one in values):
            raise ValueError(f"a value of {name} holds a null character")
        varied[name] = values
    return varied


def _doubt_thousands(value: object) -> str | None:
    for name, given in _named_values(value):
        number = isinstance(given, str) and re.search(r"(?<![\w.])\d{1,3},0\d\d\b", given)
        if number:
            return f"reads {number[0]} as two values of {name}. For one, leave out the comma"
    return None


def _figure_of(goal: Goal | None) -> str | None:
    return goal.figure if goal else None


def goal(*, is_minimised: bool) -> Kind:
    return Kind(partial(Goal.parse, is_minimised=is_minimised), "FIGURE", to_stored=_figure_of)


COMMAND = Kind(_read_command, "COMMAND", from_file=_read_command, to_stored=msgspec.to_builtins)
COMMANDS = Kind(
    _read_commands,
    "COMMAND",
    _doubt_command,
    from_file=_read_commands,
    to_stored=msgspec.to_builtins,
    is_repeatable=True,
)
VARIED = Kind(_read_varied, "NAME=A,B", _doubt_thousands, is_repeatable=True)
