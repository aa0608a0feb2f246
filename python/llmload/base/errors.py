"""Errors that are the user's to fix. Each message is one line: the cause, then the way out."""


class LlmloadError(Exception):
    """The server, a file or a setting could not be used."""

    exit_code = 1


class UsageError(LlmloadError, ValueError):
    """A setting or an input file is wrong."""

    exit_code = 2


class BadSetting(UsageError):
    """One setting's value cannot be read. `name` is its Python name."""

    def __init__(self, name: str, flag: str, cause: str) -> None:
        super().__init__(f"{flag}: {cause}.")
        self.name = name
        self.flag = flag
        self.cause = cause


class UnknownArgument(UsageError, TypeError):
    """A function was called with a keyword that it lacks, which Python calls a TypeError."""


class ServerUnreachable(LlmloadError):
    """A call got no HTTP answer. `kind` is the core's name for the cause."""

    def __init__(self, kind: str, cause: str, advice: str) -> None:
        super().__init__(f"{cause} {advice}")
        self.kind = kind
        self.cause = cause


class KeyRefused(LlmloadError):
    """The server wants a key, or another one."""


class NotReady(LlmloadError):
    """A server was waited for in vain."""

    def __init__(self, waited: str, cause: str) -> None:
        super().__init__(
            f"The server was not ready after {waited}. {cause} "
            "Check its log and its address, or raise --wait."
        )
        self.cause = cause


class WriteError(LlmloadError):
    """A file of the run directory could not be written."""


class ClientFault(LlmloadError):
    """llmload's own core could not go on."""


class MachineLost(ClientFault):
    """A machine that sends load died, or stopped answering."""


class DoubtfulSetting(UserWarning):
    """A value that can be read, but may not be what was meant."""
