"""A run's model, machine and engine, in words."""

from llmload.model.info import RunInfo


def _machine(info: RunInfo) -> str | None:
    if info.engine.simulated:
        return "a simulated server"
    hardware = info.hardware
    vram = (hardware.vram or "").replace(" ", "")
    return " ".join(filter(None, [hardware.gpu, vram])) or hardware.cpu


def what_was_measured(info: RunInfo) -> list[str]:
    name = info.model.title or info.model.name or "Unknown model"
    machine = _machine(info)
    engine = info.engine
    servers = len(info.targets or [])
    parts = [engine.name, engine.version, engine.quantization, servers > 1 and f"{servers} servers"]
    build = " · ".join(part for part in parts if part)
    return list(filter(None, [f"{name} on {machine}" if machine else name, build]))
