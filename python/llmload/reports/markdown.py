"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from llmload.base.secrets import printable
from llmload.reports.document import (
    Block,
    Code,
    Document,
    Facts,
    Log,
    Matrix,
    Note,
    Summary,
    Table,
    Tile,
)

#: An underscore inside a word is not emphasis, and finding codes are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=>-]|(?<=^\d)[.)](?= )")
_ENTITY_START = re.compile(r"&(?=#?\w+;)")
_ESCAPED_COMMAND = re.compile(r"\\`(llmload [a-zA-Z -]+)\\`")
#: In a pull request, @name would call that user.
_MENTION = re.compile(r"(?<!\w)@(?=\w)")
_AT_AND_NO_WIDTH = "@&#8203;"


def escaped(text: str) -> str:
    text = _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())
    text = _ENTITY_START.sub("&amp;", text).replace("<", "&lt;")
    return _MENTION.sub(_AT_AND_NO_WIDTH, text)


def _with_commands(text: str) -> str:
    """Our own advice quotes its commands, and they stay code."""
    return _ESCAPED_COMMAND.sub(r"`\1`", escaped(text))


def _grid(headers: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int]) -> str:
    """`rows` are escaped already."""
    rule = ["---" if index in words else "---:" for index in range(len(headers))]
    lines = [[escaped(header) for header in headers], rule, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tile(tile: Tile) -> str:
    if not tile.detail:
        return escaped(tile.figure)
    return f"**{escaped(tile.figure)}**<br>{escaped(tile.detail)}"


def _code(lines: Sequence[str], language: str) -> str:
    text = "\n".join(map(printable, lines))
    longest_run = max(map(len, re.findall("`*", text)))
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def block_as_text(block: Block) -> str:
    match block:
        case Facts():
            lines = [f"- **{escaped(name)}:** {escaped(value)}" for name, value in block.known()]
            return "\n".join(lines)
        case Note():
            return escaped(block.text)
        case Code():
            return _code([block.text], "sh")
        case Log():
            return f"{escaped(block.caption)}:\n\n{_code(block.lines, 'text')}"
        case Table():
            return _grid(block.headers, [[*map(escaped, row)] for row in block.rows], block.words)
        case Matrix():
            rows = [[escaped(label), *map(_tile, tiles)] for label, tiles in block.rows]
            return _grid([block.corner, *block.columns], rows, words=(0,))
    return ""


def warning(text: str) -> str:
    return f"> **{_with_commands(text)}**"


def answer(summary: Summary) -> list[str]:
    """Its paragraphs."""
    verdict = summary.verdict
    sentences = escaped(" ".join(summary.sentences))
    if verdict is None:
        return [sentences]
    judged = f"**{escaped(verdict.text)}**" if verdict.text else ""
    return [sentences, f"{judged} {_with_commands(verdict.advice)}".strip()]


def render(document: Document) -> str:
    parts = [f"# {escaped(document.title)}", *map(escaped, document.subtitles)]
    parts += [*map(warning, document.warnings), *answer(document.summary)]
    for section in document.sections:
        blocks = section.printed()
        if blocks:
            parts += [f"## {escaped(section.title)}", escaped(section.caption)]
            parts += map(block_as_text, blocks)
    return "\n\n".join(filter(None, parts)) + "\n"
