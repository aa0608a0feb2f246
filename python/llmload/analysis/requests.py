"""What single requests show, in any kind of cell."""

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.facts import Chunks, Errors, Estimates, Repetition, ShortReplies, WrongPrompts
from llmload.model.cell import Cell
from llmload.model.observation import Conditions
from llmload.model.records import Batch, Ints, Mask


def is_wrong_size(meant: Ints | float, counted: Ints | float) -> Mask:
    tolerance = np.maximum(thresholds.PROMPT_TOLERANCE * meant, thresholds.PROMPT_TOLERANCE_TOKENS)
    return np.asarray(np.abs(counted - meant) > tolerance)


class RequestTally:
    def __init__(self, conditions: Conditions, *, final_counts_suffice: bool) -> None:
        """A final count suffices where whole requests are measured, and not a window of them."""
        self._conditions = conditions
        self._final_counts_suffice = final_counts_suffice
        self.errors = Errors()
        self.wrong_prompts = WrongPrompts()
        self.short_replies = ShortReplies()
        self.repetition = Repetition()
        self.estimates = Estimates()
        self.chunks = Chunks()

    def facts(self) -> list[object]:
        return [
            self._conditions.engine,
            self._conditions.calibration,
            self.errors,
            self.wrong_prompts,
            self.short_replies,
            self.repetition,
            self.estimates,
            self.chunks,
        ]

    def add(self, batch: Batch) -> None:
        self._add_errors(batch)
        self._add_prompt_sizes(batch)
        self._add_reply_lengths(batch)
        self._add_repetition(batch)
        self._add_estimates(batch)
        self._add_chunks(batch)

    def set_clock_columns(self, cell: Cell) -> None:
        cell.merged_chunks = self.chunks.merged
        if not self.chunks.count:
            cell.clock = None
        elif not self.chunks.unstamped:
            cell.clock = "kernel"
        else:
            cell.clock = "user" if self.chunks.unstamped >= self.chunks.count else "mixed"

    def _add_errors(self, batch: Batch) -> None:
        self.errors.requests += len(batch)
        self.errors.by_kind.update(batch.texts("error_kind"))
        if not self.errors.first_message:
            self.errors.first_message = next(iter(batch.texts("error")), None)

    def _add_prompt_sizes(self, batch: Batch) -> None:
        meant = batch["intended_prompt_tokens"]
        counted = batch["prompt_tokens"]
        wrong = np.flatnonzero((meant > 0) & (counted > 0) & is_wrong_size(meant, counted))
        if len(wrong):
            self.wrong_prompts.count += len(wrong)
            self.wrong_prompts.meant = int(meant[wrong[0]])
            self.wrong_prompts.counted = int(counted[wrong[0]])

    def _add_reply_lengths(self, batch: Batch) -> None:
        asked = batch["intended_output_tokens"]
        got = batch["output_tokens"]
        is_short = got < thresholds.FULL_LENGTH_SHARE * asked
        short = np.flatnonzero(batch.equals("outcome", "completed") & is_short)
        if len(short):
            self.short_replies.count += len(short)
            self.short_replies.asked = int(asked[short[0]])
            self.short_replies.got = int(got[short[0]])

    def _add_repetition(self, batch: Batch) -> None:
        scores = np.asarray(batch.arrow["repetition"].drop_null())
        self.repetition.scored_replies += len(scores)
        self.repetition.looping_replies += int((scores > thresholds.LOOPING_SCORE).sum())

    def _add_estimates(self, batch: Batch) -> None:
        tokens = batch["output_tokens"]
        uncounted = batch.equals("counted_by", "chunks")
        estimated = uncounted
        if not self._final_counts_suffice:
            estimated = ~batch.equals("counted_by", "running")
        self.estimates.replies += int((estimated & (tokens > 0)).sum())
        self.estimates.tokens += int(tokens[uncounted].sum())
        self.estimates.text_bytes += int(batch["text_bytes"][uncounted].sum())

    def _add_chunks(self, batch: Batch) -> None:
        self.chunks.count += len(batch.times)
        self.chunks.tokens += int(batch["output_tokens"].sum())
        self.chunks.merged += int(batch["merged_chunks"].sum())
        self.chunks.unstamped += int(batch["unstamped_chunks"].sum())
        if len(batch.times):
            bursts = _burst_sizes(batch, bool(self._conditions.engine.speculative))
            self.chunks.bursts += len(bursts)
            self.chunks.burst_tokens += int(bursts.sum())


def _burst_sizes(batch: Batch, speculative: bool) -> Ints:
    """The tokens of each run of chunks that came together, if no step gives that many."""
    usual_gap_ns = np.nan_to_num(batch.token_gap_ns())
    together_ns = np.minimum(usual_gap_ns / 4, thresholds.BURST_GAP_NS)
    joins_run = batch.follows & (batch.gaps <= together_ns[batch.owners])
    starts = np.flatnonzero(~joins_run)
    sizes = np.add.reduceat(batch.tokens, starts)
    owners = batch.owners[starts]

    since_sent_ns = batch.times[starts] - batch["sent_ns"][owners]
    waits_ns = np.where(batch.follows[starts], batch.gaps[starts], since_sent_ns)
    step_tokens = thresholds.SPECULATIVE_BURST_TOKENS if speculative else thresholds.BURST_TOKENS
    is_burst = (sizes > step_tokens) & (waits_ns >= thresholds.LONG_GAP_NS)
    # One burst is a hiccup, unless it is the whole reply.
    has_others = np.bincount(owners[is_burst], minlength=len(batch))[owners] > 1
    is_whole_reply = sizes == batch["output_tokens"][owners]
    return np.asarray(sizes[is_burst & (has_others | is_whole_reply)])
