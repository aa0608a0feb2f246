"""A document as plain text, which fits the terminal."""

import shutil
from collections.abc import Sequence

from rich.cells import cell_len

from llmload.base.secrets import printable
from llmload.reports.document import Block, Code, Document, Facts, Log, Matrix, Note, Section, Table
from llmload.reports.text.folding import INDENT, folded_command, wrapped
from llmload.reports.text.tables import matrix_lines, table_lines

#: For a pipe or a file, unless COLUMNS is set.
_USUAL_WIDTH = 80
#: In less than this, a table's figures would have to be cut.
_LEAST_WIDTH = 40
#: Longer lines of prose are hard to read, however wide the terminal.
_WIDEST_PROSE = 100


class _Page:
    def __init__(self) -> None:
        stated = shutil.get_terminal_size(fallback=(0, 0)).columns
        self.width = max(stated or _USUAL_WIDTH, _LEAST_WIDTH)
        self._prose_width = min(self.width, _WIDEST_PROSE)
        # A script that reads a command from a pipe expects it on one line.
        self._folds_commands = bool(stated)

    def prose(self, text: str, first: str = INDENT, rest: str = INDENT * 2) -> list[str]:
        return wrapped(text, self._prose_width, first, rest)

    def _facts(self, facts: Facts) -> list[str]:
        known = [(printable(name), value) for name, value in facts.known()]
        column = min(max(cell_len(name) for name, _ in known) + 2, self._prose_width // 3)
        under_values = INDENT + " " * column
        lines = []
        for name, value in known:
            room = column - cell_len(name)
            if room > 1:
                lines += self.prose(value, INDENT + name + " " * room, under_values)
            else:
                lines += self.prose(f"{name}  {value}", INDENT, under_values)
        return lines

    def _command(self, text: str, indent: str) -> list[str]:
        return folded_command(text, self.width, indent) if self._folds_commands else [indent + text]

    def _log(self, log: Log) -> list[str]:
        lines = self.prose(f"{log.caption}:")
        for line in log.lines:
            if log.is_shell:
                lines += self._command(line, INDENT * 2)
            else:
                lines += wrapped(line, self.width, INDENT * 2, INDENT * 3) or [""]
        return lines

    def block(self, block: Block) -> list[str]:
        match block:
            case Facts():
                return self._facts(block)
            case Note():
                return self.prose(block.text)
            case Code():
                return self._command(block.text, INDENT)
            case Log():
                return self._log(block)
            case Table():
                return table_lines(block, self.width)
            case Matrix():
                return matrix_lines(block, self.width)
        return []

    def section(self, section: Section, blocks: Sequence[Block]) -> list[str]:
        lines = ["", *self.prose(section.title, "", INDENT)]
        lines += self.prose(section.caption, INDENT, INDENT)
        before: Block | None = None
        for block in blocks:
            continues_notes = isinstance(before, Note) and isinstance(block, Note)
            if (before or section.caption) and not continues_notes:
                lines.append("")
            lines += self.block(block)
            before = block
        return lines

    def paragraphs(self, texts: Sequence[str]) -> list[str]:
        return [line for text in texts for line in ["", *self.prose(text, "", "")]]


def _joined(lines: Sequence[str]) -> str:
    return "".join(printable(line).rstrip() + "\n" for line in lines)


def render(document: Document) -> str:
    page = _Page()
    lines = [document.title, "=" * len(document.title)]
    for subtitle in document.subtitles:
        lines += page.prose(subtitle, "", INDENT)
    lines += page.paragraphs([*document.warnings, *document.summary.paragraphs])
    for section in document.sections:
        blocks = section.printed()
        if blocks:
            lines += page.section(section, blocks)
    return _joined(lines)


def render_recap(document: Document) -> str:
    """The answer and its picture, for the end of a report whose start has scrolled away."""
    page, summary = _Page(), document.summary
    lines = ["", "In short", "========", *page.paragraphs(summary.paragraphs)[1:]]
    if summary.picture:
        lines += page.section(Section("", [], summary.caption), [summary.picture])
    return _joined([*lines, ""])
