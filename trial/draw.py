"""A draw: one deployment of the simulator, and the command that measures it."""

import shlex
from typing import Any, Literal

from msgspec import Struct

Command = Literal["sweep", "closed", "open", "search", "users", "inject", "embed"]
#: Stand for values that exist only once the draw runs.
TOKENIZER = "TOKENIZER.json"
EACH_REPLICA = "EACH_REPLICA"


class Draw(Struct, kw_only=True):
    seed: int
    index: int
    short: bool = False
    command: Command
    #: The names of its legal habits, and of its faults.
    habits: list[str] = []
    faults: list[str] = []
    #: The simulator's flags with their values, and what it gets as `--habit` and as `--fault`.
    flags: dict[str, Any] = {}
    always: list[str] = []
    at_times: list[str] = []
    #: The arguments of llmload's function.
    settings: dict[str, Any] = {}

    @property
    def is_healthy(self) -> bool:
        return not self.faults

    @property
    def function(self) -> str:
        return self.command if self.command in ("sweep", "search") else "run"

    def is_too_long(self, context: int) -> bool:
        """A draw's contexts lie far to one side of its limit."""
        return bool(context > self.flags.get("context-limit", context))

    def simulator_words(self) -> list[str]:
        pairs = [
            *self.flags.items(),
            *(("habit", name) for name in self.always),
            *(("fault", name) for name in self.at_times),
        ]
        return [word for flag, value in pairs for word in (f"--{flag}", str(value))]

    def commands(self) -> list[str]:
        """For a reader."""
        words = ["llmload", self.function]
        for name, value in self.settings.items():
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words += ["--" + name.replace("_", "-"), text]
        return [shlex.join(["llmload", "sim", *self.simulator_words()]), shlex.join(words)]
