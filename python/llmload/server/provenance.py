"""What the report says about the server. What is unknown is left out."""

import platform
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from llmload.engines.base import Engine
from llmload.server.gpus import GpuReading
from llmload.server.process import ServerProcess, shareable, with_home_variable

#: The `--meta` keys that replace a discovered fact: its section in run.json, and its name there.
_META_KEYS = {
    **{key: ("hardware", key) for key in ("type", "gpu", "vram", "os")},
    **{key: ("engine", key) for key in ("version", "quantization", "backend", "repository", "build", "commit")},
    "engine": ("engine", "name"),
    "model": ("model", "title"),
    "served_model": ("model", "name"),
    "revision": ("model", "revision"),
}


def describe_gpus(gpus: Sequence[GpuReading]) -> dict[str, str]:
    names = Counter(gpu.name.removeprefix("NVIDIA ") for gpu in gpus if gpu.name)
    facts = {"gpu": " + ".join(name if count == 1 else f"{count} × {name}" for name, count in names.items())}
    if gpus and all(gpu.memory_bytes for gpu in gpus):
        facts |= {"type": "Discrete GPU", "vram": f"{sum(gpu.memory_bytes or 0 for gpu in gpus) / 2**30:.0f} GB"}
    return _known(facts)


def _known(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if value not in (None, "")}


def describe(
    engine: Engine, process: ServerProcess | None, gpus: Sequence[GpuReading], launch_command: str | None
) -> dict[str, Any]:
    facts = engine.facts
    hardware, backend, build = describe_gpus(gpus), facts.backend, facts.build
    if facts.simulated:
        hardware = {"type": "Simulated"} | {key: value for key, value in hardware.items() if key != "type"}
    elif process:
        hardware["os"] = sys.platform
        driver = "cuda" if gpus else process.gpu_driver()
        if driver == "none" and engine.runs_the_model_itself:
            hardware |= _known({"type": "CPU", "cpu": _cpu_name()})
            backend = backend or "cpu"
        elif driver in ("cuda", "rocm"):
            backend = backend or driver
            if driver == "cuda" and not build and (version := process.cuda_version()):
                build = f"cuda-{version}"
    command = launch_command or (process.command() if process else None)
    source = facts.model_path or facts.model
    return {
        "hardware": hardware,
        "engine": _known(
            {
                "name": facts.name,
                "version": facts.version,
                "quantization": facts.quantization or quantization_in(source),
                "backend": backend,
                "repository": engine.repository,
                "build": build,
                "commit": facts.commit,
                "simulated": facts.simulated,
            }
        ),
        "model": _known(
            {
                "name": with_home_variable(facts.model),
                "title": _model_title(source),
                "revision": facts.revision,
                "context_limit": facts.context_limit,
            }
        ),
        "launch_command": command and shareable(command),
    }


def with_meta(info: dict[str, Any], meta: Mapping[str, str]) -> dict[str, Any]:
    info = {key: dict(value) if isinstance(value, dict) else value for key, value in info.items()}
    for key, value in meta.items():
        name = re.sub(r"[ -]", "_", re.sub(r"^(hardware|engine|run)\.", "", key.lower()))
        section, field = _META_KEYS.get(name, ("meta", key))
        info.setdefault(section, {})[field] = shareable(f"{key}={value}").partition("=")[2]
    return info


def quantization_in(path: str) -> str | None:
    formats = r"NVFP4|MXFP[48]|FP[48]|AWQ|GPTQ|EXL[23]|INT[48]|W[48]A\d+|I?Q\d(?:_[0-9A-Z]{1,3}){1,2}|B?F16"
    found = re.findall(rf"(?<![A-Z0-9])({formats})(?![A-Z0-9])", _model_title(path).upper())
    return found[-1] if found else None


def _model_title(path: str) -> str:
    if cached := re.search(r"models--[^/]+?--([^/]+)/snapshots/[^/]+/?$", path):
        return cached[1]
    return re.split(r"[/\\]", path.rstrip("/"))[-1].removesuffix(".gguf")


def _cpu_name() -> str | None:
    try:
        with open("/proc/cpuinfo") as lines:  # noqa: PTH123
            return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), None)
    except OSError:
        return platform.processor()
