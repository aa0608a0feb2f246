"""Command lines and paths, made fit to share."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from llmload.base.secrets import redact_by_look


def split_command(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\\n", " "))
    except ValueError:
        return command.split()


def program_names(argv: list[str]) -> list[str]:
    """The program's own name, and that of the script or module that it runs."""
    # A process may have rewritten its arguments as one string.
    words = " ".join(argv).split()
    names = [Path(word).name for word in words[:1]]
    if names and re.match(r"python|node", names[0], re.I):
        scripts = [word for word in words[1:] if not word.startswith("-")]
        names += [Path(script).name for script in scripts[:1]]
    return names


def join_command(argv: Sequence[str], home: str | None) -> str:
    """Ready to paste, with the home folder as a variable."""
    return " ".join(_quote(argument, home) for argument in argv)


def _quote(argument: str, home: str | None) -> str:
    with_variable = with_home_variable(argument, home)
    if with_variable == argument:
        return shlex.quote(argument)
    escaped = re.sub(r'(["`\\]|\$(?!HOME))', r"\\\1", with_variable)
    return f'"{escaped}"'


def with_home_variable(text: str, home: str | None = None) -> str:
    for folder in {home, str(Path.home())}:
        if folder and folder != "/":
            text = re.sub(rf"(?<![\w/.]){re.escape(folder)}(?![\w.-])", "$HOME", text)
    return text


def shareable(command: str) -> str:
    """On one line, with no secret and no home folder."""
    one_line = re.sub(r"\s*\\\r?\n\s*", " ", command)
    return with_home_variable(redact_by_look(one_line))


def shareable_path(path: Path) -> str:
    """Good from any working folder, and without the user's name."""
    path = path.absolute()
    if path.is_relative_to(Path.home()):
        path = "~" / path.relative_to(Path.home())
    return str(path)
