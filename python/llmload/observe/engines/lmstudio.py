"""LM Studio. This follows its documents; no real one has been measured."""

from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.model.server import Capacity, OptionalFields
from llmload.net.client import Client
from llmload.observe.engines.base import FINAL_USAGE_ONLY, GUESS_TIMEOUT_S, Engine


def _own_model_list(client: Client) -> list[JsonObject]:
    for route, key in (("/api/v1/models", "models"), ("/api/v0/models", "data")):
        listed = as_objects(client.ask(route, GUESS_TIMEOUT_S).get(key))
        if any("max_context_length" in model for model in listed):
            return listed
    return []


class LmStudio(Engine):
    name = "lm-studio"
    optional_fields = OptionalFields(counting=FINAL_USAGE_ONLY)

    @classmethod
    def recognises(cls, client: Client, card: JsonObject) -> bool:
        return bool(_own_model_list(client))

    def inspect(self) -> None:
        self.inspect_loaded()

    def inspect_loaded(self) -> None:
        for model in _own_model_list(self.client):
            instances = as_objects(model.get("loaded_instances"))
            names = [model.get("key"), model.get("id"), *(one.get("id") for one in instances)]
            if self.facts.model not in names:
                continue
            config = dig(instances, 0, "config")
            # max_context_length is what the model could take, not what it was loaded with.
            loaded_with = dig(config, "context_length") or model.get("loaded_context_length")
            quantization = dig(model, "quantization", "name") or model.get("quantization")
            self.facts.context_limit = as_count(loaded_with)
            self.facts.quantization = as_text(quantization)
            self.capacity = Capacity(slots=as_count(dig(config, "parallel")))
