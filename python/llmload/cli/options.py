"""A command's flags, from the declarations of its settings."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from llmload.cli.help import Command

if TYPE_CHECKING:
    from llmload.model.settings.declare import Settings

#: The name that stands for stdout in place of a file.
_STDOUT = "-"


class CommandWithSettings(Command):
    """It imports its settings only when it is used, so that `llmload --help` imports none."""

    def __init__(self, *, classes: tuple[str, ...], **more: Any) -> None:
        super().__init__(**more)
        self._classes_to_add = list(classes)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from llmload.model.settings.flags import parameters_of

        for name in self._classes_to_add:
            self.params += parameters_of(resolve_name(f"llmload.model.settings.{name}"))
        self._classes_to_add.clear()
        return super().get_params(ctx)


def command_with(
    *classes: str, name: str | None = None, cls: type[CommandWithSettings] = CommandWithSettings
) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose flags are these classes' settings, each named like `load:RunSettings`."""
    return click.command(name, cls=cls, classes=classes)


def take(cls: type["Settings"], given: dict[str, object]) -> Mapping[str, object]:
    """Removes the arguments of one class of settings."""
    return {name: given.pop(name) for name in cls.declared() if name in given}


def with_stdout_as_no_file(given: Mapping[str, object]) -> Mapping[str, object]:
    return {**given, "out": None} if given.get("out") == _STDOUT else given
