"""Keeps secrets out of files and messages, and control sequences out of the terminal."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import quote

REDACTED = "<redacted>"
#: Shorter values are placeholders, and blanking them would garble ordinary words.
_SHORTEST_SECRET = 4
#: A secret under this length may be part of an ordinary word.
_WORD_LENGTH = 8
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_SECRET_WORDS = (
    "api-?keys?|key|(?<!per[-_])token|secret|password|passwd|pass|credentials?|auth|authorization"
    "|cookie"
)
#: A variable's name may run its words together, or end in a number.
_VARIABLE = r"(?-i:[A-Z0-9_]*(?:(?<!PER_)TOKEN|PASSWORD|SECRET|APIKEY|_KEY|_PAT)(?:_\d+)?)"
_NAME = rf"(?:(?:[\w.-]*[-_.])?(?:{_SECRET_WORDS})|{_VARIABLE})"
#: No secret, under whatever name.
_SWITCH = re.compile(r"(?:bool:)?(?:true|false|[01])", re.I)
#: Fields of a request body that only sound like secrets.
_HARMLESS_NAME = re.compile(r"(?:stop|eos|bos|pad)_token|\w*cache_key", re.I)
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"']+)"""
#: A flag may take several values, as vLLM's --api-key does.
_VALUES = rf"(?!--){_VALUE}(?:[ \t]+(?![-\\|&>;]){_VALUE})*"
_SECRET_FLAG = re.compile(rf"--{_NAME}|-hft", re.I)
#: In each, the first group is what stands before the secret.
_LOOKS = (
    re.compile(rf"((?<!\S)(?:{_SECRET_FLAG.pattern})[ \t]+){_VALUES}", re.I),
    re.compile(rf"((?<![\w.-]){_NAME}=)(?!{_SWITCH.pattern}(?![^\s'])){_VALUE}", re.I),
    re.compile(rf"""(\\?["']{_NAME}\\?["']\s*:\s*\\?["'])[^"'\\]*""", re.I),
    re.compile(r"(://)[^/\s@]+(?=@)"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"()\b(?:(?:hf|ghp)_[A-Za-z0-9]{20,}|sk-[\w-]{16,})"),
)


def is_secret_name(name: str) -> bool:
    return re.fullmatch(_NAME, name, re.I) is not None and not _HARMLESS_NAME.fullmatch(name)


def is_secret_flag(word: str) -> bool:
    return _SECRET_FLAG.fullmatch(word) is not None


def printable(text: str) -> str:
    return _CONTROL.sub(" ", text)


def redact_by_look(text: str) -> str:
    """Blanks whatever is named or shaped like a secret, in a command line, a URL or JSON."""
    for look in _LOOKS:
        text = look.sub(rf"\1{REDACTED}", text)
    return text


def secrets_in_command(words: Sequence[str]) -> list[str]:
    """Whatever is named or shaped like a secret in it."""
    assignments = (word.partition("=") for word in words)
    found = [value for name, _, value in assignments if is_secret_name(name.lstrip("-"))]
    found += [value for flag, value in pairwise(words) if is_secret_flag(flag)]
    for look in _LOOKS:
        for match in look.finditer(shlex.join(words)):
            found += re.findall(r"""[^\s"']+""", match[0].removeprefix(match[1]))
    return [value for value in found if not (value.startswith("--") or _SWITCH.fullmatch(value))]


def secrets_in_environment(variables: Mapping[str, str]) -> list[str]:
    """A short value under such a name is more likely a switch."""
    named = (value for name, value in variables.items() if is_secret_name(name))
    return [value for value in named if len(value) >= _WORD_LENGTH]


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """The same JSON, with each string changed."""
    if isinstance(value, dict):
        return {printable(str(key)): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def secret_values(value: Any) -> list[str]:
    """The strings under secret-looking keys, at any depth."""
    if isinstance(value, list):
        return [found for item in value for found in secret_values(item)]
    if not isinstance(value, dict):
        return []
    own = [item for key, item in value.items() if isinstance(item, str) and is_secret_name(key)]
    return own + secret_values(list(value.values()))


class Secrets:
    """The secrets that we were given, in each spelling that a server might echo."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings: set[str] = set()
        for value in values:
            if len(value) >= _SHORTEST_SECRET:
                spellings |= {value, json.dumps(value)[1:-1], quote(value, safe="")}
        self.values = sorted(spellings, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        return printable(self.blank(text))

    def blank(self, text: str) -> str:
        for value in self.values:
            pattern = re.escape(value)
            if len(value) < _WORD_LENGTH:
                # "test" is blanked where it stands alone; not in "latest", "test-x" or "test.cpp".
                pattern = rf"(?<![\w-]){pattern}(?![\w-]|\.\w)"
            text = re.sub(pattern, REDACTED, text)
        return text
