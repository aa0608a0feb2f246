"""What run.json says about the server. What is unknown is left out."""

import platform
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmload.base.shell import shareable, with_home_variable
from llmload.model.info import CapacityInfo, EngineInfo, Hardware, ModelInfo, RunInfo
from llmload.model.server import GpuReading
from llmload.observe.named_replicas import as_stored
from llmload.observe.server import Server

#: The `--meta` keys that replace a discovered fact: its section in run.json, and its name there.
_META_KEYS = {
    "type": ("hardware", "type"),
    "gpu": ("hardware", "gpu"),
    "vram": ("hardware", "vram"),
    "os": ("hardware", "os"),
    "engine": ("engine", "name"),
    "version": ("engine", "version"),
    "quantization": ("engine", "quantization"),
    "backend": ("engine", "backend"),
    "repository": ("engine", "repository"),
    "build": ("engine", "build"),
    "commit": ("engine", "commit"),
    "model": ("model", "title"),
    "served_model": ("model", "name"),
    "revision": ("model", "revision"),
}
_QUANTIZATIONS = (
    r"NVFP4|MXFP[48]|FP[48]|AWQ|GPTQ|EXL[23]|INT[48]|W[48]A\d+|I?Q\d(?:_[0-9A-Z]{1,3}){1,2}|B?F16"
)


def describe(server: Server, command: str, endpoint: str) -> RunInfo:
    engine = server.model_engine
    facts = engine.facts
    model = server.engine.facts.model
    weights = facts.model_path or facts.model
    launch_command = server.settings.launch_command
    if server.process and not launch_command:
        launch_command = server.process.command()
    info = RunInfo(
        command=command,
        hardware=Hardware(),
        engine=EngineInfo(
            name=engine.name,
            version=facts.version,
            quantization=facts.quantization or quantization_in(weights),
            backend=facts.backend,
            repository=engine.repository,
            build=facts.build or None,
            commit=facts.commit or None,
            simulated=engine.is_simulated or server.engine.is_simulated,
        ),
        model=ModelInfo(
            name=with_home_variable(model),
            title=_model_title(weights) or None,
            revision=facts.revision or None,
            context_limit=server.context_limit,
        ),
        launch_command=shareable(launch_command) if launch_command else None,
        url=server.client.address.shown,
        proxy=server.client.proxy.origin if server.client.proxy else None,
        capacity=CapacityInfo.of(server.capacity),
        settings=server.settings.as_stored() | {"endpoint": endpoint, "model": model},
    )
    if server.settings.metrics is not None:
        info.settings["metrics"] = as_stored(server.settings.metrics)
    if targets := server.settings.target:
        info.settings["target"] = [client.name for client in server.clients[-len(targets) :]]
    _add_machine(info, server)
    return info


def _add_machine(info: RunInfo, server: Server) -> None:
    readings = server.gpus.read() if server.gpus and server.gpus.are_the_servers else []
    add_gpus(info.hardware, readings)
    if info.engine.simulated:
        info.hardware.type = "Simulated"
        return
    if server.process is None:
        return
    info.hardware.os = sys.platform
    driver = "cuda" if readings else server.process.gpu_driver()
    if driver == "none" and server.model_engine.runs_the_model_itself:
        info.hardware.type = "CPU"
        info.hardware.cpu = _cpu_name()
        info.engine.backend = info.engine.backend or "cpu"
    if driver in ("cuda", "rocm"):
        info.engine.backend = info.engine.backend or driver
    if driver == "cuda" and not info.engine.build:
        cuda_version = server.process.cuda_version()
        info.engine.build = f"cuda-{cuda_version}" if cuda_version else None


def add_gpus(hardware: Hardware, gpus: Sequence[GpuReading]) -> None:
    """Fills in the facts that `hardware` lacks."""
    names = Counter(gpu.name.removeprefix("NVIDIA ") for gpu in gpus if gpu.name)
    listed = [name if count == 1 else f"{count} × {name}" for name, count in names.items()]
    hardware.gpu = hardware.gpu or " + ".join(listed) or None
    if gpus and all(gpu.memory_bytes for gpu in gpus):
        memory_bytes = sum(gpu.memory_bytes or 0 for gpu in gpus)
        hardware.type = hardware.type or "Discrete GPU"
        hardware.vram = hardware.vram or f"{memory_bytes / 2**30:.0f} GB"


def add_meta(info: RunInfo, meta: Mapping[str, str]) -> None:
    for key, value in meta.items():
        # With its key, a value can be known for a secret.
        shown = shareable(f"{key}={value}").partition("=")[2]
        without_section = re.sub(r"^(hardware|engine|run)\.", "", key.lower())
        name = re.sub(r"[ -]", "_", without_section)
        if name in _META_KEYS:
            section, field = _META_KEYS[name]
            setattr(getattr(info, section), field, shown)
        else:
            info.meta = {**(info.meta or {}), key: shown}


def quantization_in(path: str) -> str | None:
    found = re.findall(rf"(?<![A-Z0-9])({_QUANTIZATIONS})(?![A-Z0-9])", _model_title(path).upper())
    return found[-1] if found else None


def _model_title(path: str) -> str:
    in_hub_cache = re.search(r"models--[^/]+?--([^/]+)/snapshots/[^/]+/?$", path)
    if in_hub_cache:
        return in_hub_cache[1]
    # A name such as `<b>chat</b>` has a slash, and is no path.
    if re.search(r"[<\[]/", path):
        return path
    return re.split(r"[/\\]", path.rstrip("/"))[-1].removesuffix(".gguf")


def _cpu_name() -> str | None:
    try:
        described = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return platform.processor() or None
    name = re.search(r"^model name\s*:(.+)", described, re.M)
    return name[1].strip() if name else None
