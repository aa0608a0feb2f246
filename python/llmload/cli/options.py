"""A command's flags, from the declarations of its settings. Their values stay text here."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from llmload.model.settings.declare import Arguments, Setting, Settings

Function = TypeVar("Function", bound=Callable[..., Any])
#: The name that stands for stdout in place of a file.
_STDOUT = "-"


def _decorator(setting: Setting[Any, Any]) -> Callable[[Function], Function]:
    kind = setting.kind
    if setting.positional:
        is_required = setting.default is None
        metavar = kind.metavar if is_required else None
        return click.argument(setting.name, required=is_required, metavar=metavar)
    if kind.is_switch:
        # With no default, a switch that is not given leaves the config file's value.
        return click.option(
            setting.flag, setting.name, is_flag=True, default=None, help=setting.help
        )
    return click.option(
        setting.flag,
        setting.name,
        metavar=kind.metavar,
        multiple=kind.is_repeatable,
        help=setting.help,
    )


def flags_of(*classes: type[Settings]) -> Callable[[Function], Function]:
    def add_flags(function: Function) -> Function:
        settings = [setting for cls in classes for setting in cls.declared().values()]
        for setting in reversed(settings):
            if not setting.python_only:
                function = _decorator(setting)(function)
        return function

    return add_flags


def take(cls: type[Settings], given: dict[str, object]) -> Arguments:
    """Removes the arguments of one class of settings."""
    return {name: given.pop(name) for name in cls.declared() if name in given}


def with_stdout_as_no_file(given: Arguments) -> Arguments:
    return {**given, "out": None} if given.get("out") == _STDOUT else given
