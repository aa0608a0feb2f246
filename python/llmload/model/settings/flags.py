"""Settings as the flags of a command line. Their values stay text here.

It is not part of `cli`, because `llmload.tune` reads a measuring command's flags too.
"""

from collections.abc import Sequence
from typing import Any

import click

from llmload.model.settings.declare import Setting, Settings, stated


def _parameter(setting: Setting[Any, Any]) -> click.Parameter:
    kind = setting.kind
    if setting.positional and kind.is_repeatable:
        return click.Argument([setting.name], nargs=-1, metavar=kind.metavar)
    if setting.positional:
        metavar = kind.metavar if setting.required else None
        return click.Argument([setting.name], required=setting.required, metavar=metavar)
    names = [setting.flag, setting.name]
    if kind.is_switch:
        # With no default, a switch that is not given leaves the config file's value.
        return click.Option(names, is_flag=True, default=None, help=setting.help)
    return click.Option(names, metavar=kind.metavar, multiple=kind.is_repeatable, help=setting.help)


def parameters_of(cls: type[Settings]) -> list[click.Parameter]:
    return [_parameter(setting) for setting in cls.declared().values() if not setting.python_only]


def read_flags(words: Sequence[str], *classes: type[Settings]) -> dict[str, object]:
    """The arguments that these words give. Raises ValueError if they are not such flags."""
    parameters = [parameter for cls in classes for parameter in parameters_of(cls)]
    command = click.Command(None, params=parameters, add_help_option=False)
    try:
        return stated(command.make_context(None, list(words)).params)
    except click.UsageError as error:
        raise ValueError(" ".join(error.format_message().split()).rstrip(".")) from None
