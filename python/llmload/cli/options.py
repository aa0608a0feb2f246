"""A command's flags, from the declarations of its settings. Their values stay text here."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from llmload.model.settings.declare import Setting, Settings

#: The name that stands for stdout in place of a file.
_STDOUT = "-"


def _parameter(setting: "Setting[Any, Any]") -> click.Parameter:
    kind = setting.kind
    if setting.positional:
        is_required = setting.default is None
        metavar = kind.metavar if is_required else None
        return click.Argument([setting.name], required=is_required, metavar=metavar)
    names = [setting.flag, setting.name]
    if kind.is_switch:
        # With no default, a switch that is not given leaves the config file's value.
        return click.Option(names, is_flag=True, default=None, help=setting.help)
    return click.Option(names, metavar=kind.metavar, multiple=kind.is_repeatable, help=setting.help)


class _CommandWithSettings(click.Command):
    """It imports its settings only when it is used, so that `llmload --help` imports none."""

    def __init__(self, *, classes: tuple[str, ...], **more: Any) -> None:
        super().__init__(**more)
        self._classes_to_add = list(classes)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        for name in self._classes_to_add:
            declared = resolve_name(f"llmload.model.settings.{name}").declared().values()
            self.params += [_parameter(setting) for setting in declared if not setting.python_only]
        self._classes_to_add.clear()
        return super().get_params(ctx)


def command_with(
    *classes: str, name: str | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose flags are these classes' settings, each named like `load:RunSettings`."""
    return click.command(name, cls=_CommandWithSettings, classes=classes)


def take(cls: type["Settings"], given: dict[str, object]) -> Mapping[str, object]:
    """Removes the arguments of one class of settings."""
    return {name: given.pop(name) for name in cls.declared() if name in given}


def with_stdout_as_no_file(given: Mapping[str, object]) -> Mapping[str, object]:
    return {**given, "out": None} if given.get("out") == _STDOUT else given
