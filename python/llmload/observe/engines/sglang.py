"""SGLang."""

from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.model.server import Capacity, EngineTraits, OptionalFields, Sample
from llmload.observe.engines.base import SPECIAL_TOKENS_SHOWN, Engine
from llmload.observe.prometheus import Metrics, total_of

_COUNTER_PREFIXES = (
    "sglang:num_running_reqs",
    "sglang:num_queue_reqs",
    "sglang:token_usage",
    "sglang:realtime_tokens_total",
    "sglang:num_retracted_requests_total",
    "sglang:spec_accept_rate",
)
#: The longest input is this far short of the context limit.
_INPUT_ROOM = 6
_MOST_RANKS = 4096


class Sglang(Engine):
    name = "sglang"
    owners = ("sglang",)
    repository = "github.com/sgl-project/sglang"
    series_prefix = b"sglang:"
    way_to_counters = "Start SGLang with --enable-metrics, and let that route through any proxy."
    runs_the_model_itself = True
    traits = EngineTraits(gauges_lag=True, counter_skips_first_tokens=True)
    optional_fields = OptionalFields(
        revealing=SPECIAL_TOKENS_SHOWN, showing_special_tokens=SPECIAL_TOKENS_SHOWN
    )

    def inspect(self) -> None:
        # This reply can hold the server's API key: take named fields, and keep nothing else.
        info = self.client.ask("/server_info") or self.client.ask("/get_server_info")
        facts = self.facts
        facts.version = as_text(info.get("version"))
        facts.model_path = as_text(info.get("model_path"))
        facts.quantization = as_text(info.get("quantization"))
        facts.revision = as_text(info.get("revision"))
        facts.backend = as_text(info.get("device"))
        facts.speculative = bool(info.get("speculative_algorithm"))
        longest_input = as_count(info.get("max_req_input_len"))
        if longest_input:
            # A small pool lowers the limit.
            enforced = longest_input + _INPUT_ROOM
            facts.context_limit = min(facts.context_limit or enforced, enforced)
        self.capacity = _capacity(info) if info else self._capacity_in_metrics()
        facts.ranks = min(as_count(info.get("dp_size")) or 1, _MOST_RANKS)
        facts.machines = as_count(info.get("nnodes")) or self.launch.count("--nnodes") or 1
        tensor = as_count(info.get("tp_size")) or self.launch.count("--tp-size", "--tp") or 1
        pipeline = as_count(info.get("pp_size")) or self.launch.count("--pp-size") or 1
        # With this, the ranks lie within the tensor-parallel group.
        sharing = facts.ranks if info.get("enable_dp_attention") else 1
        facts.gpus_per_rank = max(1, tensor * pipeline // sharing)

    def _capacity_in_metrics(self) -> Capacity:
        """That page needs no key."""
        sizes = _by_rank(self._inspect_page("sglang:max_total_num_tokens"), "max_total_num_tokens")
        ranks = tuple(int(size) for size in sizes if size)
        return Capacity(ranks, "max_total_num_tokens in /metrics")

    def count_tokens(self, body: JsonObject) -> int | None:
        return self._count_at_tokenize(body)

    def read_counters(self) -> Sample | None:
        metrics, answer = self._scrape(*_COUNTER_PREFIXES)
        if not metrics.series:
            return None
        acceptance = metrics.highest("sglang:spec_accept_rate")
        return Sample(
            sent_ns=answer.sent_ns,
            received_ns=answer.received_ns,
            running=_total(metrics, "num_running_reqs"),
            waiting=_total(metrics, "num_queue_reqs"),
            kv_usage=metrics.highest("sglang:token_usage"),
            generated_tokens=_total(metrics, "realtime_tokens_total", mode="decode"),
            cached_tokens=_total(metrics, "realtime_tokens_total", mode="prefill_cache"),
            # This series appears with the first retraction.
            preemptions=_total(metrics, "num_retracted_requests_total") or 0,
            acceptance=acceptance if self.facts.speculative else None,
        )


def _capacity(info: JsonObject) -> Capacity:
    states = as_objects(info.get("internal_states"))
    sizes = [as_count(dig(state, "memory_usage", "token_capacity")) for state in states]
    ranks = tuple(size for size in sizes if size)
    one_rank = as_count(info.get("max_total_num_tokens"))
    if one_rank and not ranks:
        ranks = (one_rank,) * min(as_count(info.get("dp_size")) or 1, _MOST_RANKS)
    slots = [as_count(state.get("effective_max_running_requests_per_dp")) or 0 for state in states]
    return Capacity(
        ranks=ranks,
        source="/server_info",
        block=as_count(info.get("page_size")) or 1,
        slots=sum(slots) or as_count(info.get("max_running_requests")),
        shares_prefix=not info.get("disable_radix_cache"),
    )


def _total(metrics: Metrics, name: str, **having: str) -> int | None:
    return total_of(_by_rank(metrics, name, **having))


def _by_rank(metrics: Metrics, name: str, **having: str) -> list[float]:
    """One series a data-parallel rank: tensor and pipeline ranks report the same requests again."""
    by_rank: dict[str, float] = {}
    for series in metrics.named(f"sglang:{name}"):
        if having.items() <= series.labels.items():
            rank = series.labels.get("dp_rank", "")
            by_rank[rank] = max(series.value, by_rank.get(rank, 0))
    return list(by_rank.values())
