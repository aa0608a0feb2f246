"""Sums over a load's completed requests, or over some of them."""

from collections import defaultdict

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.distribution import Distribution
from llmload.model.cell import DepthFigures, TurnFigures
from llmload.model.records import Batch, Floats, Ints, Mask, ratios

_LATENCIES_OF_A_PART = ("ttft", "itl", "latency")


class Completed:
    """Sums over completed requests: all of a cell's, or those of some turns or of a model."""

    def __init__(self) -> None:
        self.requests = 0
        self.prompt_tokens = 0
        #: Later turns have no size unless the server counts them.
        self.has_unsized_prompts = False
        self.output_tokens = 0
        self.images = 0
        self.intended_cached_tokens = 0
        self.latencies: dict[str, Distribution] = defaultdict(Distribution)
        self._cached_tokens = 0
        #: Of the requests for which the server said how much was cached.
        self._told_prompt_tokens = 0
        self.resent_tokens = 0
        #: The part of those that a cache should have served; and of that, what it did not.
        self.reusable_tokens = 0
        self.lost_tokens = 0

    def add(self, batch: Batch, latencies: dict[str, Floats]) -> None:
        sizes = batch.prompt_sizes
        self.requests += len(batch)
        self.prompt_tokens += int(sizes.sum())
        self.has_unsized_prompts |= not sizes.all()
        self.output_tokens += int(batch["output_tokens"].sum())
        self.images += int(batch["images"].sum())
        self.intended_cached_tokens += int(batch["intended_cached_tokens"].sum())
        self._cached_tokens += int(batch["cached_tokens"].sum())
        self._told_prompt_tokens += int(sizes[batch.has("cached_tokens")].sum())
        reusable = (batch["resent_tokens"] - thresholds.UNCACHED_TOKENS).clip(min=0)
        self.resent_tokens += int(batch["resent_tokens"].sum())
        self.reusable_tokens += int(reusable.sum())
        self.lost_tokens += int((reusable - batch["cached_tokens"]).clip(min=0).sum())
        for name, values in latencies.items():
            self.latencies[name].add(values)

    def add_part(self, batch: Batch, latencies: dict[str, Floats], is_own: Mask) -> None:
        """For a turn, a depth or a model, which has figures of only the main latencies."""
        own_latencies = {name: latencies[name][is_own] for name in _LATENCIES_OF_A_PART}
        self.add(batch.where(is_own), own_latencies)

    @property
    def cached_share(self) -> float | None:
        if not self._told_prompt_tokens:
            return None
        return self._cached_tokens / self._told_prompt_tokens

    def as_turn(self, turn: int) -> TurnFigures:
        return TurnFigures(
            turn=turn,
            requests=self.requests,
            prompt_tokens=self.prompt_tokens / self.requests,
            cached_share=self.cached_share,
            ttft_p50_ms=self.latencies["ttft"].statistic("p50"),
            ttft_p99_ms=self.latencies["ttft"].statistic("p99"),
            itl_p50_ms=self.latencies["itl"].statistic("p50"),
            latency_p50_ms=self.latencies["latency"].statistic("p50"),
        )

    def as_depth(self, first_turn: int, last_turn: int) -> DepthFigures:
        return DepthFigures(
            first_turn=first_turn,
            last_turn=last_turn,
            requests=self.requests,
            prompt_tokens=self.prompt_tokens / self.requests,
            cached_share=self.cached_share,
            ttft_p50_ms=self.latencies["ttft"].statistic("p50"),
            ttft_p90_ms=self.latencies["ttft"].statistic("p90"),
            itl_p50_ms=self.latencies["itl"].statistic("p50"),
        )


class Work:
    """What the server did after the warm-up for requests that completed, whenever they began.

    To leave out those begun in the warm-up would leave out their tokens and keep their time.
    """

    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self.requests = 0.0
        self.prompt_tokens = 0
        self.output_tokens = 0
        self.decoding_ns = 0
        #: The sum of the contexts at which the output tokens were made.
        self.contexts = 0.0

    def add(self, completed: Batch) -> Floats:
        """Returns the tokens of each request that count."""
        gaps_after = np.minimum(completed.gaps, completed.times - self._start_ns).clip(min=0)
        tokens_after = completed.per_request(self._made_after(completed))
        tokens = completed["output_tokens"]
        ended_after = completed["end_ns"] > self._start_ns
        share_after = np.where(tokens > 0, ratios(tokens_after, tokens), ended_after)
        prefilled_after = completed["first_token_ns"] > self._start_ns

        self.requests += float(share_after.sum())
        self.prompt_tokens += int(completed.prompt_sizes[prefilled_after].sum())
        self.output_tokens += int(tokens_after.sum())
        self.decoding_ns += int(gaps_after.sum())
        self.contexts += float(tokens_after @ (completed.prompt_sizes + tokens - tokens_after / 2))
        return tokens_after

    def _made_after(self, completed: Batch) -> Ints:
        """Of each chunk's tokens. Some in a large one just after the warm-up were made in it."""
        if (completed["sent_ns"] > self._start_ns).all():
            return completed.tokens
        since_ns = (completed.times - self._start_ns).clip(min=0)
        # A first chunk, which may stand for hidden tokens, was made at its reply's pace, and no
        # sooner than it was asked for.
        token_ns = np.nan_to_num(completed.token_gap_ns())[completed.owners]
        since_sent_ns = completed.times - completed["sent_ns"][completed.owners]
        first_ns = np.minimum((completed.tokens - 1) * token_ns, since_sent_ns)
        making_ns = np.where(completed.follows, completed.gaps, first_ns)
        shares = (since_ns / making_ns.clip(min=1)).clip(max=1)
        return np.asarray(np.ceil(completed.tokens * shares), np.int64)
