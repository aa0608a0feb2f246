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
            "(prompt|input) is too long",
            r"must be <= \d+",
            "^HTTP 413",
        ]
    ),
    re.I,
)


def is_too_long(error: str) -> bool:
    return _TOO_LONG.search(error) is not None
