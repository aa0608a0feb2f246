"""The numbers that findings are judged on. A value that is None or empty was not observed."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.records import Batch, Ints, Mask


def is_wrong_size(meant: Ints | float, counted: Ints | float) -> Mask:
    tolerance = np.maximum(thresholds.PROMPT_TOLERANCE * meant, thresholds.PROMPT_TOLERANCE_TOKENS)
    return np.asarray(np.abs(counted - meant) > tolerance)


@dataclass(frozen=True)
class Setup:
    """What is known of the server and the prompts, apart from the records."""

    speculative: bool = False
    gauges_lag: bool = False
    counter_skips_first_tokens: bool = False
    #: The tokens in a chunk, learned from a request that completed.
    tokens_per_chunk: float | None = None
    template_tokens: int = 0
    prompts_calibrated: bool = True
    gpus_are_the_servers: bool = True
    #: The text in a token of that same request.
    bytes_per_token: float | None = None


@dataclass(frozen=True)
class ClientUse:
    seconds: float
    #: The share of its threads' time that the process used.
    cpu_share: float = 0.0
    stalled_s: float = 0.0
    #: How long bytes lay in the kernel before they were read, on average.
    read_wait_ms: float | None = None
    workers: int = 1


@dataclass(frozen=True)
class CountCheck:
    """Token counts over the same stretches of time. The timing of the samples puts ours between two bounds."""

    server: int
    ours: int
    ours_at_least: int
    ours_at_most: int


@dataclass
class Evidence:
    setup: Setup = field(default_factory=Setup)
    streams: int | None = None
    requests: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    first_error: str | None = None

    wrong_prompts: int = 0
    wrong_prompt: tuple[int, int] | None = None
    prompt_sizes_unknown: bool = False
    short_replies: int = 0
    short_reply: tuple[int, int] | None = None
    scored_replies: int = 0
    looping_replies: int = 0
    estimated_replies: int = 0
    estimated_tokens: int = 0
    estimated_text_bytes: int = 0
    tokens: int = 0
    burst_tokens: int = 0
    bursts: int = 0
    chunks: int = 0
    merged_chunks: int = 0
    unstamped_chunks: int = 0

    silent_streams: int = 0
    longest_silence_s: float = 0.0
    stall_s: float = 0.0
    measured_s: float = 0.0
    decoding_share: float | None = None
    counted_share: float | None = None
    never_started: int = 0
    drift: float | None = None
    #: The time of a step, if the window was too short to be cut at whole ones.
    broken_step_s: float | None = None
    warm_samples: int = 0
    cached_share: float | None = None
    cold_start: bool = False

    counts: CountCheck | None = None
    foreign_requests: float = 0
    preemptions: int = 0
    heat_throttled_share: float = 0.0
    power_capped_share: float = 0.0

    client: ClientUse | None = None
    #: In a closed loop, the time that a stream stood free, on average, because the client was late.
    idle_stream_s: float = 0.0
    send_lag_p99_ms: float | None = None
    offered_rate: float | None = None
    achieved_rate: float | None = None
    #: In an open loop, how long the sending lasted, and what a request took in each part of it.
    sending_s: float = 0.0
    waits_s: list[float] = field(default_factory=list)
    #: A load's tokens a second at full load, and with its start and its drain.
    full_load_tok_s: tuple[float, float] | None = None
    only_warm_up: bool = False

    def read(self, batch: Batch, *, final_counts_suffice: bool = False) -> None:
        """Adds what single requests show, in any kind of cell."""
        self.requests += len(batch)
        failed = batch.where(batch.equals("outcome", "error"))
        self.errors.update(failed.values("error_kind"))
        self.first_error = self.first_error or next(iter(failed.values("error")), None)

        meant, counted = batch["intended_prompt_tokens"], batch["prompt_tokens"]
        wrong = np.flatnonzero((meant > 0) & (counted > 0) & is_wrong_size(meant, counted))
        self.wrong_prompts += len(wrong)
        if len(wrong):
            self.wrong_prompt = int(meant[wrong[0]]), int(counted[wrong[0]])

        asked, got = batch["intended_output_tokens"], batch["output_tokens"]
        short = np.flatnonzero(batch.equals("outcome", "completed") & (got < thresholds.FULL_LENGTH_SHARE * asked))
        self.short_replies += len(short)
        if len(short):
            self.short_reply = int(asked[short[0]]), int(got[short[0]])

        scores = np.asarray(batch.arrow["repetition"].drop_null())
        self.scored_replies += len(scores)
        self.looping_replies += int((scores > thresholds.LOOPING_SCORE).sum())
        guessed = batch.equals("counted_by", "chunks")
        estimated = guessed if final_counts_suffice else ~batch.equals("counted_by", "running")
        self.estimated_replies += int((estimated & (got > 0)).sum())
        self.estimated_tokens += int(got[guessed].sum())
        self.estimated_text_bytes += int(batch["text_bytes"][guessed].sum())
        self.tokens += int(got.sum())
        self.chunks += len(batch.times)
        self.merged_chunks += int(batch["merged_chunks"].sum())
        self.unstamped_chunks += int(batch["unstamped_chunks"].sum())
        self._read_bursts(batch)

    def _read_bursts(self, batch: Batch) -> None:
        if not len(batch.times):
            return
        pace = np.nan_to_num(batch.token_gap_ns())
        together = batch.follows & (batch.gaps <= np.minimum(pace / 4, thresholds.BURST_GAP_NS)[batch.owners])
        starts = np.flatnonzero(~together)
        sizes, owners = np.add.reduceat(batch.tokens, starts), batch.owners[starts]
        most = thresholds.SPECULATIVE_BURST_TOKENS if self.setup.speculative else thresholds.BURST_TOKENS
        waits = np.where(batch.follows[starts], batch.gaps[starts], batch.times[starts] - batch["sent_ns"][owners])
        big = (sizes > most) & (waits >= thresholds.LONG_GAP_NS)
        # One burst is a hiccup, unless it is the whole reply.
        big &= (np.bincount(owners[big], minlength=len(batch))[owners] > 1) | (sizes == batch["output_tokens"][owners])
        self.bursts += int(big.sum())
        self.burst_tokens += int(sizes[big].sum())

    def client_columns(self) -> dict[str, object]:
        clock = "kernel" if not self.unstamped_chunks else "user" if self.unstamped_chunks >= self.chunks else "mixed"
        columns: dict[str, object] = {"clock": clock if self.chunks else None, "merged_chunks": self.merged_chunks}
        if use := self.client:
            columns |= {
                "client_cpu": use.cpu_share,
                "client_stalled_s": use.stalled_s,
                "client_read_wait_ms": use.read_wait_ms,
                "client_workers": use.workers,
            }
        return columns
