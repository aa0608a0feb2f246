"""vLLM, and the simulator, which answers as it does."""

import re
from contextlib import suppress
from typing import Any, ClassVar

from llmload.engines.base import Capacity, Counters, Engine, text, whole
from llmload.errors import ServerUnreachable
from llmload.server.client import Client

_SERIES = ("num_requests_", "kv_cache_usage", "gpu_cache_usage", "generation_tokens_t", "num_preempt", "prefix_cache_h")


class Vllm(Engine):
    name = "vllm"
    repository: ClassVar[str | None] = "github.com/vllm-project/vllm"
    runs_the_model_itself = True
    visibility_fields: ClassVar[dict[str, Any]] = {"return_token_ids": True}

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return card.get("owned_by") == cls.name

    def inspect(self) -> None:
        facts = self.facts
        facts.version = text(self.client.ask("/version").get("version"))
        if commit := re.search(r"\+g([0-9a-f]{7,})", facts.version or ""):
            facts.commit = commit[1]
        facts.quantization = self._flag("--quantization", "-q")
        facts.revision = self._flag("--revision")
        ranks: list[dict[str, str]] = []
        with suppress(ServerUnreachable):
            metrics, _ = self._scrape("vllm:cache_config_info", "vllm:spec_decode_num_drafts")
            ranks = metrics.labels("vllm:cache_config_info")
            facts.speculative = bool(metrics.labels("vllm:spec_decode_num_drafts_total"))
        self.capacity = self._capacity(ranks)

    def _capacity(self, ranks: list[dict[str, str]]) -> Capacity:
        slots = whole(self._flag("--max-num-seqs"))
        if not ranks:
            return Capacity(slots=slots)
        block = whole(ranks[0].get("block_size")) or 1
        sizes, labels = [whole(rank.get("kv_cache_size_tokens")) or 0 for rank in ranks], "kv_cache_size_tokens"
        if not all(sizes):
            # Every series repeats the total of all ranks.
            blocks = (whole(ranks[0].get("num_gpu_blocks")) or 0) // len(ranks)
            spread = whole(self._flag("--decode-context-parallel-size", "-dcp")) or 1
            sizes, labels = [blocks * block * spread] * len(ranks), "num_gpu_blocks × block_size"
        return Capacity(
            tuple(filter(None, sizes)),
            f"{labels} in /metrics",
            block,
            slots and slots * len(ranks),
            shares_prefix=ranks[0].get("enable_prefix_caching") != "False",
        )

    def count_tokens(self, body: dict[str, Any]) -> int | None:
        return self._count_at_tokenize(body)

    def read_counters(self) -> Counters | None:
        metrics, answer = self._scrape(*(f"vllm:{name}" for name in _SERIES), "vllm:spec_decode_num_")
        if not metrics.samples:
            return None
        usage = metrics.highest("vllm:kv_cache_usage_perc")
        return Counters(
            answer.sent_ns,
            answer.received_ns,
            running=metrics.total("vllm:num_requests_running"),
            waiting=metrics.total("vllm:num_requests_waiting"),
            kv_usage=metrics.highest("vllm:gpu_cache_usage_perc") if usage is None else usage,
            generated_tokens=metrics.total("vllm:generation_tokens_total"),
            cached_tokens=metrics.total("vllm:prefix_cache_hits_total"),
            preemptions=metrics.total("vllm:num_preemptions_total"),
            draft_tokens=metrics.total("vllm:spec_decode_num_draft_tokens_total"),
            accepted_tokens=metrics.total("vllm:spec_decode_num_accepted_tokens_total"),
        )


class Simulator(Vllm):
    name = "llmload-sim"
    repository = None

    def inspect(self) -> None:
        super().inspect()
        self.facts.simulated = True
