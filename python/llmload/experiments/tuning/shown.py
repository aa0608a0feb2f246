"""A tuning's commands and values as they are stored and shown: with no secret."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from llmload.base.jsonvalue import JsonObject
from llmload.base.secrets import (
    REDACTED,
    Secrets,
    is_secret_flag,
    redact_by_look,
    secrets_in_command,
    secrets_in_environment,
)
from llmload.base.shell import join_command, program_names, split_command
from llmload.experiments.tuning.grid import Configuration
from llmload.model.commands import split_environment
from llmload.model.settings.tune import TuneSettings
from llmload.model.tuning import Values


def _varied_bystanders(configuration: Configuration, words: Sequence[str]) -> set[str]:
    """A flag may take several keys, but in `--api-key KEY {model}` the model is none."""
    values = set(configuration.values.values())
    after_a_word = {word for before, word in pairwise(words) if not is_secret_flag(before)}
    return {word for word in values & after_a_word if not secrets_in_command([word])}


def gather_secrets(grid: Sequence[Configuration], of_measuring: Iterable[str]) -> Secrets:
    found = {*secrets_in_environment(os.environ), *of_measuring}
    for one in grid:
        for command in filter(None, [one.serve, one.settings.stop, one.settings.measure]):
            words = one.words(command, one.usual_port)
            found.update(set(secrets_in_command(words)) - _varied_bystanders(one, words))
    # Some servers take any key, and their own name is the usual one to give.
    programs = {
        name for one in grid for name in program_names(split_environment(one.serve.words)[1])
    }
    return Secrets(found - programs)


def shown_text(text: str, secrets: Secrets) -> str:
    """Of a command or a value. It stays as it was typed, unless it holds a secret."""
    words = split_command(text)
    # Quotes or a backslash may part a secret in the text, and cannot in its word.
    has_one = any(secrets.blank(word) != word for word in words)
    if has_one and secrets.blank(text) == text:
        text = shlex.join(words)
    return redact_by_look(secrets.blank(text))


def shown_values(grid: Sequence[Configuration], secrets: Secrets) -> list[Values]:
    """Values that differ only in their secrets are numbered."""
    shown: dict[tuple[str, str], str] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for name, value in dict.fromkeys(pair for one in grid for pair in one.values.items()):
        text = shown_text(value, secrets)
        counts[name, text] += 1
        shown[name, value] = text if counts[name, text] == 1 else f"{text} ({counts[name, text]})"
    return [{name: shown[name, value] for name, value in one.values.items()} for one in grid]


def shown_command(configuration: Configuration, port: int, secrets: Secrets) -> str:
    """Ready to paste, but for its secrets."""
    words = [
        REDACTED
        if is_secret_flag(before) and not word.startswith("--")
        else redact_by_look(secrets.blank(word))
        for before, word in pairwise(["", *configuration.words(configuration.serve, port)])
    ]
    variables, argv = split_environment(words)
    # A shell takes a word for a variable only if its name is outside the quotes.
    assignments = [f"{name}={join_command([value], None)}" for name, value in variables.items()]
    return " ".join([*assignments, join_command(argv, None)])


def shown_settings(settings: TuneSettings, secrets: Secrets) -> JsonObject:
    stored: JsonObject = settings.as_stored()
    for command in filter(None, [*stored["serve"], stored["measure"], stored["stop"]]):
        command["text"] = shown_text(command["text"], secrets)
    stored["vary"] = {
        name: [shown_text(value, secrets) for value in values]
        for name, values in settings.vary.items()
    }
    stored["url"] = shown_text(settings.url, secrets)
    return stored
