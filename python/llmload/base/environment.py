"""Variables that llmload sets for itself. A server that it starts must not get them."""

import os

_OURS: set[str] = set()


def set_own_default(name: str, value: str) -> None:
    if name not in os.environ:
        os.environ[name] = value
        _OURS.add(name)


def users_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OURS}
