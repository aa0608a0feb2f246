"""What `--dry-run` prints."""

from llmload.base.units import show_count, show_duration, show_size
from llmload.model.info import RunInfo
from llmload.model.plan import TYPICAL_PREFILL_TOK_S, Plan
from llmload.reports.document import Document, Facts, Note, Section, Table
from llmload.reports.sections import capacity_text


def _estimate(plan: Plan) -> str:
    windows = sum(point.is_decode for point in plan.runnable)
    decode_s = plan.decode_s(plan.runnable)
    warming_s = plan.typical_warming_s
    tokens = round(warming_s * TYPICAL_PREFILL_TOK_S)
    return (
        f"about {show_duration(decode_s + warming_s)}: "
        f"{show_duration(decode_s)} for {show_count(windows, 'decode cell')}, "
        f"and {tokens:,} prompt tokens at an assumed {TYPICAL_PREFILL_TOK_S:,} tok/s"
    )


def _grid(plan: Plan) -> Table:
    rows = []
    for context in plan.contexts:
        points = [point for point in plan.points if point.is_decode and point.context == context]
        marks = ["skip" if point.skipped else "run" for point in points]
        rows.append([show_size(context), *marks])
    return Table(["Context", *map(str, plan.concurrency)], rows)


def plan_document(info: RunInfo, plan: Plan) -> Document:
    engine = " ".join(filter(None, [info.engine.name, info.engine.version]))
    facts = {
        "Engine": engine or "OpenAI-compatible",
        "Model": info.model.name,
        "Context limit": f"{plan.limit:,} tokens" if plan.limit else "unknown",
        "KV capacity": capacity_text(info.capacity),
        "Max output": f"{plan.max_tokens:,} tokens",
        "Prefill at": ", ".join(map(show_size, plan.prefill_contexts)),
        "Estimated time": _estimate(plan),
    }
    skips = [Note(f"{one.place.phrase}: {one.reason}") for one in plan.points if one.skipped]
    sections = [
        Section("Server", [Facts(facts), *map(Note, plan.notes)]),
        Section(f"Decode grid: {len(plan.contexts)} × {len(plan.concurrency)}", [_grid(plan)]),
        Section(f"Skipped: {show_count(len(skips), 'cell')}", [*skips]),
    ]
    return Document("Plan", [f"{info.url} · no load was sent"], sections)
