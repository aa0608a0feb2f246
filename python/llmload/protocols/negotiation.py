"""Finds out which optional fields a server refuses, and how short a reply it allows."""

import re
from bisect import bisect_left
from collections.abc import Callable

from llmload.protocols.api import Api


def negotiate(api: Api, try_request: Callable[[], str | None]) -> str | None:
    """Drops fields until a request goes through. Returns the first refusal if nothing helps.

    `try_request` sends a request as `api` now writes it, and returns why it was refused.
    """
    first_refusal = refusal = try_request()
    dropped_on_a_guess = []
    while refusal is not None:
        left = [name for name in api.droppable_fields() if name not in api.refused]
        if not left:
            api.refused.clear()
            return first_refusal
        named = [name for name in left if re.search(rf"\b{name}\b", refusal)]
        dropped = (named or left)[0]
        api.refused.add(dropped)
        # A complaint about the value of max_tokens names it too.
        if len(named) != 1 or dropped == "max_tokens":
            dropped_on_a_guess.append(dropped)
        refusal = try_request()

    for name in dropped_on_a_guess:
        api.refused.remove(name)
        if try_request() is not None:
            api.refused.add(name)
    return None


def least_length(is_refused: Callable[[int], bool], accepted: int) -> int:
    """The least `max_tokens` that the server takes. It has just taken `accepted`."""

    def is_always_refused(length: int) -> bool:
        return is_refused(length) and is_refused(length)

    if not is_always_refused(1):
        return 1
    least = 1 + bisect_left(range(1, accepted), True, lo=1, key=lambda n: not is_always_refused(n))
    # A spell of faults can pass for a limit, but then the length under it is taken afterwards.
    if is_refused(least) or is_refused(least - 1):
        return least
    return least_length(is_refused, least - 1) if least > 2 else 1
