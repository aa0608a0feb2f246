"""What `--resume` keeps from a stored sweep, and what it refuses."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from llmload.errors import UsageError
from llmload.safety import REDACTED
from llmload.settings import flag, stated
from llmload.store.run import Run

#: These change no figure.
_FREE_SETTINGS = {"timeout", "ca_cert", "insecure", "workers", "gpus", "model"}


def inherit(run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, under those given now. Keys were never stored, and must be given again."""
    if run.info.get("command") != "sweep":
        raise UsageError(f"{run.path} is not a sweep, so it cannot be resumed. Give another --out.")
    stored = {name: value for name, value in run.info["settings"].items() if REDACTED not in json.dumps(value)}
    return stored | {"url": run.info["url"]} | stated(given)


def identity(info: Mapping[str, Any]) -> dict[str, Any]:
    """What makes a server the same one. It may come back on another port."""
    command = re.sub(r" --port[ =]\S+", "", info.get("launch_command") or "")
    if info["engine"].get("simulated"):
        command = re.sub(r" --fault\S*( (?!--)\S+)?", "", command)
    return {
        "host": urlsplit(info["url"]).hostname,
        "engine": info["engine"].get("name"),
        "version": info["engine"].get("version"),
        "model": info["model"].get("name"),
        "weights": info["model"].get("title"),
        "context limit": info["model"].get("context_limit"),
        "KV capacity": info["capacity"].get("tokens"),
        "sequence slots": info["capacity"].get("slots"),
        "GPU": info["hardware"].get("gpu"),
        "launch command": command or None,
    }


def refuse_changes(run: Run, now: Mapping[str, Any]) -> None:
    """`now` is the run.json that a new sweep would write."""
    then = run.info
    pairs = [(name, then["identity"].get(name), value) for name, value in now["identity"].items()]
    settings = {name: value for name, value in now["settings"].items() if name not in _FREE_SETTINGS}
    pairs += [(flag(name), then["settings"].get(name, value), value) for name, value in settings.items()]
    if changes := [f"{name} was {_shown(old)} and is now {_shown(new)}" for name, old, new in pairs if old != new]:
        raise UsageError(
            f"Cannot resume {run.path}: {'; '.join(changes)}. Undo that, or start anew with another --out."
        )


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
