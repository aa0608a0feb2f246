"""Help with a name that was typed wrongly."""

from collections.abc import Iterable
from difflib import get_close_matches

#: A name less alike than this is another word, and would only mislead.
_LEAST_LIKENESS = 0.55


def suggestion(typed: str, names: Iterable[str]) -> str:
    """A sentence that names the nearest right one."""
    nearest = get_close_matches(typed.lower(), list(names), n=1, cutoff=_LEAST_LIKENESS)
    return f"The nearest is {nearest[0]!r}." if nearest else "Its help lists those that it has."
