"""A document as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence

from llmload.reports.document import Block, Code, Document, Facts, Matrix, Note, Table, Tile
from llmload.safety import printable

# An underscore inside a word is not emphasis, and finding codes are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=>-]|(?<=^\d)[.)](?= )")


def _text(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())
    return re.sub(r"&(?=#?\w+;)", "&amp;", escaped).replace("<", "&lt;")


def _grid(headers: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int]) -> str:
    rule = ["---" if index in words else "---:" for index in range(len(headers))]
    return "\n".join(f"| {' | '.join(row)} |" for row in ([*map(_text, headers)], rule, *rows))


def _tile(tile: Tile) -> str:
    return f"**{_text(tile.figure)}**<br>{_text(tile.detail)}" if tile.detail else _text(tile.figure)


def _block(block: Block) -> str:
    match block:
        case Facts():
            return "\n".join(f"- **{_text(name)}:** {_text(value)}" for name, value in block.known())
        case Note():
            return _text(block.text)
        case Code():
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", block.text)))
            return f"{fence}sh\n{printable(block.text)}\n{fence}"
        case Table():
            return _grid(block.headers, [[*map(_text, row)] for row in block.rows], block.words)
        case Matrix():
            rows = [[_text(label), *map(_tile, tiles)] for label, tiles in block.rows]
            return _grid([block.corner, *block.columns], rows, (0,))
    return ""


def render(document: Document) -> str:
    parts = [f"# {_text(document.title)}", *map(_text, document.subtitles)]
    parts += [f"> **{_text(warning)}**" for warning in document.warnings]
    for section in document.sections:
        if blocks := section.printed():
            parts += [f"## {_text(section.title)}", _text(section.caption), *map(_block, blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"
