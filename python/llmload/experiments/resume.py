"""What `--resume` keeps from a stored sweep, and what it refuses."""

import json
import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from llmload.base.errors import UsageError
from llmload.base.secrets import REDACTED, secret_values
from llmload.model.info import RunInfo
from llmload.model.settings.declare import Arguments
from llmload.model.settings.sweep import SweepSettings
from llmload.net.address import Address
from llmload.observe.named_replicas import as_stored
from llmload.store.run import Run, info_of


def with_stored_settings(given: Arguments) -> Arguments:
    """For `--resume`: the stored settings, under those given now. Keys were never stored."""
    own = {name: given[name] for name in ("resume", "out") if name in given}
    asked = SweepSettings.read(own)
    if not asked.resume:
        return given
    if asked.out is None:
        raise UsageError("--resume continues the run in --out. Give that folder.")
    run = Run(asked.out)
    info = info_of(run)
    if info.command != "sweep":
        raise UsageError(f"{run.path} is not a sweep, so it cannot be resumed. Give another --out.")
    stored = {
        name: value
        for name, value in info.settings.items()
        if name in SweepSettings.declared() and REDACTED not in json.dumps(value)
    }
    # A URL that was only the first --target is not one more server.
    has_own_url = info.url not in stored.get("target", [])
    return {**stored, "url": info.url if has_own_url else None, **given}


def identity(info: RunInfo) -> dict[str, str | int | None]:
    """What makes a server the same one. It may come back on another port."""
    command = re.sub(r" --port[ =]\S+", "", info.launch_command or "")
    if info.engine.simulated:
        command = re.sub(r" --fault\S*( (?!--)\S+)?", "", command)
    hosts = (urlsplit(url).hostname or "" for url in info.targets or [info.url or ""])
    return {
        "host": ", ".join(hosts) or None,
        "engine": info.engine.name,
        "version": info.engine.version,
        "model": info.model.name,
        "weights": info.model.title,
        "context limit": info.model.context_limit,
        "KV capacity": info.capacity.tokens,
        "sequence slots": info.capacity.slots,
        "GPU": info.hardware.gpu,
        "launch command": command or None,
    }


def refuse_changes(run: Run, now: RunInfo) -> None:
    """`now` is the run.json that a new sweep would write."""
    then = info_of(run)
    compared: list[tuple[str, object, object]] = []
    for name, value in (now.identity or {}).items():
        compared.append((name, (then.identity or {}).get(name), value))
    for name, setting in SweepSettings.declared().items():
        # A setting that is newer than the run was not stored with it.
        if setting.stored and setting.shapes_figures and name in then.settings:
            compared.append((setting.flag, then.settings[name], now.settings[name]))
    changes = [
        f"{name} was {_shown(old)} and is now {_shown(new)}"
        for name, old, new in compared
        if old != new
    ]
    if changes:
        raise UsageError(
            f"Cannot resume {run.path}: {'; '.join(changes)}. "
            "Undo that, or start anew with another --out."
        )


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, list):
        return ",".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def how_to_resume(settings: SweepSettings, address: Address, path: Path) -> str:
    url = [] if settings.target and settings.url is None else [address.shown]
    command = shlex.join(["llmload", "sweep", *url, "--out", str(path), "--resume"])
    targets = map(Address.parse, settings.target)
    never_stored = {
        "the key": settings.api_key or address.query or address.credentials,
        "--target": any(one.query or one.credentials for one in targets),
        "--header": settings.headers,
        "--proxy": settings.proxy,
        "--extra-body": secret_values(settings.extra_body),
        "--launch-command": settings.launch_command,
        "--gpu-metrics": settings.gpu_metrics,
        "--metrics": REDACTED in as_stored(settings.metrics or []),
    }
    needed = " and ".join(name for name, was_given in never_stored.items() if was_given)
    giving = f", giving {needed} again," if needed else ""
    return f"Finished cells are kept. Continue{giving} with: {command}"
