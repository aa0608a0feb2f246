"""The grid, and which of its cells the server can hold. Pure arithmetic."""

import math
from dataclasses import dataclass, replace
from typing import Any

from llmload.engines.base import Capacity
from llmload.errors import UsageError
from llmload.settings import SweepSettings
from llmload.units import K, show_size

_MAX_TOKENS = 4096
_FIRST_CONTEXT = 8 * K
_MARGIN = K
_LAST_CONTEXT_IF_UNKNOWN = 128 * K
#: The longest prefill stays this far under the limit: servers want room for a token, and SGLang for six.
_PREFILL_ROOM = 32


@dataclass(frozen=True)
class Point:
    phase: str
    context: int
    concurrency: int = 1
    #: `over_capacity` or `too_long`, if it is not to be run.
    skipped: str | None = None
    reason: str | None = None

    @property
    def cell_id(self) -> str:
        return f"prefill-{self.context}" if self.phase == "prefill" else f"decode-{self.context}-{self.concurrency}"

    @property
    def label(self) -> str:
        size = show_size(self.context)
        return f"prefill {size}" if self.phase == "prefill" else f"decode {size} × {self.concurrency}"

    def row(self) -> dict[str, Any]:
        where = {"cell_id": self.cell_id, "phase": self.phase, "context": self.context, "concurrency": self.concurrency}
        return where | ({"status": self.skipped, "reason": self.reason} if self.skipped else {})

    def skip(self, status: str, reason: str) -> "Point":
        return replace(self, skipped=status, reason=reason)


@dataclass(frozen=True)
class Plan:
    contexts: list[int]
    prefill_contexts: list[int]
    concurrency: list[int]
    max_tokens: int
    limit: int | None
    shared: bool
    points: list[Point]
    notes: list[str]

    def prompt_tokens(self, context: int, *, exact: bool = True) -> int:
        if self.limit is None:
            return context
        return min(context, self.limit - (_PREFILL_ROOM if exact else max(_PREFILL_ROOM, self.limit // 200)))

    def prompts_for(self, point: Point) -> int:
        return 1 if self.shared else point.concurrency

    def prefill_tokens(self, points: list[Point]) -> int:
        """The prompt tokens that warming these points sends."""
        most: dict[int, int] = {}
        for point in points:
            most[point.context] = max(most.get(point.context, 0), self.prompts_for(point))
        return sum(context * prompts for context, prompts in most.items())

    def grid(self) -> dict[str, object]:
        names = ("contexts", "prefill_contexts", "concurrency", "max_tokens")
        return {name: getattr(self, name) for name in names}


def _default_contexts(limit: int | None, max_tokens: int) -> list[int]:
    if limit is None:
        first, last = _FIRST_CONTEXT, _LAST_CONTEXT_IF_UNKNOWN
    else:
        first = min(_FIRST_CONTEXT, 1 << (max(limit // 8, 1).bit_length() - 1))
        last = limit - max_tokens - min(_MARGIN, limit // 32)
    if last < 1:
        raise UsageError(f"--max-tokens {max_tokens:,} leaves no room for a prompt in a limit of {limit:,}. Lower it.")
    return [*(first << step for step in range(32) if first << step < last), last]


def shortfall(capacity: Capacity, context: int, concurrency: int, max_tokens: int, shared: bool) -> str | None:
    """The arithmetic by which a cell does not fit, if it does not."""
    if capacity.slots and concurrency > capacity.slots:
        return f"{concurrency:,} requests > {capacity.slots:,} sequence slots"
    if capacity.tokens is None:
        return None
    block = capacity.block
    common = context // block if shared and capacity.shares_prefix else 0
    each = math.ceil((context + max_tokens) / block) - common
    if sum(max(0, rank // block - common) // each for rank in capacity.ranks) >= concurrency:
        return None
    formula = (
        f"{context:,} + {concurrency} × {max_tokens:,}" if common else f"{concurrency} × ({context:,} + {max_tokens:,})"
    )
    need = (common + concurrency * each) * block
    plain = context + concurrency * max_tokens if common else concurrency * (context + max_tokens)
    blocks = f" in blocks of {block}" if need != plain else ""
    if need <= capacity.tokens:
        return f"{formula} = {need:,}{blocks}, which do not pack into ranks of {min(capacity.ranks):,}"
    return f"{formula} = {need:,}{blocks} > {capacity.tokens:,} KV tokens"


def make_plan(settings: SweepSettings, limit: int | None, capacity: Capacity) -> Plan:
    max_tokens = settings.max_tokens or min(_MAX_TOKENS, max(1, limit // 4) if limit else _MAX_TOKENS)
    if max_tokens < 2:
        raise UsageError("--max-tokens must be at least 2: decode speed is measured between tokens.")
    contexts = settings.contexts or _default_contexts(limit, max_tokens)
    prefill_contexts = settings.prefill_contexts or settings.contexts or [*contexts, *([limit] if limit else [])]
    shared = settings.prompts == "shared"
    plan = Plan(contexts, prefill_contexts, settings.concurrency, max_tokens, limit, shared, [], [])

    def checked(point: Point, prompt: int, output: int) -> Point:
        if limit and (point.context > limit or prompt + output > limit):
            asked = f"{point.context:,}" if point.phase == "prefill" else f"{prompt:,} + {output:,}"
            return point.skip("too_long", f"{asked} > the model's limit of {limit:,} tokens")
        reason = shortfall(capacity, prompt, point.concurrency, output, shared)
        return point.skip("over_capacity", reason) if reason else point

    for context in sorted({*contexts, *prefill_contexts}):
        if context in prefill_contexts:
            plan.points.append(checked(Point("prefill", context), plan.prompt_tokens(context), 1))
        if context in contexts:
            plan.points.extend(checked(Point("decode", context, n), context, max_tokens) for n in settings.concurrency)

    scaled = [f"max output {max_tokens:,}"] if not settings.max_tokens and max_tokens < _MAX_TOKENS else []
    scaled += (
        [f"first context {show_size(contexts[0])}"] if not settings.contexts and contexts[0] < _FIRST_CONTEXT else []
    )
    if scaled:
        plan.notes.append(f"Defaults are scaled to the model's limit of {limit:,} tokens: {', '.join(scaled)}.")
    if limit is None and not settings.contexts:
        plan.notes.append(
            "The context limit is unknown (--context-limit sets it), so contexts stop at the first refusal."
        )
    return plan
