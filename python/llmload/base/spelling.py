"""Help with a name that was typed wrongly."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(typed: str, names: Iterable[str]) -> str:
    """The name most like the one typed, however far that is."""
    return get_close_matches(typed.lower(), list(names), n=1, cutoff=0)[0]
