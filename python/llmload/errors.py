"""Errors that are the user's to fix. Each message is one line: the cause, then the way out."""


class LlmloadError(Exception):
    """The server, a file or a setting could not be used."""

    exit_code = 1


class UsageError(LlmloadError, ValueError):
    """A setting or an input file is wrong."""

    exit_code = 2


class ServerUnreachable(LlmloadError):
    """A call got no HTTP answer. `kind` is the core's name for the cause."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
