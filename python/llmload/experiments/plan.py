"""A sweep's grid, and which of its cells the server can hold. Pure arithmetic."""

from dataclasses import replace

from llmload.analysis.capacity import shortfall
from llmload.base.errors import UsageError
from llmload.base.units import K, show_size
from llmload.model.plan import Plan, Point
from llmload.model.server import Capacity
from llmload.model.settings.sweep import SweepSettings

_MAX_TOKENS = 4096
_FIRST_CONTEXT = 8 * K
_MARGIN = K
_LAST_CONTEXT_IF_UNKNOWN = 128 * K


def _default_max_tokens(limit: int | None) -> int:
    return min(_MAX_TOKENS, max(1, limit // 4)) if limit else _MAX_TOKENS


def _power_of_two_within(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def _default_contexts(limit: int | None, max_tokens: int) -> list[int]:
    context = _FIRST_CONTEXT
    last = _LAST_CONTEXT_IF_UNKNOWN
    if limit:
        context = min(_FIRST_CONTEXT, _power_of_two_within(limit // 8))
        last = limit - max_tokens - min(_MARGIN, limit // 32)
    if last < 1:
        raise UsageError(
            f"--max-tokens {max_tokens:,} leaves no room for a prompt in a limit of {limit:,}. "
            "Lower it."
        )
    contexts = []
    while context < last:
        contexts.append(context)
        context *= 2
    return [*contexts, last]


def _checked(point: Point, plan: Plan, capacity: Capacity) -> Point:
    """The point, marked as skipped if the server cannot hold it."""
    prompt = point.context if point.is_decode else plan.prompt_tokens(point.context)
    reply = plan.max_tokens if point.is_decode else 1
    if plan.limit and (point.context > plan.limit or prompt + reply > plan.limit):
        asked = f"{prompt:,} + {reply:,}" if point.is_decode else f"{point.context:,}"
        reason = f"{asked} > the model's limit of {plan.limit:,} tokens"
        return replace(point, skipped="too_long", reason=reason)
    lacking = shortfall(capacity, prompt, point.streams, reply, shared=plan.shared)
    return replace(point, skipped="over_capacity", reason=lacking) if lacking else point


def _notes(plan: Plan, settings: SweepSettings) -> list[str]:
    scaled = []
    if not settings.max_tokens and plan.max_tokens < _MAX_TOKENS:
        scaled.append(f"max output {plan.max_tokens:,}")
    if not settings.contexts and plan.contexts[0] < _FIRST_CONTEXT:
        scaled.append(f"first context {show_size(plan.contexts[0])}")
    if scaled:
        limit = f"the model's limit of {plan.limit:,} tokens"
        return [f"Defaults are scaled to {limit}: {', '.join(scaled)}."]
    if plan.limit is None and not settings.contexts:
        return [
            "The context limit is unknown (--context-limit sets it), "
            "so contexts stop at the first refusal."
        ]
    return []


def make_plan(settings: SweepSettings, limit: int | None, capacity: Capacity) -> Plan:
    max_tokens = settings.max_tokens or _default_max_tokens(limit)
    if max_tokens < 2:
        raise UsageError(
            "--max-tokens must be at least 2: decode speed is measured between tokens."
        )
    contexts = settings.contexts or _default_contexts(limit, max_tokens)
    up_to_the_limit = [*contexts, limit] if limit else contexts
    plan = Plan(
        contexts=contexts,
        prefill_contexts=settings.prefill_contexts or settings.contexts or up_to_the_limit,
        concurrency=settings.concurrency,
        max_tokens=max_tokens,
        duration_s=settings.duration,
        limit=limit,
        shared=settings.prompts == "shared",
    )
    points = []
    for context in sorted({*plan.contexts, *plan.prefill_contexts}):
        if context in plan.prefill_contexts:
            points.append(Point.prefill(context))
        if context in plan.contexts:
            points += [Point.decode(context, streams) for streams in plan.concurrency]
    checked = [_checked(point, plan, capacity) for point in points]
    return replace(plan, points=checked, notes=_notes(plan, settings))
