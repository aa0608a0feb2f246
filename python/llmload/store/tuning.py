"""A tuning's folder: `tune.json`, and a folder for each launch."""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.model.tuning import Launch, TuneInfo
from llmload.store import files, layout
from llmload.store.claim import claim, lock
from llmload.store.lock import is_being_written

_SERVER_LOG = "server.log"
_POLL_S = 0.1


def is_tuning(path: Path) -> bool:
    return (path / layout.TUNING_FILE).is_file() or path.name == layout.TUNING_FILE


class Tuning:
    """The folder that `tune` wrote.

    `info` is its tune.json. `best` holds the winner's values and `command` starts it; both are None
    if no configuration is valid. `ranking` has a row for each configuration.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        self.path: Path = path.parent if path.name == layout.TUNING_FILE else path
        self.info: JsonObject = _read(self.path)
        self.best: dict[str, str] | None = self.info["best"]
        self.command: str | None = self.info["command"]
        self.ranking: list[JsonObject] = self.info["ranking"]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Tuning {self.path}: {len(self.ranking)} configurations, best {self.best}>"

    def _repr_html_(self) -> str:
        from llmload.reports import notebook

        return notebook.of_tuning(self)


def _read(folder: Path) -> JsonObject:
    path = folder / layout.TUNING_FILE
    if not path.is_file():
        raise UsageError(
            f"{folder} holds no tuning: it has no {layout.TUNING_FILE}. "
            "Give the folder that tune's --out named."
        )
    try:
        stored: JsonObject = json.loads(path.read_bytes())
        version = int(stored["format_version"])
        if version <= layout.TUNING_FORMAT_VERSION:
            _ = msgspec.convert(stored, TuneInfo).stated
            return {"best": None, "command": None, "ranking": []} | stored
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
        raise UsageError(f"{path} is damaged, or is not llmload's. Copy it again.") from None
    raise UsageError(
        f"{folder} has format {version}, and this llmload reads tunings up to "
        f"{layout.TUNING_FORMAT_VERSION}. Upgrade it."
    )


def info_of(tuning: Tuning) -> TuneInfo:
    return msgspec.convert(tuning.info, TuneInfo)


def log_of(launch: Launch) -> str:
    """Relative to the tuning's folder."""
    return f"{launch.folder}/{_SERVER_LOG}"


class TuningWriter:
    """Closing it frees the folder for another llmload."""

    def __init__(self, path: Path, info: TuneInfo, held: ExitStack) -> None:
        self.path = path
        self.info = info
        self._held = held

    @classmethod
    def create(cls, out: Path | None, info: TuneInfo) -> "TuningWriter":
        with ExitStack() as held:
            path = claim(out, held, layout.RESERVED_FOR_A_TUNING)
            return cls(path, info, held.pop_all())

    @classmethod
    def reopen(cls, path: Path) -> "TuningWriter":
        with ExitStack() as held:
            lock(path, held)
            return cls(path, info_of(Tuning(path)), held.pop_all())

    def close(self) -> None:
        self._held.close()

    def save(self) -> None:
        self.info.format_version = layout.TUNING_FORMAT_VERSION
        # Unlike msgspec's, this JSON takes the stray bytes that a file's name may hold.
        text = json.dumps(msgspec.to_builtins(self.info), indent=2) + "\n"
        files.write_bytes(self.path / layout.TUNING_FILE, text.encode())

    def add_launch(self, configuration: int) -> Launch:
        """It is saved before its server starts, so that no number is ever used twice."""
        number = len(self.info.launches) + 1
        folder = f"{layout.LAUNCHES_FOLDER}/{number:03}"
        launch = Launch(number=number, configuration=configuration, folder=folder)
        self.info.launches.append(launch)
        self.save()
        files.write_bytes(self.path / log_of(launch), b"")
        return launch

    def wait_for_guard(self, launch: Launch) -> None:
        """That of a killed llmload holds its log until it has ended its server."""
        while is_being_written(self.path / log_of(launch)):
            time.sleep(_POLL_S)
