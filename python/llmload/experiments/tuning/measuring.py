"""The measuring command of a tuning: what follows `--`."""

from collections.abc import Sequence
from pathlib import Path

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.secrets import secrets_in_command
from llmload.experiments import curve, injections, search
from llmload.experiments.plan import make_plan
from llmload.measure.sender import own_files
from llmload.model.plan import Plan
from llmload.model.server import Capacity
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.config import with_config
from llmload.model.settings.flags import read_flags
from llmload.model.settings.load import LoadSettings, RunSettings, SearchSettings
from llmload.model.settings.sweep import SweepSettings
from llmload.model.settings.tune import TuneSettings
from llmload.net.client import Client
from llmload.workloads.lanes import open_workload

_COMMANDS: dict[str, type[CommonSettings]] = {
    "sweep": SweepSettings,
    "run": RunSettings,
    "search": SearchSettings,
}
_ITS_OWN = "belongs to tune itself. Put it before the --"
#: Why each of these cannot be given after `--`.
_REFUSED = {
    "url": "takes no URL, as tune starts the server. Leave it out, or give tune --url",
    "out": _ITS_OWN,
    "resume": _ITS_OWN,
    "dry_run": _ITS_OWN,
    "demo": "starts a server of its own. Leave it out",
    "target": "names a server that tune does not start. Leave it out",
    "ray": "is not for a tuning, whose server runs on this machine. Leave it out",
    "proxy": "would hide which process answers. Leave it out",
}
#: A config file that also serves for single runs may name these, and tune replaces them.
_REPLACED_IN_A_FILE = ("url", "out")
_PLACES_OF_CELLS = ("concurrency", "rate", "contexts", "prefill_contexts", "inject")
_TYPICAL_SEARCH_STEPS = 7


def read_measuring(words: list[str], folder: Path, **ours: object) -> CommonSettings:
    """`ours` are the settings that the tuning gives it, such as its URL."""
    name, *flags = words[1:] if words[:1] == ["llmload"] and words[1:] else words or [""]
    if name not in _COMMANDS:
        raise UsageError(
            "After -- comes sweep, run or search, with its flags. "
            "For example: -- search --workload chat"
        )
    own = _COMMANDS[name]
    for key in TuneSettings.declared().keys() - own.declared().keys():
        if f"--{key}" in flags:
            raise UsageError(f"--{key} {_ITS_OWN}.")
    try:
        given = read_flags(flags, own, own.switches)
    except ValueError as error:
        raise UsageError(f"{name}: {error}. See `llmload {name} --help`.") from None
    declared = own.declared() | own.switches.declared()
    typed = {key: declared[key].kind.from_file(value, folder) for key, value in given.items()}
    arguments = with_config(own, typed)
    for key, why in _REFUSED.items():
        if key in typed or (arguments.get(key) and key not in _REPLACED_IN_A_FILE):
            raise UsageError(f"{name if key == 'url' else declared[key].flag} {why}.")
    # --strict asks for what a tuning always does: no suspect result wins.
    stated = {key: value for key, value in arguments.items() if key in own.declared()}
    return own.read(stated | ours)


def secrets_of(settings: CommonSettings) -> list[str]:
    addresses = [*(settings.metrics or []), settings.gpu_metrics or ""]
    return [*Client(settings).secrets.values, *secrets_in_command(addresses)]


def as_shaping_figures(settings: CommonSettings) -> JsonObject:
    declared = settings.declared()
    return {
        name: one for name, one in settings.as_stored().items() if declared[name].shapes_figures
    }


def do_cells_differ(measurings: Sequence[CommonSettings]) -> bool:
    """Such cells are matched by their order, so each command needs as many."""
    grids = [[getattr(one, name, None) or [] for name in _PLACES_OF_CELLS] for one in measurings]
    kinds = {(type(one), *map(len, grid)) for one, grid in zip(measurings, grids, strict=True)}
    if len(kinds) > 1:
        raise UsageError(
            "The measuring command must be of one kind, and have as many loads and contexts, for "
            "every configuration. Tune the others apart."
        )
    return any(grid != grids[0] for grid in grids)


def _plan(settings: SweepSettings) -> Plan:
    """With no server to ask, nothing is known to be skipped."""
    return make_plan(settings, settings.context_limit, Capacity())


def check_files(settings: CommonSettings) -> None:
    """A slip that needs no server to be seen must not cost a launch."""
    own_files(settings)
    if isinstance(settings, LoadSettings):
        open_workload(settings)
    elif isinstance(settings, SweepSettings):
        _plan(settings)


def estimate_s(settings: CommonSettings) -> float | None:
    """Of one launch's measuring. None if only the server's speed sets it."""
    if isinstance(settings, SweepSettings):
        plan = _plan(settings)
        return plan.decode_s(plan.runnable) + plan.typical_warming_s
    if isinstance(settings, SearchSettings):
        step_s = (settings.warmup or 0) + (settings.duration or search.DEFAULT_DURATION_S)
        return _TYPICAL_SEARCH_STEPS * step_s
    assert isinstance(settings, RunSettings)
    loads = len(settings.concurrency or settings.rate or [1])
    if settings.inject:
        around_s = 2 * (settings.duration or injections.DEFAULT_DURATION_S)
        return loads * len(settings.inject) * injections.INJECTIONS * around_s
    duration_s = curve.duration_s_of(settings)
    return loads * ((settings.warmup or 0) + duration_s) if duration_s else None
