"""What a server's error means."""

import re

_TOO_LONG = re.compile(
    "|".join(
        [
            "maximum context length",
            "exceeds the maximum allowed length",
            "longer than the model",
            "exceeds the available context",
            "context.length.exceeded",
            "context window",
            "token count exceeds",
            "(prompt|input) is too long",
            r"must be <= \d+",
            "^HTTP 413",
        ]
    ),
    re.I,
)
_BUSY = ("http_429", "http_503")
#: These speak of the caller or of the moment, whatever the request holds.
_NOT_OF_THE_REQUEST = ("http_401", "http_407", "http_408", "http_429")


def is_busy(kind: str | None) -> bool:
    return kind in _BUSY


def is_refusal(kind: str | None) -> bool:
    """Whether an error of this kind can be the server's answer to what the request holds.

    A gateway may turn a refusal into a 5xx or an error event, or hang up on a large body.
    """
    if kind is None or kind in _NOT_OF_THE_REQUEST:
        return False
    return kind.startswith(("http_4", "http_5")) or kind in ("stream", "cut_short")


def cannot_generate(error: str) -> bool:
    """llama.cpp keeps its routes of text for an embedding model, and fails so at them."""
    return "does not logits computation" in error


def is_too_long(error: str) -> bool:
    """By its words, for where no probe has asked the server."""
    return _TOO_LONG.search(error) is not None
