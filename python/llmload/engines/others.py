"""Engines that tell little of themselves. These adapters follow the engines' source and documents."""

from contextlib import suppress
from typing import Any, ClassVar

from llmload.engines.base import Capacity, Counters, Engine, dig, objects, text, whole
from llmload.errors import ServerUnreachable
from llmload.server.client import Client

# A route that a server lacks may hang behind a gateway.
_GUESS_TIMEOUT_S = 3.0
_FINAL_USAGE_ONLY = {"stream_options": {"include_usage": True}}


class TensorRtLlm(Engine):
    name = "tensorrt-llm"
    repository = "github.com/NVIDIA/TensorRT-LLM"
    runs_the_model_itself = True

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return card.get("owned_by") == "tensorrt_llm"

    def inspect(self) -> None:
        self.facts.version = text(self.client.ask("/version").get("version"))
        self.facts.context_limit = self.facts.context_limit or whole(self._flag("--max-seq-len"))
        with suppress(ServerUnreachable):
            stats = dig(self.client.call(self.client.address.root + "/metrics").json(), -1, "kvCacheStats")
            blocks, block = whole(dig(stats, "maxNumBlocks")), whole(dig(stats, "tokensPerBlock"))
            if blocks and block:
                self.capacity = Capacity((blocks * block,), "kvCacheStats in /metrics", block)


class Dynamo(Engine):
    name = "dynamo"
    repository = "github.com/ai-dynamo/dynamo"
    gauges_lag = True

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        with suppress(ServerUnreachable):
            answer = client.call(client.address.root + "/metrics", timeout_s=_GUESS_TIMEOUT_S)
            return b"dynamo_frontend_" in answer.body
        return False

    def inspect(self) -> None:
        # Its KV blocks and sequence slots are one worker's, and it does not say how many workers there are.
        metrics, _ = self._scrape("dynamo_frontend_model_context_length")
        ours = [
            value for _, labels, value in metrics.samples if labels.get("model", self.facts.model) == self.facts.model
        ]
        self.facts.context_limit = whole(dig(ours, 0)) or self.facts.context_limit

    def read_counters(self) -> Counters | None:
        metrics, answer = self._scrape("dynamo_frontend_inflight_requests")
        running = metrics.total("dynamo_frontend_inflight_requests")
        return None if running is None else Counters(answer.sent_ns, answer.received_ns, running=running)


class Ollama(Engine):
    name = "ollama"
    repository = "github.com/ollama/ollama"
    counting_fields: ClassVar[dict[str, Any]] = _FINAL_USAGE_ONLY
    forcing_fields: ClassVar[dict[str, Any]] = {}

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return text(client.ask("/api/version", timeout_s=_GUESS_TIMEOUT_S).get("version")) is not None

    def inspect(self) -> None:
        self.facts.version = text(self.client.ask("/api/version").get("version"))
        self.inspect_loaded()

    def inspect_loaded(self) -> None:
        for loaded in objects(self.client.ask("/api/ps").get("models")):
            if self.facts.model in (loaded.get("name"), loaded.get("model")):
                self.facts.context_limit = whole(loaded.get("context_length"))
                self.facts.quantization = text(dig(loaded, "details", "quantization_level"))


class LmStudio(Engine):
    name = "lm-studio"
    counting_fields: ClassVar[dict[str, Any]] = _FINAL_USAGE_ONLY

    @staticmethod
    def _models(client: Client) -> list[dict[str, Any]]:
        for route, key in (("/api/v1/models", "models"), ("/api/v0/models", "data")):
            listed = objects(client.ask(route, timeout_s=_GUESS_TIMEOUT_S).get(key))
            if any("max_context_length" in model for model in listed):
                return listed
        return []

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return bool(cls._models(client))

    def inspect(self) -> None:
        self.inspect_loaded()

    def inspect_loaded(self) -> None:
        for model in self._models(self.client):
            instances = objects(model.get("loaded_instances"))
            if self.facts.model in (model.get("key"), model.get("id"), *(one.get("id") for one in instances)):
                config = dig(instances, 0, "config")
                # max_context_length is what the model could take, not what it was loaded with.
                self.facts.context_limit = whole(dig(config, "context_length") or model.get("loaded_context_length"))
                self.facts.quantization = text(dig(model, "quantization", "name") or model.get("quantization"))
                self.capacity = Capacity(slots=whole(dig(config, "parallel")))
