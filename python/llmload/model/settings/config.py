"""`--config FILE.toml`: a command's flags, keyed by their names without the dashes."""

from pathlib import Path
from typing import Any

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.spelling import suggestion
from llmload.base.textfiles import open_text
from llmload.model.settings.common import Configurable
from llmload.model.settings.declare import Arguments, Setting, stated


def with_config(cls: type[Configurable], arguments: Arguments) -> dict[str, object]:
    """The values of the file that `config` names, under those that were given outright."""
    given = stated(arguments)
    if "config" not in given:
        return given
    path = cls.declared()["config"].read(given.pop("config"))
    return _read_config(path, _keys(cls)) | given


def without_switches(cls: type[Configurable], arguments: Arguments) -> Arguments:
    """With the config file's values, but for the command line's switches."""
    given = with_config(cls, arguments)
    for name, switch in cls.switches.declared().items():
        # `strict` sets only an exit status. To pass over the others would send unwanted load.
        if switch.read(given.pop(name, False)) and name != "strict":
            raise UsageError(
                f"--config: {switch.key} works only on the command line. Leave it out."
            )
    return given


def _keys(cls: type[Configurable]) -> dict[str, Setting[Any, Any]]:
    declared = cls.declared() | cls.switches.declared()
    del declared["config"]
    return {setting.key: setting for setting in declared.values() if not setting.python_only}


def _read_config(path: Path, known: dict[str, Setting[Any, Any]]) -> dict[str, object]:
    values = {}
    for key, written in _read_table(path).items():
        if key not in known:
            raise _unknown_key(path, key, written, known)
        setting = known[key]
        try:
            values[setting.name] = setting.kind.from_file(written, path.parent)
            setting.kind.read(values[setting.name])
        except ValueError as error:
            raise UsageError(f"--config {path}: {key}: {error}.") from None
    return values


def _unknown_key(
    path: Path, key: str, written: object, known: dict[str, Setting[Any, Any]]
) -> UsageError:
    problem = f"--config {path}: this command has no key {key[:60]!r}."
    if isinstance(written, dict) and written.keys() & known.keys():
        return UsageError(f"{problem} Keys stand at the top of the file, under no [heading].")
    return UsageError(f"{problem} {suggestion(key[:60], known)}")


def _read_table(path: Path) -> dict[str, object]:
    import msgspec

    with open_text(path, "--config") as file:
        text = file.read(limits.MAX_CONFIG_BYTES + 1)
    if len(text) > limits.MAX_CONFIG_BYTES:
        raise UsageError(f"--config {path} passes the limit of 1 MiB. Give a TOML file of flags.")
    try:
        return msgspec.toml.decode(text, type=dict[str, object])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"--config {path} is not valid TOML: {error}. Write each flag like "
            """duration = "30s", and a path with backslashes in 'single quotes'."""
        ) from None
