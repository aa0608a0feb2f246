"""Finds out which optional fields a server refuses."""

import re
from collections.abc import Callable

from llmload.protocols.openai import OpenAiApi


def negotiate(api: OpenAiApi, try_request: Callable[[], str | None]) -> str | None:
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
        if len(named) != 1:
            dropped_on_a_guess.append(dropped)
        refusal = try_request()

    for name in dropped_on_a_guess:
        api.refused.remove(name)
        if try_request() is not None:
            api.refused.add(name)
    return None
