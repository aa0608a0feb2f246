"""Ollama."""

from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.model.server import OptionalFields
from llmload.net.client import Client
from llmload.observe.engines.base import FINAL_USAGE_ONLY, GUESS_TIMEOUT_S, Engine


class Ollama(Engine):
    name = "ollama"
    repository = "github.com/ollama/ollama"
    way_to_counters = "Ollama has none; vLLM, SGLang and llama.cpp do."
    optional_fields = OptionalFields(counting=FINAL_USAGE_ONLY, forcing={})

    @classmethod
    def recognises(cls, client: Client, card: JsonObject) -> bool:
        return as_text(client.ask("/api/version", GUESS_TIMEOUT_S).get("version")) is not None

    def inspect(self) -> None:
        self.facts.version = as_text(self.client.ask("/api/version").get("version"))
        self.inspect_loaded()

    def inspect_loaded(self) -> None:
        for loaded in as_objects(self.client.ask("/api/ps").get("models")):
            if self.facts.model in (loaded.get("name"), loaded.get("model")):
                self.facts.context_limit = as_count(loaded.get("context_length"))
                self.facts.quantization = as_text(dig(loaded, "details", "quantization_level"))
