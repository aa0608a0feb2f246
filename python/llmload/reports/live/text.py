"""Styled text, measured in a terminal's columns. No markup is read, so any text stays text."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from llmload.base.secrets import printable

_ELLIPSIS = "…"
_INDENT = "  "
#: Each stands in one column, so a picture keeps its shape.
_IN_ASCII = str.maketrans("×·…—–±µ▸✓✗━─▁▂▃▄▅▆▇◐◓◑◒", "x.~--~u>+x=-_.,-=*#|/-\\")


class Span(NamedTuple):
    text: str
    #: The parameters of an SGR sequence.
    style: str = ""


Line = list[Span]


def _columns(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def width_of(line: Iterable[Span]) -> int:
    return sum(_columns(span.text) for span in line)


def shortened(text: str, width: int) -> str:
    """Of text from outside, whose control characters become spaces."""
    text = printable(text)
    if _columns(text) <= width:
        return text
    return set_cell_size(text, width - 1) + _ELLIPSIS if width > 0 else ""


def padded(text: str, width: int) -> str:
    text = shortened(text, width)
    return text + " " * (width - _columns(text))


def fitted(line: Line, width: int) -> Line:
    """Cut to the width, with no control characters."""
    kept = []
    for text, style in line:
        shown = shortened(text, width)
        kept.append(Span(shown, style))
        width -= _columns(shown)
    return kept


def spread(left: Line, right: Line, width: int) -> Line:
    """One at each edge. The right one is left out if there is no room for both."""
    gap = width - width_of(left) - width_of(right)
    return [*left, Span(" " * gap), *right] if right and gap >= 2 else left


def without_glyphs(message: str) -> str:
    return message.replace("±", "+/-").replace("…", "...").translate(_IN_ASCII)


def in_ascii(text: str) -> str:
    """As wide as it was."""
    text = text.translate(_IN_ASCII)
    if text.isascii():
        return text
    return "".join(one if one.isascii() else "?" * cell_len(one) for one in text)


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """At spaces, and inside a word only if no line could hold it. `indent` is of later lines.

    The report's own wrapper needs rich's console, which would delay the view's first picture.
    """
    if _columns(text) <= width:
        return [text]
    lines: list[str] = []
    for word in text.split(" "):
        if lines and _columns(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
            continue
        for piece in chop_cells(word, max(width - len(indent), 2)) or [""]:
            lines.append(indent + piece if lines else piece)
    return [line.rstrip() for line in lines if line.strip()]


def plain_lines(text: str, width: int | None) -> list[str]:
    """One message, for a log."""
    text = printable(text)
    return wrapped(text, width, _INDENT) if width else [text]
