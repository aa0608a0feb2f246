"""`--help`: examples first, then flags or commands under headings, as wide as the terminal."""

import inspect
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import click

from llmload.base.option import TopicOption
from llmload.cli.examples import EXAMPLES

#: Terms and their meanings, under headings.
Sections = Mapping[str, Sequence[tuple[str, str]]]

#: For the flags with no topic, which are click's own, such as --help. Settings can go there too.
_GENERAL = "General"
_INDENT = "  "
#: A longer term gets a line to itself, so that it does not squeeze every meaning.
_WIDEST_TERM = 26
_NO_BREAK_SPACE = "\u00a0"
_CONTINUED = " \\"
#: A shell's word, with its quotes.
_WORD = r"(?:'[^']*'|[^\s'])+"
#: What stays on one line of an example: a word, and those after it that are no flags.
_PHRASE = re.compile(rf"{_WORD}(?: (?!--){_WORD})*")


def _folded(text: str, width: int, first: str, later: str) -> str:
    """Unlike click, it never breaks a flag at a hyphen, so that it can be found and copied."""
    lines = textwrap.wrap(
        text.replace("[default: ", f"[default:{_NO_BREAK_SPACE}"),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
    return "".join(f"{line}\n" for line in lines).replace(_NO_BREAK_SPACE, " ")


def _folded_command(command: str, width: int) -> str:
    """So that it can still be pasted into a shell."""
    first, *rest = _PHRASE.findall(command)
    lines = [_INDENT + first]
    for phrase in rest:
        if len(f"{lines[-1]} {phrase}{_CONTINUED}") <= width:
            lines[-1] += f" {phrase}"
        else:
            lines.append(2 * _INDENT + phrase)
    return f"{_CONTINUED}\n".join(lines) + "\n"


def _paragraphs(command: click.Command) -> list[str]:
    return [" ".join(text.split()) for text in inspect.cleandoc(command.help or "").split("\n\n")]


def _flags_by_topic(command: click.Command, context: click.Context) -> Sections:
    options = [one for one in command.get_params(context) if isinstance(one, click.Option)]
    topics = [option.topic for option in options if isinstance(option, TopicOption)]
    in_order = [topic for topic in type(topics[0]) if topic in topics] if topics else []
    sections: dict[str, list[tuple[str, str]]] = {topic.value: [] for topic in in_order}
    for option in options:
        if row := option.get_help_record(context):
            heading = option.topic.value if isinstance(option, TopicOption) else _GENERAL
            sections.setdefault(heading, []).append(row)
    return sections


def _write_opening(
    command: click.Command, context: click.Context, out: click.HelpFormatter
) -> None:
    command.format_usage(context, out)
    for paragraph in _paragraphs(command):
        out.write_paragraph()
        out.write(_folded(paragraph, out.width, _INDENT, _INDENT))


def _write_examples(command: click.Command, out: click.HelpFormatter) -> None:
    with out.section("Examples"):
        for purpose, example in EXAMPLES[command.name or ""].items():
            out.write(_folded(purpose, out.width, f"{_INDENT}# ", f"{_INDENT}# "))
            out.write(_folded_command(example, out.width))


def _write_sections(sections: Sections, out: click.HelpFormatter) -> None:
    """The meanings start in one column, under every heading."""
    lengths = [len(term) for rows in sections.values() for term, _ in rows]
    term_width = max((length for length in lengths if length <= _WIDEST_TERM), default=0)
    margin = " " * len(f"{_INDENT}{'':{term_width}}{_INDENT}")
    for heading, rows in sections.items():
        with out.section(heading):
            for term, meaning in rows:
                start = f"{_INDENT}{term:{term_width}}{_INDENT}"
                if len(term) > term_width:
                    out.write(f"{_INDENT}{term}\n")
                    start = margin
                out.write(_folded(meaning, out.width, start, margin))


class Command(click.Command):
    def __init__(self, *, appendix: Sections | None = None, **more: Any) -> None:
        super().__init__(**more)
        self._appendix = appendix or {}

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_opening(self, ctx, formatter)
        _write_examples(self, formatter)
        _write_sections(_flags_by_topic(self, ctx), formatter)
        _write_sections(self._appendix, formatter)


class Group(click.Group):
    def __init__(self, *, by_topic: Mapping[str, Sequence[click.Command]], **more: Any) -> None:
        super().__init__(commands=[one for some in by_topic.values() for one in some], **more)
        self._by_topic = by_topic

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In their own order, where click would sort them."""
        return list(self.commands)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {
            heading: [(command.name or "", _paragraphs(command)[0]) for command in some]
            for heading, some in self._by_topic.items()
        }
        _write_opening(self, ctx, formatter)
        _write_sections({**commands, **_flags_by_topic(self, ctx)}, formatter)
        _write_examples(self, formatter)
