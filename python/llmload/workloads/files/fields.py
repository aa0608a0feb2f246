"""A dataset's row as it is being read: which of its fields were used, and what was left out."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum

from llmload.base.errors import UsageError
from llmload.workloads.files.row import QUOTED_CHARS, Row, is_null, plain_name

#: Python's own parser needs about a hundred times a text's size.
_LONGEST_LITERAL_CHARS = 1 << 20
_STRING = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
#: NumPy prints a list with no commas, and Python would read its texts as one.
_ITEM_AND_GAP = re.compile(rf"({_STRING}|\}})(\s+(?=['\"{{]))?")


class Omission(Enum):
    """A part of a conversation that is not sent."""

    REPLIES = "replies"
    LATER_TURNS = "later turns"
    LAST_SYSTEM_MESSAGE = "last system message"


@dataclass(slots=True)
class Fields:
    row: Row
    most_turns: int
    #: By plain name.
    used: set[str] = field(default_factory=set)
    omissions: set[Omission] = field(default_factory=set)
    #: Unused fields inside the used ones, as the report names them.
    unused_inside: list[str] = field(default_factory=list)

    def present(self, names: Collection[str]) -> list[str]:
        values = self.row.values
        return [] if values.keys().isdisjoint(names) else [name for name in names if name in values]

    def peek(self, name: str) -> object:
        """None for any kind of nothing."""
        value = self.row.values.get(name)
        return None if value is None or is_null(value) else value

    def take(self, names: Collection[str]) -> object:
        """The value under the first of `names` that has one. Any later one stays unused."""
        for name in self.present(names):
            self.used.add(name)
            if self.peek(name) is not None:
                return self.peek(name)
        return None

    @contextmanager
    def if_readable(self) -> Iterator[None]:
        """For a field that the row can do without. If the block refuses it, it stays unused."""
        before = set(self.used), set(self.omissions), list(self.unused_inside)
        try:
            yield
        except UsageError:
            self.used, self.omissions, self.unused_inside = before

    def leave_inside(self, outer: str, name: str) -> None:
        self.unused_inside.append(f"{name[:QUOTED_CHARS]} (in {outer})")

    def unused(self) -> list[str]:
        """As the file spells them."""
        names = self.row.names
        if len(names) == len(self.used):
            return self.unused_inside
        # Of two spellings of one name, the row holds the last.
        read = {plain_name(name): name for name in names}
        used = {read.get(name) for name in self.used}
        unused = [name[:QUOTED_CHARS] for name in names if name.strip() and name not in used]
        if "" in read and not read[""].strip() and self.peek("") is not None:
            unused.append("a column with no name")
        return unused + self.unused_inside


def nested(value: object) -> object:
    """A list or an object that a table holds as text: JSON, or as Python prints it."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    if len(value) > _LONGEST_LITERAL_CHARS:
        return value
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        literal = _ITEM_AND_GAP.sub(lambda item: item[1] + ("," if item[2] else ""), value.strip())
        return json.loads(json.dumps(ast.literal_eval(literal)))
    return value
