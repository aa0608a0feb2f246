"""A cell: one row of `cells.arrow`. A field added here is a new column."""

from typing import Literal, NamedTuple

from msgspec import Struct

from llmload.base.units import show_count, show_ms, show_size
from llmload.model.objectives import ERRORS, SPEED

Phase = Literal["prefill", "decode", "load", "inject"]
Status = Literal["valid", "suspect", "over_capacity", "too_long", "failed", "interrupted"]
MEASURED: tuple[Status, ...] = ("valid", "suspect")
SKIPPED: tuple[Status, ...] = ("over_capacity", "too_long")

#: Each has a column for each field of `Percentiles`, named like `ttft_p99_ms`.
LATENCIES = (
    "ttft",
    "answer",
    "itl",
    "gap",
    "latency",
    "ttft_from_due",
    "latency_from_due",
    "send_lag",
    "chunk_gap",
)
#: `counter`: our count agrees with the server's live counter. `usage`: the server counted this
#: cell's replies. `estimate`: neither.
TokenBasis = Literal["counter", "usage", "estimate"]


class Place(Struct, frozen=True):
    """Which cell. A load with neither a concurrency nor a rate is a trace on its own schedule."""

    phase: Phase
    context: int | None = None
    concurrency: int | None = None
    rate: float | None = None
    #: Which try this was, from 1, if a search ran its load again.
    earlier_try: int | None = None

    @property
    def _of_last_try(self) -> "Place":
        return Place(self.phase, self.context, self.concurrency, self.rate)

    @property
    def cell_id(self) -> str:
        if self.earlier_try:
            return f"{self._of_last_try.cell_id}-try-{self.earlier_try}"
        if self.phase == "prefill":
            return f"prefill-{self.context}"
        if self.phase == "decode":
            return f"decode-{self.context}-{self.concurrency}"
        if self.phase == "inject":
            return f"inject-{self.context}-{self.concurrency}"
        if self.rate:
            return f"load-rate-{self.rate:g}"
        return f"load-{self.concurrency or 'trace'}"

    @property
    def label(self) -> str:
        """As a report names it."""
        if self.earlier_try:
            return f"{self._of_last_try.label}, try {self.earlier_try}"
        if self.phase == "prefill":
            return f"Prefill {show_size(self.context or 0)}"
        if self.phase == "decode":
            return f"{show_size(self.context or 0)} × {self.concurrency}"
        if self.phase == "inject":
            return f"{show_size(self.context or 0)} into {self.concurrency}"
        if self.rate:
            return f"{self.rate:g} req/s"
        return f"{self.concurrency:,} at once" if self.concurrency else "Trace"

    @property
    def phrase(self) -> str:
        """As a sentence or a line of progress names it."""
        if self.phase == "prefill":
            return f"prefill {show_size(self.context or 0)}"
        return self.label if self.phase == "load" else f"{self.phase} {self.label}"

    def cell(self, status: Status, reason: str | None = None) -> "Cell":
        """A cell here, with no figures."""
        return Cell(
            cell_id=self.cell_id,
            phase=self.phase,
            context=self.context,
            concurrency=self.concurrency,
            rate=self.rate,
            earlier_try=self.earlier_try,
            status=status,
            reason=reason,
        )


class Finding(Struct, frozen=True):
    code: str
    message: str


class Percentiles(Struct, frozen=True):
    """In milliseconds."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


STATISTICS: tuple[str, ...] = Percentiles.__struct_fields__
#: `Cell.latencies` is spread over these columns.
LATENCY_COLUMNS = {
    f"{latency}_{statistic}_ms": (latency, statistic)
    for latency in LATENCIES
    for statistic in STATISTICS
}


class ErrorCount(Struct, frozen=True):
    kind: str
    count: int


class FinishCount(Struct, frozen=True):
    reason: str
    count: int


class Rate(NamedTuple):
    """Tokens a second, with the 95% interval of that very figure if it has one."""

    tok_s: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def within(cls, tok_s: float, margin: float | None) -> "Rate":
        if margin is None:
            return cls(tok_s)
        return cls(tok_s, max(0.0, tok_s * (1 - margin)), tok_s * (1 + margin))

    @property
    def margin(self) -> float | None:
        """The interval's longer side, as a share of the rate."""
        if self.low is None or self.high is None or not self.tok_s:
            return None
        return max(self.high - self.tok_s, self.tok_s - self.low) / self.tok_s


class ObjectiveResult(Struct, frozen=True):
    objective: str
    #: 0 for a limit on errors. For a speed, both times are those of one token.
    limit_ms: float
    #: None if failed requests make it endless, if no request has such a value, and for errors.
    value_ms: float | None
    met: bool

    @property
    def is_of_errors(self) -> bool:
        return self.objective.startswith(ERRORS)


class TurnFigures(Struct, frozen=True):
    turn: int
    requests: int
    prompt_tokens: float
    cached_share: float | None
    ttft_p50_ms: float | None
    ttft_p99_ms: float | None
    itl_p50_ms: float | None
    latency_p50_ms: float | None


class DepthFigures(Struct, frozen=True):
    """Of the requests from one turn to another, both included."""

    first_turn: int
    last_turn: int
    requests: int
    prompt_tokens: float
    cached_share: float | None
    ttft_p50_ms: float | None
    ttft_p90_ms: float | None
    itl_p50_ms: float | None


class ModelFigures(Struct):
    """Of the requests to one model of a mix. Its rates are over the whole cell's time."""

    model: str
    intended_share: float
    #: Those that completed.
    requests: int
    failed_requests: int
    request_rate: float
    total_tok_s: float | None
    prompt_tokens: float | None
    cached_share: float | None
    ttft_p50_ms: float | None
    ttft_p99_ms: float | None
    itl_p50_ms: float | None
    latency_p50_ms: float | None
    latency_p99_ms: float | None


class TargetFigures(Struct):
    """Of the requests to one of several servers. Its rate is over the whole cell's time."""

    target: str
    #: Those that completed.
    requests: int
    failed_requests: int
    total_tok_s: float | None
    ttft_p50_ms: float | None
    ttft_p99_ms: float | None
    itl_p50_ms: float | None
    latency_p50_ms: float | None
    latency_p99_ms: float | None


class MachineFigures(Struct):
    """Of one of the machines that sent the load."""

    machine: int
    node: str
    #: By its meter, over the same time as its CPU.
    tokens: int
    client_cpu: float
    client_stalled_s: float
    send_lag_p99_ms: float | None
    clock_offset_ms: float
    clock_error_ms: float


class Stretch(Struct, frozen=True):
    """Of an injection's timeline. Its times count from the injected request's sending."""

    start_s: float
    end_s: float
    #: Of the background.
    tok_s: float


#: What queued requests were waiting for.
QueueCause = Literal["cache", "slots", "prefill"]


class Cell(Struct, kw_only=True):
    """docs/run-directory.md explains each column. None is a figure that was not measured."""

    cell_id: str
    phase: Phase
    context: int | None = None
    concurrency: int | None = None
    status: Status
    findings: list[Finding] = []

    prompt_tokens: int | None = None
    total_tok_s: float | None = None
    total_tok_s_low: float | None = None
    total_tok_s_high: float | None = None
    per_request_tok_s: float | None = None
    ttft_ms: float | None = None
    itl_ms: float | None = None
    active_requests: float | None = None
    completed_requests: int | None = None
    output_tokens: int | None = None
    measured_s: float | None = None
    server_tok_s: float | None = None
    window_start_ns: int | None = None
    window_end_ns: int | None = None
    reason: str | None = None
    failed_requests: int | None = None
    server_tokens: int | None = None
    client_tokens: int | None = None
    acceptance: float | None = None
    #: By the names in `LATENCIES`.
    latencies: dict[str, Percentiles] = {}

    rate: float | None = None
    offered_rate: float | None = None
    achieved_rate: float | None = None
    request_rate: float | None = None
    prompt_tok_s: float | None = None
    goodput: float | None = None
    cached_share: float | None = None
    intended_cached_share: float | None = None
    errors: list[ErrorCount] | None = None
    objectives: list[ObjectiveResult] | None = None
    turns: list[TurnFigures] | None = None

    watts: float | None = None
    tokens_per_joule: float | None = None
    gpu_utilization: float | None = None
    gpu_temperature_c: float | None = None
    cost_per_million_tokens: float | None = None

    clock: str | None = None
    merged_chunks: int | None = None
    client_cpu: float | None = None
    client_stalled_s: float | None = None
    client_read_wait_ms: float | None = None
    client_workers: int | None = None

    #: The checks that could not be run. None where no check was tried, or none was told apart.
    unchecked: list[Finding] | None = None
    token_basis: TokenBasis | None = None
    freeze_ms: float | None = None
    mean_context: float | None = None
    total_tok_s_at_context: float | None = None
    total_tok_s_at_context_low: float | None = None
    total_tok_s_at_context_high: float | None = None
    steady_tok_s: float | None = None
    steady_tok_s_low: float | None = None
    steady_tok_s_high: float | None = None
    reconnects: int | None = None
    #: Of the requests that completed, the commonest first.
    finish_reasons: list[FinishCount] | None = None
    earlier_try: int | None = None
    #: The codes of the findings that undermine its figures. Read it through `analysis.suspicion`.
    suspect_for: list[str] | None = None
    #: The outcome for which a search ended this load early, if it did.
    ended_early: Literal["pass", "fail", "likely_fail"] | None = None
    client_io: str | None = None

    speed_p10_tok_s: float | None = None
    stalled_share: float | None = None
    resent_share: float | None = None
    evicted_share: float | None = None
    queued_for: QueueCause | None = None
    depths: list[DepthFigures] | None = None
    warming_requests: int | None = None
    warming_s: float | None = None

    injections: int | None = None
    alone_ttft_ms: float | None = None
    before_tok_s: float | None = None
    during_tok_s: float | None = None
    after_tok_s: float | None = None
    timeline: list[Stretch] | None = None

    models: list[ModelFigures] | None = None
    images: float | None = None
    image_tokens: float | None = None
    input_rate: float | None = None
    dimensions: int | None = None

    targets: list[TargetFigures] | None = None
    machines: list[MachineFigures] | None = None
    clock_error_ms: float | None = None

    @property
    def is_of_embeddings(self) -> bool:
        return self.input_rate is not None

    @property
    def place(self) -> Place:
        return Place(self.phase, self.context, self.concurrency, self.rate, self.earlier_try)

    @property
    def label(self) -> str:
        return self.place.label

    @property
    def codes(self) -> list[str]:
        return [finding.code for finding in self.findings]

    @property
    def total(self) -> Rate | None:
        return _rate(self.total_tok_s, self.total_tok_s_low, self.total_tok_s_high)

    @property
    def at_context(self) -> Rate | None:
        low, high = self.total_tok_s_at_context_low, self.total_tok_s_at_context_high
        return _rate(self.total_tok_s_at_context, low, high)

    @property
    def steady(self) -> Rate | None:
        return _rate(self.steady_tok_s, self.steady_tok_s_low, self.steady_tok_s_high)

    @property
    def margin(self) -> float | None:
        """That of the total."""
        return self.total.margin if self.total else None

    @property
    def missed_objectives(self) -> list[ObjectiveResult]:
        return [result for result in self.objectives or [] if not result.met]

    def latency(self, name: str) -> Percentiles:
        return self.latencies.get(name) or Percentiles()

    def set_total(self, rate: Rate) -> None:
        self.total_tok_s, self.total_tok_s_low, self.total_tok_s_high = rate

    def set_at_context(self, rate: Rate) -> None:
        self.total_tok_s_at_context = rate.tok_s
        self.total_tok_s_at_context_low = rate.low
        self.total_tok_s_at_context_high = rate.high

    def set_steady(self, rate: Rate) -> None:
        self.steady_tok_s, self.steady_tok_s_low, self.steady_tok_s_high = rate

    def measured_text(self, result: ObjectiveResult) -> str:
        """What was measured against an objective, or why nothing was."""
        if result.value_ms and result.objective.startswith(SPEED):
            return f"{1e3 / result.value_ms:,.1f} tok/s"
        if result.value_ms is not None:
            return show_ms(result.value_ms)
        failed = self.failed_requests or 0
        requests = failed + (self.completed_requests or 0)
        if result.is_of_errors and requests:
            return f"{failed / requests:.1%}: {failed:,} of {show_count(requests, 'request')}"
        if self.failed_requests:
            return f"{show_count(self.failed_requests, 'request')} failed"
        if self.completed_requests:
            return "unknown: each reply came all at once"
        return "unknown: no request completed"


def _rate(tok_s: float | None, low: float | None, high: float | None) -> Rate | None:
    return None if tok_s is None else Rate(tok_s, low, high)
