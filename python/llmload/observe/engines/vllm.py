"""vLLM, and the simulator, which answers as it does."""

import re
from contextlib import suppress
from typing import ClassVar

from llmload.base.errors import ServerUnreachable
from llmload.base.jsonvalue import JsonObject, as_count, as_text
from llmload.model.server import Capacity, OptionalFields, Sample
from llmload.observe.engines.base import Engine

_COUNTER_PREFIXES = (
    "vllm:num_requests_",
    "vllm:kv_cache_usage",
    "vllm:gpu_cache_usage",
    "vllm:generation_tokens_total",
    "vllm:num_preemptions_total",
    "vllm:prefix_cache_hits_total",
    "vllm:spec_decode_num_",
)


class Vllm(Engine):
    name = "vllm"
    owner = "vllm"
    repository: ClassVar[str | None] = "github.com/vllm-project/vllm"
    runs_the_model_itself = True
    optional_fields = OptionalFields(revealing={"return_token_ids": True})

    def inspect(self) -> None:
        facts = self.facts
        facts.version = as_text(self.client.ask("/version").get("version"))
        commit = re.search(r"\+g([0-9a-f]{7,})", facts.version or "")
        facts.commit = commit[1] if commit else None
        facts.quantization = self._flag("--quantization", "-q")
        facts.revision = self._flag("--revision")
        ranks: list[dict[str, str]] = []
        with suppress(ServerUnreachable):
            metrics, _ = self._scrape("vllm:cache_config_info", "vllm:spec_decode_num_drafts")
            ranks = [series.labels for series in metrics.named("vllm:cache_config_info")]
            facts.speculative = bool(metrics.named("vllm:spec_decode_num_drafts_total"))
        self.capacity = self._capacity(ranks)

    def _capacity(self, ranks: list[dict[str, str]]) -> Capacity:
        """`ranks` holds the cache settings of each data-parallel rank."""
        slots_each = as_count(self._flag("--max-num-seqs"))
        if not ranks:
            return Capacity(slots=slots_each)
        block = as_count(ranks[0].get("block_size")) or 1
        sizes = [as_count(rank.get("kv_cache_size_tokens")) or 0 for rank in ranks]
        labels = "kv_cache_size_tokens"
        if not all(sizes):
            # Every series repeats the total of all ranks.
            blocks_each = (as_count(ranks[0].get("num_gpu_blocks")) or 0) // len(ranks)
            spread = as_count(self._flag("--decode-context-parallel-size", "-dcp")) or 1
            sizes = [blocks_each * block * spread] * len(ranks)
            labels = "num_gpu_blocks × block_size"
        return Capacity(
            ranks=tuple(size for size in sizes if size),
            source=f"{labels} in /metrics",
            block=block,
            slots=slots_each * len(ranks) if slots_each else None,
            shares_prefix=ranks[0].get("enable_prefix_caching") != "False",
        )

    def count_tokens(self, body: JsonObject) -> int | None:
        return self._count_at_tokenize(body)

    def read_counters(self) -> Sample | None:
        metrics, answer = self._scrape(*_COUNTER_PREFIXES)
        if not metrics.series:
            return None
        kv_usage = metrics.highest("vllm:kv_cache_usage_perc")
        if kv_usage is None:
            kv_usage = metrics.highest("vllm:gpu_cache_usage_perc")
        return Sample(
            sent_ns=answer.sent_ns,
            received_ns=answer.received_ns,
            running=metrics.total("vllm:num_requests_running"),
            waiting=metrics.total("vllm:num_requests_waiting"),
            kv_usage=kv_usage,
            generated_tokens=metrics.total("vllm:generation_tokens_total"),
            cached_tokens=metrics.total("vllm:prefix_cache_hits_total"),
            preemptions=metrics.total("vllm:num_preemptions_total"),
            draft_tokens=metrics.total("vllm:spec_decode_num_draft_tokens_total"),
            accepted_tokens=metrics.total("vllm:spec_decode_num_accepted_tokens_total"),
        )


class Simulator(Vllm):
    name = "llmload-sim"
    owner = "llmload-sim"
    repository = None
    is_simulated = True
