"""How fast is an LLM server at each context length and concurrency, and can that number be believed?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from llmload.errors import LlmloadError

if TYPE_CHECKING:
    from llmload.api import sweep
    from llmload.store.run import Run, load

__all__ = ["LlmloadError", "Run", "load", "sweep"]

# Imported on first use: numpy and pyarrow would triple the time of `llmload --help`.
_HOMES = {"sweep": "llmload.api", "load": "llmload.store.run", "Run": "llmload.store.run"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'llmload' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
