"""`llmload completion`, and what the shell is offered where no setting's kind says it."""

from collections.abc import Callable, Mapping

import click
from click.shell_completion import CompletionItem, ShellComplete, get_completion_class

from llmload.cli.help import Command
from llmload.cli.options import CommandWithSettings

_Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_PROGRAM = "llmload"
#: The script runs llmload with this set, and click then prints completions and runs no command.
_VARIABLE = "_LLMLOAD_COMPLETE"
_SHELLS = ("bash", "zsh", "fish")
_MEASURING_COMMANDS = ("sweep", "run", "search")
_LATER_WORDS = "llmload.words_after_dashes"


def directories(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="dir")]


def files(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


def words(meanings: Mapping[str, str]) -> _Completer:
    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
        fitting = [word for word in meanings if word.startswith(begun)]
        return [CompletionItem(word, help=meanings[word]) for word in fitting]

    return complete


class CommandBeforeAnother(CommandWithSettings):
    """After its `--` comes a measuring command, which is completed as if it stood alone."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing and "--" in args:
            ctx.meta[_LATER_WORDS] = args[args.index("--") + 1 :]
            return []
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        # With no parameter to ask, click asks the command.
        return [] if _LATER_WORDS in ctx.meta else super().get_params(ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if _LATER_WORDS not in ctx.meta:
            return super().shell_complete(ctx, incomplete)
        later = ctx.meta[_LATER_WORDS]
        alone = ShellComplete(ctx.find_root().command, {}, _PROGRAM, _VARIABLE)
        offered = alone.get_completions(later, incomplete)
        return offered if later else [one for one in offered if one.value in _MEASURING_COMMANDS]


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(_SHELLS), metavar="|".join(_SHELLS))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags and their values.

    Save it once, as below, and open a new shell. It asks llmload at each Tab, so it need not be
    saved again after an upgrade.
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(context.find_root().command, {}, _PROGRAM, _VARIABLE).source()
    # click's script for fish would end each description at its first comma.
    click.echo(script.replace('string split ","', 'string split --max 1 ","'))
