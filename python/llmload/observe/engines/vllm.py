"""vLLM, and the simulator, which answers as it does."""

import re
from typing import ClassVar

from llmload.base.jsonvalue import JsonObject, as_count, as_text
from llmload.model.server import Capacity, OptionalFields, Sample
from llmload.observe.engines.base import SPECIAL_TOKENS_SHOWN, Engine

_COUNTER_PREFIXES = (
    "vllm:num_requests_",
    "vllm:kv_cache_usage",
    "vllm:gpu_cache_usage",
    "vllm:generation_tokens_total",
    "vllm:num_preemptions_total",
    "vllm:prefix_cache_hits_total",
    "vllm:spec_decode_num_",
)
_TOKEN_IDS = {"return_token_ids": True}
_RUNNING = "vllm:num_requests_running"
#: Settings of the cache that have a value only if some layers keep less than every token.
_HYBRID_SETTINGS = ("sliding_window", "mamba_block_size", "mamba_page_size_padded")


class Vllm(Engine):
    name = "vllm"
    owners: ClassVar[tuple[str, ...]] = ("vllm", "vllm-frontend-rs")
    repository: ClassVar[str | None] = "github.com/vllm-project/vllm"
    series_prefix = b"vllm:"
    way_to_counters = "Leave out vLLM's --disable-log-stats, and let that route past any proxy."
    runs_the_model_itself = True
    # With a running usage, a server that has a parser goes over the output again at every step.
    optional_fields = OptionalFields(
        revealing=_TOKEN_IDS, revealing_counts=True, showing_special_tokens=SPECIAL_TOKENS_SHOWN
    )

    def inspect(self) -> None:
        facts = self.facts
        facts.version = as_text(self.client.ask("/version").get("version"))
        commit = re.search(r"\+g([0-9a-f]{7,})", facts.version or "")
        facts.commit = commit[1] if commit else None
        facts.quantization = self.launch.flag("--quantization", "-q")
        facts.revision = self.launch.flag("--revision")
        metrics = self._inspect_page(
            "vllm:cache_config_info", "vllm:spec_decode_num_drafts", _RUNNING
        )
        facts.speculative = bool(metrics.named("vllm:spec_decode_num_drafts_total"))
        self.capacity = self._capacity(
            [one.labels for one in metrics.named("vllm:cache_config_info")]
        )

        launch = self.launch
        # With an outside balancer, the launch command counts ranks that answer elsewhere.
        answering = {series.labels.get("engine") for series in metrics.series} - {None}
        facts.ranks = len(answering) or launch.count("--data-parallel-size", "-dp") or 1
        facts.gpus_per_rank = (
            (launch.count("--tensor-parallel-size", "-tp") or 1)
            * (launch.count("--pipeline-parallel-size", "-pp") or 1)
            * (launch.count("--prefill-context-parallel-size", "-pcp") or 1)
        )
        facts.machines = launch.count("--nnodes") or 1

    def _capacity(self, ranks: list[dict[str, str]]) -> Capacity:
        """`ranks` holds the cache settings of each data-parallel rank."""
        slots_each = self.launch.count("--max-num-seqs")
        if not ranks:
            return Capacity(slots=slots_each)
        block = as_count(ranks[0].get("block_size")) or 1
        # Every series repeats the total of all ranks.
        blocks_each = (as_count(ranks[0].get("num_gpu_blocks")) or 0) // len(ranks)
        spread = self.launch.count("--decode-context-parallel-size", "-dcp") or 1
        in_blocks = blocks_each * block * spread
        sizes = [as_count(rank.get("kv_cache_size_tokens")) or 0 for rank in ranks]
        labels = "kv_cache_size_tokens"
        if not all(sizes):
            sizes = [in_blocks] * len(ranks)
            labels = "num_gpu_blocks × block_size"
        is_hybrid = (
            any(as_count(ranks[0].get(setting)) for setting in _HYBRID_SETTINGS)
            or ranks[0].get("is_attention_free") == "True"
            # Layers of several kinds share the blocks, so that a token takes more than one place.
            or sum(sizes) < (in_blocks - 2 * block * spread) * len(ranks)
        )
        return Capacity(
            ranks=tuple(size for size in sizes if size),
            source=f"{labels} in /metrics",
            block=block,
            slots=slots_each * len(ranks) if slots_each else None,
            shares_prefix=ranks[0].get("enable_prefix_caching") != "False",
            certain=not is_hybrid,
            may_hold_more=is_hybrid,
            window=as_count(ranks[0].get("sliding_window")),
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
            running=metrics.total(_RUNNING),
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
    owners = ("llmload-sim",)
    repository = None
    is_simulated = True
    optional_fields = OptionalFields(revealing=_TOKEN_IDS)
