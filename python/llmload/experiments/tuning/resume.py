"""What `--resume` keeps from a stored tuning, and what it refuses."""

import json
import shlex
from pathlib import Path

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.secrets import REDACTED
from llmload.base.shell import split_command
from llmload.model.settings.declare import Arguments
from llmload.model.settings.tune import TuneSettings
from llmload.model.tuning import TuneInfo
from llmload.store.tuning import Tuning, info_of

_GOALS = {"maximise", "minimise"}


def _flag(name: str) -> str:
    return "the measuring command" if name == "measure" else TuneSettings.declared()[name].flag


def _with_secrets(stored: JsonObject) -> list[str]:
    return [name for name, value in stored.items() if REDACTED in json.dumps(value)]


def with_stored_settings(given: Arguments) -> Arguments:
    """For `--resume`: the stored settings, under those given now."""
    asked = TuneSettings.read({name: given[name] for name in ("resume", "out") if name in given})
    if not asked.resume:
        return given
    if asked.out is None:
        raise UsageError("--resume continues the tuning in --out. Give that folder.")
    replaced = set(given) | (_GOALS if _GOALS & set(given) else set())
    stored = {
        name: value
        for name, value in info_of(Tuning(asked.out)).settings.items()
        if name in TuneSettings.declared() and name not in replaced
    }
    if needed := _with_secrets(stored):
        raise UsageError(
            f"Secrets are not stored, so give {' and '.join(map(_flag, needed))} again: "
            "add --resume to the first command."
        )
    return {**stored, **given}


def _what_is_measured(stored: JsonObject) -> JsonObject:
    return {
        "serve": [split_command(command["text"]) for command in stored["serve"]],
        # The order sets each configuration's place in the grid.
        "vary": list(stored["vary"].items()),
        "measure": split_command(stored["measure"]["text"]),
    }


def refuse_changes(path: Path, then: TuneInfo, now: TuneInfo) -> None:
    old, new = _what_is_measured(then.settings), _what_is_measured(now.settings)
    changed = [_flag(name) for name in old if old[name] != new[name]]
    # The same words may name an edited config file, or another folder's dataset.
    changed = changed or [
        f"the measuring command's {name}"
        for name, value in now.measuring.items()
        if then.measuring.get(name, value) != value
    ]
    if changed:
        raise UsageError(
            f"Cannot resume {path}: {' and '.join(changed)} changed. "
            "Undo that, or start anew with another --out."
        )


def how_to_resume(stored: JsonObject, path: Path) -> str:
    command = shlex.join(["llmload", "tune", "--out", str(path), "--resume"])
    needed = " and ".join(map(_flag, _with_secrets(stored)))
    giving = f", giving {needed} again," if needed else ""
    return f"Finished launches are kept. Continue{giving} with: {command}"
