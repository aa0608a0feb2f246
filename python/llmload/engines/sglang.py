"""SGLang."""

from typing import Any, ClassVar

from llmload.engines.base import Capacity, Counters, Engine, dig, objects, text, whole
from llmload.server.client import Client

_SERIES = (
    "num_running_reqs",
    "num_queue_reqs",
    "token_usage",
    "realtime_tokens_t",
    "num_retracted_requests_t",
    "spec_a",
)


class Sglang(Engine):
    name = "sglang"
    repository = "github.com/sgl-project/sglang"
    runs_the_model_itself = True
    gauges_lag = True
    counter_skips_first_tokens = True
    visibility_fields: ClassVar[dict[str, Any]] = {"skip_special_tokens": False}

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return card.get("owned_by") == "sglang"

    def inspect(self) -> None:
        # This reply can hold the server's API key: take named fields, and keep nothing else.
        info = self.client.ask("/server_info") or self.client.ask("/get_server_info")
        facts = self.facts
        facts.version, facts.model_path = text(info.get("version")), text(info.get("model_path"))
        facts.quantization, facts.revision = text(info.get("quantization")), text(info.get("revision"))
        facts.backend = text(info.get("device"))
        facts.speculative = bool(info.get("speculative_algorithm"))
        # A small pool lowers the limit. The longest input is otherwise 6 short of it.
        if longest_input := whole(info.get("max_req_input_len")):
            facts.context_limit = min(facts.context_limit or longest_input + 6, longest_input + 6)
        states = objects(info.get("internal_states"))
        ranks = tuple(filter(None, (whole(dig(state, "memory_usage", "token_capacity")) for state in states)))
        if not ranks and (one_rank := whole(info.get("max_total_num_tokens"))):
            ranks = (one_rank,) * min(whole(info.get("dp_size")) or 1, 4096)
        slots = sum(whole(state.get("effective_max_running_requests_per_dp")) or 0 for state in states)
        self.capacity = Capacity(
            ranks,
            "/server_info",
            whole(info.get("page_size")) or 1,
            slots or whole(info.get("max_running_requests")),
            shares_prefix=not info.get("disable_radix_cache"),
        )

    def count_tokens(self, body: dict[str, Any]) -> int | None:
        return self._count_at_tokenize(body)

    def read_counters(self) -> Counters | None:
        metrics, answer = self._scrape(*(f"sglang:{name}" for name in _SERIES))
        if not metrics.samples:
            return None

        def total(name: str, **having: str) -> int | None:
            """One series a data-parallel rank: tensor and pipeline ranks report the same requests again."""
            by_rank: dict[str, float] = {}
            for found, labels, value in metrics.samples:
                if found == f"sglang:{name}" and having.items() <= labels.items():
                    rank = labels.get("dp_rank", "")
                    by_rank[rank] = max(value, by_rank.get(rank, 0))
            return round(sum(by_rank.values())) if by_rank else None

        return Counters(
            answer.sent_ns,
            answer.received_ns,
            running=total("num_running_reqs"),
            waiting=total("num_queue_reqs"),
            kv_usage=metrics.highest("sglang:token_usage"),
            generated_tokens=total("realtime_tokens_total", mode="decode"),
            cached_tokens=total("realtime_tokens_total", mode="prefill_cache"),
            # This series appears with the first retraction.
            preemptions=total("num_retracted_requests_total") or 0,
            acceptance=metrics.highest("sglang:spec_accept_rate") if self.facts.speculative else None,
        )
