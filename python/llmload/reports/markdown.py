"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from llmload.base.secrets import printable
from llmload.reports.document import Block, Code, Document, Facts, Log, Matrix, Note, Table, Tile

#: An underscore inside a word is not emphasis, and finding codes are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=>-]|(?<=^\d)[.)](?= )")
_ENTITY_START = re.compile(r"&(?=#?\w+;)")


def _text(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())
    return _ENTITY_START.sub("&amp;", escaped).replace("<", "&lt;")


def _grid(headers: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int]) -> str:
    """`rows` are escaped already."""
    rule = ["---" if index in words else "---:" for index in range(len(headers))]
    lines = [[_text(header) for header in headers], rule, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tile(tile: Tile) -> str:
    if not tile.detail:
        return _text(tile.figure)
    return f"**{_text(tile.figure)}**<br>{_text(tile.detail)}"


def _code(lines: Sequence[str], language: str) -> str:
    text = "\n".join(map(printable, lines))
    longest_run = max(map(len, re.findall("`*", text)))
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def _block(block: Block) -> str:
    match block:
        case Facts():
            lines = [f"- **{_text(name)}:** {_text(value)}" for name, value in block.known()]
            return "\n".join(lines)
        case Note():
            return _text(block.text)
        case Code():
            return _code([block.text], "sh")
        case Log():
            return f"{_text(block.caption)}:\n\n{_code(block.lines, 'text')}"
        case Table():
            return _grid(block.headers, [[*map(_text, row)] for row in block.rows], block.words)
        case Matrix():
            rows = [[_text(label), *map(_tile, tiles)] for label, tiles in block.rows]
            return _grid([block.corner, *block.columns], rows, words=(0,))
    return ""


def render(document: Document) -> str:
    parts = [f"# {_text(document.title)}", *map(_text, document.subtitles)]
    parts += [f"> **{_text(warning)}**" for warning in document.warnings]
    for section in document.sections:
        blocks = section.printed()
        if blocks:
            parts += [f"## {_text(section.title)}", _text(section.caption), *map(_block, blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"
