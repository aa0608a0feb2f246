"""How a server was started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from llmload.base.jsonvalue import as_count
from llmload.base.shell import split_command
from llmload.observe.process import ServerProcess


@dataclass(frozen=True)
class Launch:
    """Empty if it is not known."""

    argv: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, process: ServerProcess | None, stated_command: str | None) -> "Launch":
        if not stated_command:
            return cls(process.argv, process.environment) if process else cls()
        words = split_command(stated_command)
        assignments = [word.partition("=") for word in words if word[:1].isupper()]
        return cls(words, {name: value for name, _, value in assignments})

    def flag(self, *names: str) -> str | None:
        """The last value of one of these flags: the word that follows it."""
        value = None
        for word, following in zip(self.argv, [*self.argv[1:], ""], strict=False):
            name, equals, attached = word.partition("=")
            if name.replace("_", "-") in names:
                value = attached if equals else following
        return value

    def has_flag(self, *names: str) -> bool:
        return self.flag(*names) is not None

    def count(self, *names: str) -> int | None:
        return as_count(self.flag(*names))
