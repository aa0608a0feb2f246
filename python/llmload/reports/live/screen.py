"""The escape codes that put a picture on a terminal, and take it away.

Between pictures the cursor is shown, and rests on a blank line above the picture. So a process that
is killed leaves the terminal's modes as they were; a stray line from a library, or the echo of a
key, lands on that blank line; and however a resize has rewrapped the picture, it lies below.

rich's own `Live` keeps the cursor hidden and under the picture, and has none of these properties.
"""

from collections.abc import Sequence

from llmload.reports.live.text import Line, in_ascii

ERASE = "\r\x1b[J"
_ERASE_LINE = "\x1b[2K"
_ERASE_REST_OF_LINE = "\x1b[K"
_ERASE_BELOW = "\x1b[J"
#: No cursor, and no wrapping: a glyph that is wider than we think must not add a line.
_BEGIN = "\x1b[?25l\x1b[?7l"
_END = "\x1b[?7h\x1b[?25h"


def _written(line: Line, *, has_colour: bool) -> str:
    if not has_colour:
        return "".join(span.text for span in line).rstrip()
    return "".join(f"\x1b[{style}m{text}\x1b[0m" if style else text for text, style in line if text)


def picture(lines: Sequence[Line], *, has_colour: bool, is_ascii: bool) -> str:
    """It replaces the last picture line by line, as to erase that first would flicker."""
    body = "".join(
        f"\r\n{_written(line, has_colour=has_colour)}{_ERASE_REST_OF_LINE}" for line in lines
    )
    back_up = f"\r\x1b[{len(lines)}A" if lines else "\r"
    shown = in_ascii(body) if is_ascii else body
    return f"{_BEGIN}{_ERASE_LINE}{shown}{_ERASE_BELOW}{back_up}{_END}"
