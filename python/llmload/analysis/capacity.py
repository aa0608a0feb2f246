"""Whether a cell fits a server's KV cache."""

import math

from llmload.model.server import Capacity

#: Where the capacity is an estimate, a cell is tried unless it needs this many times as much.
_BENEFIT_OF_THE_DOUBT = 4


def shortfall(
    capacity: Capacity, context: int, streams: int, max_tokens: int, *, shared: bool
) -> str | None:
    """The arithmetic by which a cell does not fit, if it does not."""
    if capacity.slots and streams > capacity.slots:
        return f"{streams:,} requests > {capacity.slots:,} sequence slots"
    if capacity.tokens is None:
        return None
    if capacity.may_hold_more:
        return _sure_shortfall(capacity, context, streams, max_tokens, shared=shared)
    block = capacity.block
    shared_blocks = context // block if shared and capacity.shares_prefix else 0
    blocks_each = math.ceil((context + max_tokens) / block) - shared_blocks
    free_blocks_by_rank = [max(0, rank // block - shared_blocks) for rank in capacity.ranks]
    if sum(blocks // blocks_each for blocks in free_blocks_by_rank) >= streams:
        return None

    if shared_blocks:
        formula = f"{context:,} + {streams} × {max_tokens:,}"
        plain_need = context + streams * max_tokens
    else:
        formula = f"{streams} × ({context:,} + {max_tokens:,})"
        plain_need = streams * (context + max_tokens)
    need = (shared_blocks + streams * blocks_each) * block
    arithmetic = f"{formula} = {need:,}"
    if need != plain_need:
        arithmetic += f" in blocks of {block}"
    if need <= capacity.tokens:
        return f"{arithmetic}, which do not pack into ranks of {min(capacity.ranks):,}"
    return f"{arithmetic} > {capacity.tokens:,} KV tokens"


def _sure_shortfall(
    capacity: Capacity, context: int, streams: int, max_tokens: int, *, shared: bool
) -> str | None:
    each = min(context + max_tokens, capacity.window or math.inf)
    if shared and capacity.shares_prefix:
        each = min(each, max_tokens)
    estimate = capacity.tokens or 0
    # A server starts only if one request of full length fits.
    if streams == 1 or streams * each <= _BENEFIT_OF_THE_DOUBT * estimate:
        return None
    need = f"{streams} × {each:,} = {streams * each:,}"
    return f"{need} > {_BENEFIT_OF_THE_DOUBT} times the estimate of {estimate:,} KV tokens"
