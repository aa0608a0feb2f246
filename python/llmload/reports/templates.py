"""The templates of the page and the card. Whatever they are given stays text."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from llmload.base.secrets import printable

#: No XML may hold these two, even escaped.
_NOT_CHARACTERS = re.compile("[\ufffe\uffff]")
_QUOTED_COMMAND = re.compile(r"`(llmload [\w -]+)`")


def _clean(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return _NOT_CHARACTERS.sub(" ", printable(value))


def _with_commands(text: str) -> Markup:
    """Our own advice quotes commands as Markdown does."""
    return Markup(_QUOTED_COMMAND.sub(r"<code>\1</code>", str(Markup.escape(_clean(text)))))


def template(folder: Path, name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        finalize=_clean,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["with_commands"] = _with_commands
    return environment.get_template(name)
