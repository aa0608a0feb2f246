"""A document's answer in a few lines of Markdown, for a pull request or a post."""

from dataclasses import replace

from llmload.base.units import show_count
from llmload.reports import markdown
from llmload.reports.document import Document, Matrix, Table

MOST_LINES = 40
_MOST_POINTS = 5
#: A point may quote a server's whole error.
_LONGEST_POINT = 400
#: The caption, the headings and their rule, a line for rows left out, and three blank lines.
_AROUND_THE_ROWS = 7


def _points(points: list[str]) -> str:
    shown = [
        point if len(point) <= _LONGEST_POINT else f"{point[:_LONGEST_POINT]}…"
        for point in points[:_MOST_POINTS]
    ]
    if more := len(points) - len(shown):
        shown.append(f"And {more:,} more, in the whole report.")
    return "\n".join(f"- {markdown.escaped(point)}" for point in shown)


def _picture(picture: Matrix | Table, caption: str, most_rows: int) -> list[str]:
    shown = (
        replace(picture, rows=picture.rows[:most_rows])
        if isinstance(picture, Table)
        else Matrix(picture.corner, picture.columns, picture.rows[:most_rows])
    )
    parts = [f"{markdown.escaped(caption)}:", markdown.block_as_text(shown)]
    if left_out := len(picture.rows) - len(shown.rows):
        parts.append(f"The whole report has {show_count(left_out, 'more row')}.")
    return parts


def _joined(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def render(document: Document) -> str:
    summary, escaped = document.summary, markdown.escaped
    subject, *facts = document.subtitles or [""]
    above = [
        f"### {escaped(': '.join(filter(None, [document.title, subject])))}",
        markdown.warning(" ".join(document.warnings)) if document.warnings else "",
        *markdown.answer(summary),
    ]
    small_print = escaped(" · ".join(filter(None, [*facts, summary.credit])))
    below = [_points(summary.points), f"<sub>{small_print}</sub>"]
    room = MOST_LINES - _joined([*above, *below]).count("\n") - _AROUND_THE_ROWS
    picture = _picture(summary.picture, summary.caption, room) if summary.picture else []
    return _joined([*above, *picture, *below])
