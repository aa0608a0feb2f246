"""Settings as the flags of a command line. Their values stay text here.

It is not part of `cli`, because `llmload.tune` reads a measuring command's flags too.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from click.shell_completion import CompletionItem

from llmload.base.option import TopicOption
from llmload.model.settings.declare import Setting, Settings, stated
from llmload.model.settings.kinds import Kind


def _complete(
    kind: Kind, context: click.Context, parameter: click.Parameter, begun: str
) -> list[CompletionItem]:
    if kind.path_type:
        return [CompletionItem(begun, type=kind.path_type)]
    return [CompletionItem(choice) for choice in kind.choices if choice.startswith(begun)]


def _parameter(setting: Setting[Any, Any]) -> click.Parameter:
    kind = setting.kind
    complete = partial(_complete, kind)
    if setting.positional and kind.is_repeatable:
        return click.Argument([setting.name], nargs=-1, metavar=kind.metavar)
    if setting.positional:
        metavar = kind.metavar if setting.required else None
        return click.Argument(
            [setting.name], required=setting.required, metavar=metavar, shell_complete=complete
        )
    option = partial(
        TopicOption, [setting.flag, setting.name], topic=setting.topic, help=setting.help
    )
    if kind.is_switch:
        # With no default, a switch that is not given leaves the config file's value.
        return option(is_flag=True, default=None)
    return option(metavar=kind.metavar, multiple=kind.is_repeatable, shell_complete=complete)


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
