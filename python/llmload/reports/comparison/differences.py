"""What differs between two runs, apart from their figures."""

import json
from typing import NamedTuple

from llmload.base.shell import split_command
from llmload.model.info import RunInfo
from llmload.reports import matrix_report, sections

#: A difference in one of these is a difference in what was asked, so the figures are not alike.
_METHOD = {
    "Benchmark tool",
    "Decode test",
    "Prefill mode",
    "Max output",
    "Prompts",
    "Endpoint",
    "Extra body",
    "Corpus",
    "Workload",
    "Images",
    "Mix",
    "Turns",
    "Schedule",
    "Searched for",
    "Simulated",
}


class Difference(NamedTuple):
    name: str
    a: str | int | None
    b: str | int | None

    @property
    def is_of_method(self) -> bool:
        return self.name in _METHOD


def _launch_flags(command: str | None) -> dict[str, str]:
    if not command:
        return {}
    values_by_flag: dict[str, list[str]] = {"command": []}
    flag = "command"
    for word in split_command(command):
        value = word
        is_flag = word.startswith("-") and word.lstrip("-")[:1].isalpha()
        if is_flag:
            flag, _, value = word.partition("=")
            values_by_flag.setdefault(flag, [])
        if value:
            values_by_flag[flag].append(value)
    return {f"Launch {flag}": " ".join(values) or "set" for flag, values in values_by_flag.items()}


def _searched_for(stated: list[str]) -> dict[str, str | None]:
    """A search's objectives are part of its method, as they set its answer."""
    return {"Objectives": None, "Searched for": ", ".join(sorted(stated))}


def _facts(info: RunInfo) -> dict[str, str | int | None]:
    settings = info.stored_settings
    tool = info.imported_from or info.tool
    method = matrix_report.method(info, info.plan) if info.plan else info.method
    return {
        **sections.hardware_facts(info),
        **sections.engine_facts(info),
        "Model": info.model.title,
        "Served model": info.model.name,
        "Revision": info.model.revision,
        "Simulated": "yes" if info.engine.simulated else "no",
        "KV capacity": info.capacity.tokens,
        "Servers": len(info.targets) if info.targets else None,
        "Sending machines": len(info.machines) if info.machines else None,
        **_launch_flags(info.launch_command),
        "Benchmark tool": tool.name,
        "Tool version": tool.version,
        **(method or {}),
        "Endpoint": settings.endpoint,
        "Extra body": json.dumps(settings.extra_body) if settings.extra_body else None,
        "Corpus": settings.corpus,
        **(_searched_for(settings.slo) if info.search else {}),
        **(info.meta or {}),
    }


def differences(a: RunInfo, b: RunInfo) -> list[Difference]:
    facts_a = _facts(a)
    facts_b = _facts(b)
    pairs = (Difference(name, facts_a.get(name), facts_b.get(name)) for name in facts_a | facts_b)
    return [pair for pair in pairs if pair.a != pair.b]
