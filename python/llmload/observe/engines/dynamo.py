"""NVIDIA Dynamo's front end. This follows its documents; no real one has been measured."""

from llmload.base.errors import ServerUnreachable
from llmload.base.jsonvalue import JsonObject, as_count
from llmload.model.server import EngineTraits, Sample
from llmload.net.client import Client
from llmload.observe.engines.base import GUESS_TIMEOUT_S, Engine

_IN_FLIGHT = "dynamo_frontend_inflight_requests"


class Dynamo(Engine):
    name = "dynamo"
    repository = "github.com/ai-dynamo/dynamo"
    series_prefix = b"dynamo_frontend_"
    traits = EngineTraits(gauges_lag=True)

    @classmethod
    def recognises(cls, client: Client, card: JsonObject) -> bool:
        try:
            answer = client.call(client.address.root + "/metrics", timeout_s=GUESS_TIMEOUT_S)
        except ServerUnreachable:
            return False
        return b"dynamo_frontend_" in answer.body

    def inspect(self) -> None:
        # Its KV blocks and sequence slots are one worker's, and it does not say how many there are.
        metrics = self._inspect_page("dynamo_frontend_model_context_length")
        model = self.facts.model
        ours = [series for series in metrics.series if series.labels.get("model", model) == model]
        if ours:
            self.facts.context_limit = as_count(ours[0].value) or self.facts.context_limit

    def read_counters(self) -> Sample | None:
        metrics, answer = self._scrape(_IN_FLIGHT)
        running = metrics.total(_IN_FLIGHT)
        if running is None:
            return None
        return Sample(sent_ns=answer.sent_ns, received_ns=answer.received_ns, running=running)
