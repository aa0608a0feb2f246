"""A tuning's configurations, with the commands of each. All is checked before the first launch."""

import math
import shlex
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from llmload.base import limits
from llmload.base.errors import DoubtfulSetting, UsageError
from llmload.experiments.tuning.measuring import read_measuring
from llmload.model.commands import (
    PORT,
    Command,
    fill_text,
    places_in,
    split_environment,
    starts_a_container,
)
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.tune import TuneSettings
from llmload.model.tuning import SERVE, Values
from llmload.net.address import Address

#: The winning command gets this one, unless `--url` names another.
_USUAL_PORT = 8000
_EXAMPLE = "llmload tune --serve 'vllm serve MODEL --port {port}' -- search --workload chat"


@dataclass(frozen=True)
class Configuration:
    #: With `serve`, if there are several.
    values: Values
    serve: Command
    settings: TuneSettings

    def _places(self, port: int) -> dict[str, str]:
        varied = {name: value for name, value in self.values.items() if name != SERVE}
        return varied | {PORT: str(port)}

    def words(self, command: Command, port: int) -> list[str]:
        try:
            return command.filled(self._places(port))
        except ValueError as error:
            raise UsageError(f"--vary: {error}. Quote it as in a shell.") from None

    def url(self, port: int) -> str:
        return fill_text(self.settings.url, self._places(port))

    @property
    def fixed_port(self) -> int | None:
        """That of a `--url` with no `{port}`."""
        is_fixed = PORT not in places_in(self.settings.url)
        return Address.parse(self.url(_USUAL_PORT), "--url").port if is_fixed else None

    @property
    def usual_port(self) -> int:
        return self.fixed_port or _USUAL_PORT

    def measuring_words(self, port: int) -> list[str]:
        assert self.settings.measure
        return self.words(self.settings.measure, port)

    def measuring(self, port: int, **more: object) -> CommonSettings:
        assert self.settings.measure
        words, folder = self.measuring_words(port), self.settings.measure.path
        return read_measuring(words, folder, url=self.url(port), **more)


def _commands(settings: TuneSettings) -> list[Command]:
    return [*settings.serve, *filter(None, [settings.measure, settings.stop])]


def _way_to_a_place(name: str, used: list[str], settings: TuneSettings) -> str:
    if name in TuneSettings.declared():
        return "If it is meant for tune itself, move it above [vary] in the config file."
    strays = ", ".join(f"{{{one}}}" for one in used if one not in (PORT, *settings.vary))
    return f"Write {{{name}}} where its value goes." + (f" It has {strays}." if strays else "")


def _check_places(settings: TuneSettings) -> None:
    assert settings.measure
    used = [name for one in (*settings.serve, settings.measure) for name in places_in(one.text)]
    if any(serve.text == f"{{{PORT}}}" for serve in settings.serve):
        raise UsageError("Each item of serve is a whole command. Write one command as one text.")
    for name in settings.vary:
        if name not in used:
            raise UsageError(
                f"--vary {name} has no place in --serve. {_way_to_a_place(name, used, settings)}"
            )
    for command in _commands(settings):
        for name in places_in(command.text):
            if name not in (PORT, *settings.vary) and f"${{{name}}}" not in command.text:
                doubt = f"{{{name}}} is passed on as it is. For a place, add --vary {name}=A,B."
                warnings.warn(DoubtfulSetting(doubt), stacklevel=1)
    lacks_port = any(PORT not in places_in(serve.text) for serve in settings.serve)
    if lacks_port and PORT in places_in(settings.url):
        raise UsageError(
            "--serve has no {port}. Put it where the server's port goes, like --port {port}, "
            "or name a fixed one with --url http://127.0.0.1:8000."
        )


def _names_for(serve: Command, settings: TuneSettings) -> list[str]:
    """A name that only another engine's command has would give this one the same launch twice."""
    assert settings.measure
    used = {*places_in(serve.text), *places_in(settings.measure.text)}
    return [name for name in settings.vary if name in used]


def _combinations(settings: TuneSettings) -> Iterator[Configuration]:
    for serve in settings.serve:
        names = _names_for(serve, settings)
        own = {SERVE: serve.text} if len(settings.serve) > 1 else {}
        for values in product(*(settings.vary[name] for name in names)):
            yield Configuration(own | dict(zip(names, values, strict=True)), serve, settings)


def _check_commands(configuration: Configuration) -> None:
    port, stop = configuration.usual_port, configuration.settings.stop
    Address.parse(configuration.url(port), "--url")
    server = configuration.words(configuration.serve, port)
    if not split_environment(server)[1]:
        raise UsageError("--serve names no program. Give the whole command that starts a server.")
    if stop and not split_environment(configuration.words(stop, port))[1]:
        raise UsageError("--stop names no program. Give the whole command that ends a server.")
    if starts_a_container(server) and not stop:
        example = shlex.quote("docker rm -f tune-{port}")
        raise UsageError(
            "--serve starts a container, which would outlive its command. "
            f"Name it with --name tune-{{port}}, and add --stop {example}."
        )


def make_grid(settings: TuneSettings) -> list[Configuration]:
    if sys.platform == "win32":
        raise UsageError(
            "tune needs Linux or macOS, to be sure of ending its servers. Use WSL, or start each "
            "server yourself, measure it, and give the runs to `llmload compare`."
        )
    if not settings.serve:
        raise UsageError(f"tune needs a command that starts a server. For example: {_EXAMPLE}")
    if not settings.measure:
        raise UsageError(f"tune needs a measuring command after --. For example: {_EXAMPLE}")
    for command in _commands(settings):
        if not command.path.is_dir():
            raise UsageError(f"The commands' folder {command.folder} is gone. Give them again.")
    _check_places(settings)
    size = sum(
        math.prod(len(settings.vary[name]) for name in _names_for(serve, settings))
        for serve in settings.serve
    )
    if size > limits.MAX_CONFIGURATIONS:
        raise UsageError(
            f"The grid has {size:,} configurations, past the limit of "
            f"{limits.MAX_CONFIGURATIONS:,}. Vary fewer values at a time."
        )
    grid = list(_combinations(settings))
    for configuration in grid:
        _check_commands(configuration)
    return grid


def distance(first: Configuration, second: Configuration) -> float:
    """In steps along the lists of values. Another engine is further off than any value."""
    steps = 0.0 if first.serve == second.serve else float(limits.MAX_CONFIGURATIONS)
    for name, choices in first.settings.vary.items():
        if name in first.values and name in second.values:
            steps += abs(choices.index(first.values[name]) - choices.index(second.values[name]))
    return steps
