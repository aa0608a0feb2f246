"""llama-swap, a proxy that starts an engine on demand. It answers Ollama's /api/version too."""

from llmload.base.jsonvalue import as_text
from llmload.model.server import OptionalFields
from llmload.observe.engines.base import GUESS_TIMEOUT_S, RUNNING_USAGE, Engine


class LlamaSwap(Engine):
    name = "llama-swap"
    owners = ("llama-swap",)
    repository = "github.com/mostlygeek/llama-swap"
    # Any engine may stand behind it, and most often llama.cpp does.
    optional_fields = OptionalFields(counting={**RUNNING_USAGE, "timings_per_token": True})

    def inspect(self) -> None:
        version = self.client.ask("/api/version", GUESS_TIMEOUT_S).get("version")
        self.facts.version = as_text(version)
