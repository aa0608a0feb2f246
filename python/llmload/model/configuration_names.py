"""How configurations are named in tables and in their runs' labels."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from llmload.base.shell import program_names, split_command, with_home_variable
from llmload.model.commands import split_environment
from llmload.model.tuning import SERVE, Values

_EMPTY = "(none)"
_NOTHING_VARIED = "the server"


def _program(command: str) -> str:
    _, argv = split_environment(split_command(command))
    return "".join(program_names(argv)[-1:])


def _short_forms(name: str, choices: Sequence[str]) -> list[str]:
    if name == SERVE:
        programs = [_program(command) for command in choices]
        return [f"{number} ({program})" for number, program in enumerate(programs, start=1)]
    files = [PurePosixPath(value).name for value in choices]
    are_paths = all(value.startswith(("/", "~/", "./")) and " " not in value for value in choices)
    if are_paths and all(files) and len(set(files)) == len(files):
        return files
    return [with_home_variable(value) or _EMPTY for value in choices]


class Names:
    def __init__(self, grid: Sequence[Values]) -> None:
        """`grid` is in its own order, not the ranking's."""
        self.varied = list(dict.fromkeys(name for values in grid for name in values))
        self._short: dict[str, dict[str, str]] = {}
        for name in self.varied:
            choices = list(dict.fromkeys(values[name] for values in grid if name in values))
            self._short[name] = dict(zip(choices, _short_forms(name, choices), strict=True))

    def value(self, name: str, value: str) -> str:
        """A command is its number and its program, and a path its file's name."""
        return self._short[name][value]

    def of(self, values: Values) -> str:
        pairs = (f"{name}={self.value(name, value)}" for name, value in values.items())
        return ", ".join(pairs) or _NOTHING_VARIED
