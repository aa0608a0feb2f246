"""The length that a dataset's row gives its reply."""

import re
from contextlib import nullcontext
from functools import lru_cache

from llmload.workloads.files.fields import Fields
from llmload.workloads.files.row import Row

_REPLY = "(?:output|completion|response|reply|generated|generation|gen|decode|new)"
_TOKENS = "tokens?(?:count|len|length)?"
#: By plain name. These ask for a length, so a bad one is a mistake in the file.
_ASKING_NAMES = ("outputtokens", "maxtokens", "outputlength", "outputlen")
#: Where a row has several, the first wins. The later ones may be a log's: 0, -1 or the token ids.
_NAMES = [
    re.compile(pattern)
    for pattern in (
        *_ASKING_NAMES,
        rf"(?:num|n|expected|target)?(?:{_REPLY}{_TOKENS}|(?:output|gen)(?:len|length))|osl",
        rf"max(?:num)?(?:{_REPLY}{_TOKENS}|(?:output|gen)(?:len|length))",
    )
]
#: How databases, R and pandas write an empty cell.
_NOTHING = frozenset(("null", "none", "nan", "na", "n/a", "#n/a", "\\n"))


@lru_cache(maxsize=64)
def _length_names(names: tuple[str, ...]) -> list[str]:
    matches = (name for pattern in _NAMES for name in names if pattern.fullmatch(name))
    return list(dict.fromkeys(matches))


def _length(row: Row, asked: object) -> int | None:
    if asked is None or str(asked).strip().lower() in _NOTHING:
        return None
    length = row.count(asked, "the output length")
    if length == 0:
        raise row.place.error("the output length is 0")
    return length


def reply_length(fields: Fields) -> int | None:
    for name in _length_names(tuple(fields.row.values)):
        with nullcontext() if name in _ASKING_NAMES else fields.if_readable():
            length = _length(fields.row, fields.take([name]))
            if length:
                return length
    return None
