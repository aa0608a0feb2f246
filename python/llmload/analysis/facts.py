"""The facts that checks are given: each a few numbers about one side of a cell."""

from collections import Counter

from msgspec import Struct, field

from llmload.analysis import thresholds


class Unknown(Struct, frozen=True):
    """Stands for a fact that a cell should have, and that nobody could see."""

    kind: type
    #: Why not, and what would let it be seen.
    message: str


class Errors(Struct):
    requests: int = 0
    by_kind: Counter[str] = field(default_factory=Counter)
    first_message: str | None = None

    @property
    def count(self) -> int:
        return self.by_kind.total()


class WrongPrompts(Struct):
    count: int = 0
    #: The sizes of one of them.
    meant: int = 0
    counted: int = 0


class ImageCost(Struct, frozen=True):
    #: By the server's count, for the model at which an image costs least.
    least_tokens: float


class RepeatedImages(Struct, frozen=True):
    in_a_cold_load: bool


class ShortReplies(Struct):
    count: int = 0
    #: In all of them: those that came, and those that were asked for.
    tokens: int = 0
    asked_tokens: int = 0
    #: The lengths of one of them.
    asked: int = 0
    got: int = 0
    #: Those with no token at all, such as refusals.
    empty: int = 0
    #: Those that the server says ended at a limit, though it was under the one asked for.
    at_a_limit: int = 0
    #: Those whose end the server put down to the model.
    by_the_model: int = 0
    #: Those that only our tokenizer counted, and for whose end the server gave no reason.
    unexplained: int = 0
    #: The longest of them, and how many were just that long.
    longest: int = 0
    at_the_longest: int = 0

    @property
    def were_capped(self) -> bool:
        """Whatever the server calls it, a model does not end reply after reply at one length."""
        piled_up = max(thresholds.CAPPED_REPLIES, thresholds.CAPPED_SHARE * self.count)
        return self.at_the_longest >= piled_up or self.at_a_limit > 0


class Repetition(Struct):
    scored_replies: int = 0
    looping_replies: int = 0


class Replies(Struct):
    """Sums over some replies, without any tokens that were never streamed."""

    chunks: int = 0
    tokens: int = 0
    text_bytes: int = 0

    @property
    def tokens_per_chunk(self) -> float:
        return self.tokens / max(self.chunks, 1)

    @property
    def bytes_per_token(self) -> float:
        return self.text_bytes / max(self.tokens, 1)


class Estimates(Struct):
    """What the server did not count."""

    #: The replies behind the cell's figure that got no count.
    replies: int = 0
    #: The tokens in that figure; and those of them that nobody counted, or only we did.
    figure_tokens: int = 0
    uncounted_tokens: int = 0
    tokenizer_tokens: int = 0
    #: Of the figure's tokens, through counts of whole replies that lie only partly in it.
    spread_variance: float = 0.0
    #: Whether such counts gave chunks more than a token each, by the length of their text.
    has_uneven_chunks: bool = False
    #: The share of the figure that was moved across the edges of counted time, by an assumed pace.
    edge_share: float = 0.0
    uncounted: Replies = field(default_factory=Replies)
    counted: Replies = field(default_factory=Replies)
    has_uncounted_prompts: bool = False
    #: How far, as a share, a chat template that nobody counted can put a prefill's speed off.
    template_error: float = 0.0
    #: Measured by an llmload that cut every reply at the window's end.
    predates_draining: bool = False


class Hidden(Struct):
    """Tokens that were counted and never streamed."""

    tokens: int = 0
    #: Whether the server did not say how many.
    is_guess: bool = False
    #: Whether they were made inside the time that is taken for prefill.
    delay_prefill: bool = False


class Chunks(Struct):
    count: int = 0
    tokens: int = 0
    #: Those that shared a read with the one before.
    merged: int = 0
    unstamped: int = 0
    #: Runs of more tokens than a speculative step gives, each after a long gap.
    bursts: int = 0
    burst_tokens: int = 0
    #: The tokens of those bursts that were one chunk each, and not a whole reply.
    large_chunk_tokens: int = 0
    #: Those whose chunks were merged before they were stored.
    thinned_requests: int = 0
    #: Those that kept every chunk, and stand for them.
    sampled_requests: int = 0
    #: With --target, the tokens and bursts of each server, as others would dilute them.
    by_target: "dict[str, Chunks]" = field(default_factory=dict)

    @property
    def came_in_bursts(self) -> bool:
        return self.burst_tokens > thresholds.BUFFERED_SHARE * self.tokens

    @property
    def came_in_large_chunks(self) -> bool:
        """A proxy that buffers passes chunks on late, and leaves each as it was."""
        return self.came_in_bursts and self.large_chunk_tokens > self.burst_tokens / 2


class Decoding(Struct, frozen=True):
    streams: int
    #: The mean share of them that was decoding.
    share: float
    never_started: int = 0
    #: Whether llmload chose the length of the replies, and not `--max-tokens`.
    has_sized_replies: bool = False

    @property
    def is_too_few(self) -> bool:
        return self.share < thresholds.DECODING_SHARE

    @property
    def has_queued(self) -> bool:
        return self.is_too_few or self.never_started > 0


class CountedShare(Struct, frozen=True):
    """The share of the window in which nearly all streams were decoding."""

    share: float


class Silence(Struct, frozen=True):
    streams: int
    silent_streams: int = 0
    longest_s: float = 0.0


class Stall(Struct, frozen=True):
    """The pauses of every stream at once."""

    pauses: int
    total_s: float
    longest_s: float
    counted_s: float


class Precision(Struct, frozen=True):
    """Of the cell's main figure."""

    margin: float
    #: What would narrow it.
    remedy: str


class BrokenSteps(Struct, frozen=True):
    """The window was too short to be cut at whole steps."""

    step_s: float


class Drift(Struct, frozen=True):
    """The change in rate between the window's halves."""

    change: float


class FullLoad(Struct, frozen=True):
    tok_s: float
    #: With the start and the drain.
    total_tok_s: float


class Background(Struct, frozen=True):
    injections: int
    #: Those that a reply of the background did not outlast.
    ended: int


class WarmSamples(Struct, frozen=True):
    samples: int
    warm: int
    highest_cached_share: float


class ColdStart(Struct, frozen=True):
    is_cold: bool
    cached_share: float | None = None


class TokenCounts(Struct, frozen=True):
    """Over the same stretches of time. The timing of the samples puts ours between two bounds."""

    server: int
    ours: int
    ours_at_least: int
    ours_at_most: int
    streams: int = 1

    @property
    def server_made_more(self) -> bool:
        return self.server > self.ours_at_most * (1 + thresholds.COUNT_TOLERANCE)

    @property
    def server_made_fewer(self) -> bool:
        return self.server < self.ours_at_least * (1 - thresholds.COUNT_TOLERANCE)

    @property
    def agree(self) -> bool:
        return self.server > 0 and not (self.server_made_more or self.server_made_fewer)

    @property
    def agree_closely(self) -> bool:
        """With no slack for the timing of the samples, which must itself be small."""
        tolerance = thresholds.COUNT_TOLERANCE * self.server
        is_sharp = self.ours_at_most - self.ours_at_least <= 2 * tolerance
        return self.server > 0 and is_sharp and abs(self.server - self.ours) <= tolerance


class ForeignRequests(Struct, frozen=True):
    """How many more requests than ours the server's gauges kept showing."""

    count: float


class Preemptions(Struct, frozen=True):
    count: int


class Throttling(Struct, frozen=True):
    """Shares of the samples, on the worst GPU."""

    by_heat: float
    by_power_cap: float


class ClientUse(Struct, frozen=True):
    seconds: float
    #: The share of its threads' time that the client used.
    cpu_share: float = 0.0
    stalled_s: float = 0.0
    #: How long bytes lay in the kernel before they were read, on average.
    read_wait_ms: float | None = None
    workers: int = 1

    @property
    def tolerance_s(self) -> float:
        """The time that it may lose."""
        return max(thresholds.CLIENT_LOST_S, thresholds.CLIENT_LOST_SHARE * self.seconds)

    @property
    def has_stalled(self) -> bool:
        return self.stalled_s > self.tolerance_s


class IdleStreams(Struct, frozen=True):
    """In a closed loop, how long a stream stood free because the client was late, on average."""

    idle_s: float


class MachineLag(Struct):
    """As `IdleStreams` and `Sending` say of a whole load."""

    machine: str
    use: ClientUse
    idle_s: float = 0.0
    lag_p99_ms: float = 0.0


class MachineLags(Struct, frozen=True):
    each: list[MachineLag]


class RanOut(Struct, frozen=True):
    """Machines that had sent their shares while others still had conversations to start."""

    #: Of all the streams' time.
    idle_share: float
    longest_s: float


class Clocks(Struct, frozen=True):
    """Of the machine whose clock is known least well."""

    machine: str
    error_ms: float
    window_ms: float


class SlowTarget(Struct, frozen=True):
    target: str
    #: What is slow, with its median and that of the middle one of its peers.
    figure: str
    ms: float
    usual_ms: float

    @property
    def ratio(self) -> float:
        return self.ms / max(self.usual_ms, 1e-6)


class SlowTargets(Struct, frozen=True):
    #: The slowest first.
    each: list[SlowTarget]


class PartOfSending(Struct, frozen=True):
    """Means over the requests due in it, and the tokens that came in it."""

    ttft_s: float
    token_gap_s: float
    #: What a typical request would take at that pace. It shows a trend, and is never quoted.
    typical_s: float


class Sending(Struct, frozen=True):
    """How an open loop kept its schedule."""

    offered_rate: float | None
    achieved_rate: float | None
    lag_p99_ms: float | None
    seconds: float
    #: Equal parts of that time; empty with too few requests.
    parts: list[PartOfSending]
    #: What a report calls the wait for a reply's start.
    wait: str = "TTFT"

    @property
    def fell_behind(self) -> bool:
        if not (self.offered_rate and self.achieved_rate):
            return False
        return self.achieved_rate < thresholds.ACHIEVED_SHARE * self.offered_rate
