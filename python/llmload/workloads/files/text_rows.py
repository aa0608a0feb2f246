"""A file with a prompt on each line, and how to tell it from JSON and from a table."""

import re
from collections.abc import Iterator
from typing import IO

from llmload.workloads.files.csv_rows import BLANK, Lines
from llmload.workloads.files.json_rows import COMMENT
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import Place, Row

_JUDGED_LINES = 50
_COMMENT = re.compile(COMMENT)
#: Python's quotes count too, so that such a file is refused and not sent as text.
_JSON_START = re.compile(r"""[\[\]{},\s]*(?:"|$)|[\[\s]*\{\s*'""")
_JSON_END = re.compile(r"""(?:["\[\]{},]|:\s*[-+.\w]+)$""")
_LONGEST_END_CHARS = 40
_OBJECT_LINE = re.compile(r'\{\s*".*\},?')


def text_rows(file: IO[str], source: str, padding: Padding) -> Iterator[Row]:
    lines = Lines(file, source, lines_before=0, padding=padding)
    for line in lines:
        lines.row_chars = 0
        # Joined files keep their byte-order marks.
        prompt = line.strip("\n\ufeff\x1a")
        if prompt.strip(BLANK):
            place = Place(source, lines.number)
            yield Row(place, {"prompt": prompt}, ["prompt"], len(line), is_line=True)
        else:
            padding.add_blank(lines.number, lines=1, chars=len(line))


def _filled_lines(opening: str) -> list[str]:
    lines = (line.strip() for line in opening.split("\n"))
    return [line for line in lines if line and not _COMMENT.match(line)][:_JUDGED_LINES]


def is_mostly_json(opening: str, *, is_whole_file: bool) -> bool:
    """A prompt may start with a brace or a quote, but few both start and end as JSON does."""
    lines = _filled_lines(opening if is_whole_file else opening + "}")
    like_json = sum(
        bool(_JSON_START.match(line) and _JSON_END.search(line[-_LONGEST_END_CHARS:]))
        for line in lines
    )
    return 2 * like_json > len(lines)


def is_mostly_objects(opening: str) -> bool:
    lines = _filled_lines(opening)
    return 2 * sum(bool(_OBJECT_LINE.fullmatch(line)) for line in lines) > len(lines)
