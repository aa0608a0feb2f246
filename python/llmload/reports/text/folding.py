"""Prose and commands, folded to a width in the terminal's cells."""

import io
import re

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from llmload.base.secrets import printable

INDENT = "  "
_CONTINUED = " \\"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
#: A flag stays with its value. A quote that is never closed counts as any other character.
_SHELL_WORDS = re.compile(rf"(?:-[\w-]+ +(?!-))?(?:{_QUOTED}|[^ ])+")
#: Nothing may come between a backslash and what it escapes.
_UNBREAKABLE = re.compile(r"\\.|.")
#: Keeps a cell's name on one line. rich would part it at a no-break space.
_GLUE = "\N{BRAILLE PATTERN BLANK}"
_TIMES, _UNPARTED_TIMES = " × ", f"{_GLUE}×{_GLUE}"
_MEASURER = Console(file=io.StringIO(), force_jupyter=False)


def _fold(text: str, width: int) -> list[str]:
    """At spaces, and inside a word only if that is longer than a line."""
    lines = Text(text.replace(_TIMES, _UNPARTED_TIMES)).wrap(_MEASURER, width, overflow="fold")
    return [line.plain.replace(_GLUE, " ").rstrip() for line in lines]


def wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    text = printable(text).rstrip()
    if not text:
        return []
    head = _fold(text, width - cell_len(first))[0]
    tail = text[len(head) :].lstrip()
    others = _fold(tail, width - cell_len(rest)) if tail else []
    return [first + head, *(rest + line for line in others)]


def _pieces_of(word: str, first: str, width: int) -> list[str]:
    """A shell joins lines that end in a backslash, but not inside single quotes."""
    lines, quote = [first], ""
    for piece in _UNBREAKABLE.findall(word):
        if cell_len(lines[-1] + piece + "'\\") > width:
            reopened = quote if quote == "'" else ""
            lines[-1] += reopened + "\\"
            lines.append(reopened)
        lines[-1] += piece
        mark = piece[-1] if quote == "'" else piece
        if mark in ("'", '"') and quote in ("", mark):
            quote = "" if quote else mark
    return lines


def folded_command(command: str, width: int, indent: str) -> list[str]:
    """It can still be pasted into a shell."""
    command = printable(command)
    if cell_len(indent + command) <= width:
        return [indent + command]
    room = width - len(_CONTINUED)
    lines: list[str] = []
    for word in _SHELL_WORDS.findall(command):
        if lines and cell_len(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
        elif lines:
            lines[-1] += _CONTINUED
            lines += _pieces_of(word, indent + INDENT, room)
        else:
            lines = _pieces_of(word, indent, room)
    return lines
