"""How fast is an LLM server at each context length and concurrency, and can that be believed?"""

from importlib import import_module
from typing import TYPE_CHECKING

from llmload.base.errors import LlmloadError

__all__ = [
    "LlmloadError",
    "Run",
    "Tuning",
    "analyse",
    "compare",
    "load",
    "run",
    "search",
    "sweep",
    "tune",
]

if TYPE_CHECKING:
    from llmload.api.comparing import compare
    from llmload.api.measuring import run, search, sweep
    from llmload.api.results import analyse
    from llmload.api.tuning import tune
    from llmload.store.run import Run, load
    from llmload.store.tuning import Tuning
else:
    # Imported on first use: numpy and pyarrow would triple the time of `llmload --help`.
    _HOMES = {
        "sweep": "llmload.api.measuring",
        "run": "llmload.api.measuring",
        "search": "llmload.api.measuring",
        "tune": "llmload.api.tuning",
        "analyse": "llmload.api.results",
        "compare": "llmload.api.comparing",
        "load": "llmload.store.run",
        "Run": "llmload.store.run",
        "Tuning": "llmload.store.tuning",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'llmload' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
