"""What a server is known to be and to do, and what it says of itself while it works."""

from dataclasses import dataclass, field

from msgspec import Struct

from llmload.base.jsonvalue import JsonObject


class Capacity(Struct, frozen=True):
    #: KV tokens in each data-parallel rank; empty when unknown.
    ranks: tuple[int, ...] = ()
    source: str | None = None
    block: int = 1
    slots: int | None = None
    #: False when `ranks` is only an upper bound, or only an estimate.
    certain: bool = True
    #: Whether streams with one prompt hold it once.
    shares_prefix: bool = True
    #: True for an estimate: some layers of the model keep less than every token.
    may_hold_more: bool = False
    #: The most tokens that it keeps of one request, if every layer has a sliding window.
    window: int | None = None

    @property
    def tokens(self) -> int | None:
        return sum(self.ranks) or None


class EngineTraits(Struct, frozen=True):
    """What an engine is known to do, as far as that bears on a verdict."""

    #: None if that was not stored.
    speculative: bool | None = False
    #: Its gauges of running and waiting requests can be seconds old.
    gauges_lag: bool = False
    counter_skips_first_tokens: bool = False
    #: Whether it evicts running requests when its KV cache is full.
    preempts: bool = True
    #: If it fails them instead, a part of the error that it gives.
    overflow_error: str | None = None


class Deployment(Struct, frozen=True):
    """What stands behind the addresses, as far as that has been seen."""

    #: The server processes that answer there: at least this many.
    replicas: int = 1
    #: Separate prefix caches, of replicas or of data-parallel ranks: at least this many.
    caches: int = 1
    #: Why no counters speak for the whole, and what would give some. With this set, a verdict
    #: uses none of the counters in the cell's samples.
    why_no_counters: str | None = None
    #: The GPUs that serve: at least this many. Readings of fewer give no watts.
    gpus: int = 1
    #: Whether some of those are known to lie where the readings do not reach.
    has_unread_gpus: bool = False
    #: With `--target`: every server's URL, as records have it.
    targets: tuple[str, ...] = ()

    @property
    def addresses(self) -> int:
        return len(self.targets) or 1

    @property
    def has_several_caches(self) -> bool:
        """At one address, so that a prompt may be sent again and reach another."""
        return max(self.caches, self.replicas) > self.addresses


@dataclass(frozen=True)
class OptionalFields:
    """Request fields that an engine understands. A request can go without any of them."""

    #: Sent with every request, to get a count of its tokens.
    counting: JsonObject = field(
        default_factory=lambda: {
            "stream_options": {"include_usage": True, "continuous_usage_stats": True}
        }
    )
    #: Sent when a reply must reach its full length.
    forcing: JsonObject = field(default_factory=lambda: {"ignore_eos": True})
    #: Sent with a forced chat reply, so that no parser or special token hides part of it.
    revealing: JsonObject = field(default_factory=dict)
    #: Whether `revealing` lists each chunk's tokens, at less cost to the server than a running
    #: usage. It then goes with every reply of several tokens, in place of that.
    revealing_counts: bool = False
    #: In place of `revealing`, for an API that cannot list tokens.
    showing_special_tokens: JsonObject = field(default_factory=dict)


class GpuReading(Struct, frozen=True):
    gpu: str
    name: str | None = None
    watts: float | None = None
    energy_j: float | None = None
    utilization: float | None = None
    temperature_c: float | None = None
    throttle_bits: int | None = None
    memory_bytes: int | None = None


class Sample(Struct, kw_only=True):
    """One row of `server/*.arrow`, read at some moment between `sent_ns` and `received_ns`."""

    #: Which round of a prefill cell it belongs to.
    round: int | None = None
    sent_ns: int
    received_ns: int
    running: int | None = None
    waiting: int | None = None
    kv_usage: float | None = None
    #: Only from a counter that moves with every step.
    generated_tokens: int | None = None
    #: Two values of `generated_tokens` can be subtracted only if their epochs are equal.
    epoch: int = 0
    cached_tokens: int | None = None
    preemptions: int | None = None
    draft_tokens: int | None = None
    accepted_tokens: int | None = None
    acceptance: float | None = None
    gpus_ns: int | None = None
    gpus: list[GpuReading] | None = None

    @property
    def middle_ns(self) -> int:
        return (self.sent_ns + self.received_ns) // 2
