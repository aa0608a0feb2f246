"""The length that a dataset's row gives its reply."""

import re
from functools import lru_cache

from llmload.workloads.files.fields import Fields

_REPLY = "(?:output|completion|response|reply|generated|generation|gen|decode|new)"
_TOKENS = "tokens?(?:count|len|length)?"
#: By plain name. Where a row has several, the first of these wins.
_NAMES = [
    re.compile(pattern)
    for pattern in (
        "outputtokens",
        "maxtokens",
        rf"(?:num|n|expected|target)?(?:{_REPLY}{_TOKENS}|(?:output|gen)(?:len|length))|osl",
        rf"max(?:num)?(?:{_REPLY}{_TOKENS}|(?:output|gen)(?:len|length))",
    )
]
#: How databases, R and pandas write an empty cell.
_NOTHING = frozenset(("null", "none", "nan", "na", "n/a", "#n/a", "\\n"))


@lru_cache(maxsize=64)
def _length_names(names: tuple[str, ...]) -> list[str]:
    return [name for pattern in _NAMES for name in names if pattern.fullmatch(name)]


def reply_length(fields: Fields) -> int | None:
    row = fields.row
    for name in _length_names(tuple(row.values)):
        asked = fields.take([name])
        if asked is None or str(asked).strip().lower() in _NOTHING:
            continue
        length = row.count(asked, "the output length")
        if length == 0:
            raise row.place.error("the output length is 0")
        return length
    return None
