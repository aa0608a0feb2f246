"""The parts of a report that say what was measured, and the parts that every kind of run shares."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from llmload.reports import cells as fmt
from llmload.reports.cells import Cell
from llmload.reports.document import Block, Code, Facts, Note, Section

Info = Mapping[str, Any]
_STATES = {
    "running": "This run has not ended, or was killed. Cells that are missing were not run.",
    "interrupted": "This run was interrupted. Cells that are missing were not run.",
    "failed": "This run stopped on an error. Cells that are missing were not run.",
}
_MOST_LISTED = 6


def capacity_text(capacity: Info) -> str:
    slots = f"; {capacity['slots']:,} sequence slots" if capacity.get("slots") else ""
    if not capacity.get("tokens"):
        return f"unknown (--kv-tokens sets it){slots}"
    bound = "" if capacity.get("certain", True) else "at most "
    return f"{bound}{capacity['tokens']:,} tokens, from {capacity['source']}{slots}"


def subtitles(info: Info) -> list[str]:
    hardware, engine, model = info["hardware"], info["engine"], info["model"]
    machine = " ".join(filter(None, [hardware.get("gpu"), (hardware.get("vram") or "").replace(" ", "")]))
    machine = "a simulated server" if engine.get("simulated") else machine or hardware.get("cpu")
    name = model.get("title") or model.get("name") or "Unknown model"
    build = " · ".join(filter(None, map(engine.get, ("name", "version", "quantization"))))
    return list(filter(None, [f"{name} on {machine}" if machine else name, build]))


def warnings(info: Info) -> list[str]:
    simulated = "The server is simulated: these figures come from its settings, not from a real model or GPU."
    return list(filter(None, [info["engine"].get("simulated") and simulated, _STATES.get(info.get("state", ""))]))


def server_facts(info: Info) -> dict[str, dict[str, Any]]:
    hardware, engine = info["hardware"], info["engine"]
    rest = ("version", "quantization", "backend", "repository", "build", "commit")
    return {
        "Hardware": {"Type": hardware.get("type")}
        | {key.upper(): hardware.get(key) for key in ("gpu", "cpu", "vram", "os")},
        "Engine": {"Engine": engine.get("name")} | {key.capitalize(): engine.get(key) for key in rest},
    }


def sections(info: Info, cells: Sequence[Cell], method: Mapping[str, Any]) -> list[Section]:
    """`method` holds the Run facts that depend on the kind of run."""
    tool, model, settings = info.get("imported_from") or info["tool"], info["model"], info["settings"]
    clocks = {cell["clock"] for cell in cells} - {None}
    run = {
        "Served model": model.get("name"),
        "Revision": model.get("revision"),
        "Benchmark tool": f"{tool['name']} v{tool['version']}",
        **method,
        "Endpoint": settings.get("endpoint"),
        "Context limit": model.get("context_limit") and f"{model['context_limit']:,} tokens",
        "KV capacity": capacity_text(info["capacity"]),
        "Token times": ("user-space clock" if "user" in clocks else "kernel receive stamps") if clocks else None,
        "Proxy": info.get("proxy"),
        "Price": settings.get("price_per_hour") and f"{settings['price_per_hour']:g} an hour",
        "Started": info.get("started"),
    }
    run |= info.get("meta", {})
    found = [Section(title, [Facts(facts)]) for title, facts in (server_facts(info) | {"Run": run}).items()]
    return found + ([Section("Launch command", [Code(info["launch_command"])])] if info.get("launch_command") else [])


def findings(cells: Sequence[Cell]) -> list[Section]:
    """A message that many cells share is given once."""
    having: dict[tuple[bool, str, str], list[str]] = defaultdict(list)
    for cell in cells:
        for finding in cell["findings"] or []:
            having[cell["status"] == "valid", finding["code"], finding["message"]].append(fmt.label(cell))
    notes: list[Block] = []
    for (_, code, message), labels in sorted(having.items(), key=lambda item: item[0][0]):
        more = f" and {len(labels) - _MOST_LISTED} more" if len(labels) > _MOST_LISTED else ""
        notes.append(Note(f"{', '.join(labels[:_MOST_LISTED])}{more}: {code}: {message}"))
    return [Section("Findings", notes)]


def efficiency(cells: Sequence[Cell]) -> list[Section]:
    columns = [
        fmt.column("Watts", "watts", partial(fmt.number, decimals=0)),
        fmt.column("Tokens per joule", "tokens_per_joule", partial(fmt.number, decimals=2)),
        fmt.column("GPU use", "gpu_utilization", partial(fmt.number, decimals=0, unit="%")),
        fmt.column("GPU temperature", "gpu_temperature_c", partial(fmt.number, decimals=0, unit=" °C")),
        fmt.column(
            "Cost per million tokens",
            "cost_per_million_tokens",
            lambda cost: fmt.number(cost, 2 if (cost or 1) >= 1 else 4),
        ),
        fmt.column("Speculative acceptance", "acceptance", fmt.percent),
    ]
    caption = "Tokens are output tokens, except in prefill."
    return [Section("Efficiency", list(fmt.table_of_known(cells, columns)), caption)]
