"""A spec: all that is meant to happen in one cell, as plain data.

A sweep, a load and a search differ only in the specs that they make. Each spec is stored with
what was seen, so a field may be added, with a default, but never renamed.
"""

from collections.abc import Sequence

from msgspec import Struct, structs

from llmload.model.cell import Place
from llmload.model.inputs import Images
from llmload.model.lengths import Length, Pause
from llmload.model.objectives import AnyObjective, ErrorLimit, Objective
from llmload.model.share import Share


class RowTraffic(Struct, frozen=True, kw_only=True, tag="row"):
    """The prompts of a sweep's row. Each has a number, and is the same in every cell of the row."""

    context: int
    prompt_tokens: int
    reply_tokens: int
    first: int = 0
    count: int
    #: How many streams send each prompt.
    copies: int = 1
    #: By number from 0, the context of the row that began each prompt's text. Empty if this did.
    origins: tuple[int, ...] = ()


class SyntheticTraffic(Struct, frozen=True, kw_only=True, tag="synthetic"):
    #: Traffic of another name shares no prompt with this.
    name: str
    prompt_tokens: Length
    reply_tokens: Length
    prefix_tokens: int
    prefix_groups: int
    #: These three are numbers in the runs of an llmload that drew none of them.
    turns: int | Length
    turn_tokens: int | Length
    think_s: float | Pause
    #: Less what the images take.
    context_limit: int
    images: Images | None = None


class DatasetTraffic(Struct, frozen=True, kw_only=True, tag="dataset"):
    path: str
    turns: int | Length
    think_s: float | Pause
    #: The length of a reply whose row gives none.
    reply_cap: Length
    #: Whether that also caps the lengths that rows give.
    caps_every_row: bool
    #: The rows that earlier cells sent.
    rows_used: int
    #: `cold` tags each row. The default is what runs did before there was a choice.
    cache: str = "keep"
    #: With none, rows have their own.
    images: Images | None = None


class TraceTraffic(Struct, frozen=True, kw_only=True, tag="trace"):
    name: str
    path: str
    unit: str | None
    speed: float
    start_offset_s: float
    block_tokens: int
    reply_cap: Length | None
    context_limit: int


class AgentTraffic(Struct, frozen=True, kw_only=True, tag="agents"):
    """Coding-agent traces, in a file or a folder."""

    name: str
    path: str
    speed: float
    longest_pause_s: float
    reply_cap: Length | None
    context_limit: int


class SyntheticTexts(Struct, frozen=True, kw_only=True, tag="texts"):
    name: str
    tokens: Length
    context_limit: int


class EmbeddingTraffic(Struct, frozen=True, tag="embeddings"):
    texts: SyntheticTexts | DatasetTraffic
    batch_size: int


Traffic = (
    RowTraffic | SyntheticTraffic | DatasetTraffic | TraceTraffic | AgentTraffic | EmbeddingTraffic
)


class Population(Struct, frozen=True, kw_only=True):
    """A closed loop's streams are users, and start as they would be found at a random moment."""

    has_pauses: bool
    #: The time that a reply's token is expected to take. It sets how many start in mid-reply.
    token_s: float
    #: Whether the server keeps its own replies in its cache, and not only prompts.
    caches_replies: bool


class ClosedLoop(Struct, frozen=True, tag="closed"):
    """Each stream sends its next request when its last has ended."""

    streams: int
    #: Whether a stream sends its first request again and again.
    repeats: bool = False
    population: Population | None = None


class OpenLoop(Struct, frozen=True, tag="open"):
    """Conversations start on a schedule, whatever the server does."""

    rate: float
    arrivals: str = "poisson"
    #: The gaps' standard deviation over their mean, for `gamma`.
    burstiness: float = 2.0
    max_in_flight: int | None = None


class Replay(Struct, frozen=True, tag="replay"):
    """An open loop on a trace's own times."""

    max_in_flight: int | None = None


Schedule = ClosedLoop | OpenLoop | Replay


class Lane(Struct, frozen=True, kw_only=True):
    """What to send, and when."""

    #: None if it was not stored.
    traffic: Traffic | None
    schedule: Schedule
    #: The longest prompt to expect, which sets the default wait for a token.
    longest_prompt: int
    seed: int = 0
    #: The weight of each model that conversations go to. Empty for the server's one.
    mix: dict[str, float] = {}

    @property
    def embeds(self) -> bool:
        return isinstance(self.traffic, EmbeddingTraffic)

    @property
    def population(self) -> Population | None:
        return self.schedule.population if isinstance(self.schedule, ClosedLoop) else None

    @property
    def has_pauses(self) -> bool:
        """Then a closed loop's rate, like an open one's, is mostly the luck of when users speak."""
        if self.population:
            return self.population.has_pauses
        if isinstance(self.traffic, SyntheticTraffic | DatasetTraffic):
            return bool(self.traffic.think_s)
        return isinstance(self.traffic, AgentTraffic)

    @property
    def turns(self) -> Length | None:
        """Of a conversation. None where each file has its own."""
        if isinstance(self.traffic, SyntheticTraffic | DatasetTraffic):
            return Length.of(self.traffic.turns)
        return None if isinstance(self.traffic, AgentTraffic) else Length.fixed(1)


class EachOnce(Struct, frozen=True, tag="once"):
    """Stop when every request has been sent, or one has failed."""


class TrialLength(Struct, frozen=True, kw_only=True):
    """A guess at how long replies must be. If it proves far off, no window is opened."""

    #: Those that will be streamed.
    tokens: int
    to_last_s: float
    may_grow: bool


class HoldWindow(Struct, frozen=True, kw_only=True, tag="window"):
    """Wait until the streams decode steadily, hold a window open, then end them."""

    duration_s: float
    #: The window ends early once its 95% interval is this tight.
    precision: float | None = None
    #: How long one of the prompts took when no cache held it.
    cold_ttft_s: float | None = None
    #: Where the cell may not fit the KV cache, one failed request ends it.
    ends_on_failure: bool = False
    #: For a server that counts a reply only at its end: the open replies are left to end, for at
    #: most this long after the window, so that they get their counts. 0 cuts them at once.
    #: None in the runs of an llmload that could not.
    drain_s: float | None = None
    trial_length: TrialLength | None = None


class SendUntil(Struct, frozen=True, kw_only=True, tag="until"):
    """Stop sending, and let open requests finish. With no limit, send the whole file."""

    #: Requests due this early count towards none of the limits below.
    warmup_s: float = 0.0
    #: Sending stops this long after the warm-up...
    duration_s: float | None = None
    #: ...but not before this many requests...
    min_requests: int = 0
    #: ...and in any case after this many.
    max_requests: int | None = None
    #: Whether sending also stops, at any time, once an objective is sure to break...
    ends_when_sure: bool = False
    #: ...and once all are sure to hold, after `duration_s` and this many requests. None is never.
    sure_pass_requests: int | None = None
    #: It also stops, after `duration_s` and this many requests, if they are far inside every limit.
    #: That is a full result. None is never.
    clear_pass_requests: int | None = None
    #: For a search's short look at a load: with fewer requests than this, its outcome is a guess.
    full_requests: int = 0

    @property
    def warmup_ns(self) -> int:
        return int(self.warmup_s * 1e9)


class Inject(Struct, frozen=True, kw_only=True, tag="inject"):
    """Let the streams decode, send the intruder, let them decode again, then end them."""

    #: Of the decoding before the intruder is sent, and after its first token.
    duration_s: float
    #: How long cold prompts of the intruder's size took on the idle server.
    alone_ttft_s: tuple[float, ...]
    #: For a server that counts a reply only at its end: the streams are left to end.
    drains: bool = False


StopRule = EachOnce | HoldWindow | SendUntil | Inject


class Spec(Struct, frozen=True, kw_only=True):
    place: Place
    lane: Lane
    stop: StopRule
    objectives: tuple[Objective, ...] = ()
    price_per_hour: float | None = None
    error_limits: tuple[ErrorLimit, ...] = ()
    #: The one request of an injection. Its stream comes after those of `lane`.
    intruder: Lane | None = None

    def judged_by(self, objectives: Sequence[AnyObjective]) -> "Spec":
        return structs.replace(
            self,
            objectives=tuple(one for one in objectives if isinstance(one, Objective)),
            error_limits=tuple(one for one in objectives if isinstance(one, ErrorLimit)),
        )

    def shares(self, machines: int) -> list[Share]:
        """One for each of these machines, or for each stream if those are fewer."""
        loop = self.lane.schedule
        streams = loop.streams if isinstance(loop, ClosedLoop) else loop.max_in_flight
        used = min(machines, streams or machines)
        return [Share(machine, used, streams or used) for machine in range(used)]

    @property
    def sending(self) -> SendUntil:
        """The limits on sending. The other stop rules have none."""
        return self.stop if isinstance(self.stop, SendUntil) else SendUntil()
