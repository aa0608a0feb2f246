"""What single requests show, in any kind of cell."""

from collections import Counter

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.facts import (
    Chunks,
    Errors,
    Hidden,
    Repetition,
    ShortReplies,
    TokenCounts,
    Unknown,
    WrongPrompts,
)
from llmload.analysis.hidden import GUESSED
from llmload.analysis.parts import target_indexes
from llmload.model.cell import Cell, FinishCount
from llmload.model.observation import Conditions
from llmload.model.records import Batch, Ints, Mask

#: In the reason for the end of a reply that reached a limit, such as `length` or `MAX_TOKENS`.
AT_A_LIMIT = "(?i)length|max|limit"
_NO_REASON = "none"
#: A server that gives each reply a reason of its own must not fill the cell's row.
_MOST_FINISH_REASONS = 16
_NO_PROMPT_COUNTED = (
    "The server did not say how long it found the prompts. "
    "Use a gateway that passes its usage on, and the stream_options that ask for it."
)


def is_wrong_size(meant: Ints | float, counted: Ints | float) -> Mask:
    tolerance = np.maximum(thresholds.PROMPT_TOLERANCE * meant, thresholds.PROMPT_TOLERANCE_TOKENS)
    return np.asarray(np.abs(counted - meant) > tolerance)


class RequestTally:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._reconnects: int | None = None
        self._finish_reasons: Counter[str] = Counter()
        self._has_sized_prompts = False
        self._has_counted_prompts = False
        self.errors = Errors()
        self.wrong_prompts = WrongPrompts()
        self.short_replies = ShortReplies()
        #: With those that nothing counted, for when the server's counter bears the estimates out.
        self._short_by_estimate = ShortReplies()
        self.repetition = Repetition()
        self.hidden = Hidden()
        self.chunks = Chunks()

    def facts(self) -> list[object]:
        sizes_are_unknown = self._has_sized_prompts and not self._has_counted_prompts
        return [
            self._conditions.engine,
            self._conditions.calibration,
            self._conditions.deployment,
            self.errors,
            Unknown(WrongPrompts, _NO_PROMPT_COUNTED) if sizes_are_unknown else self.wrong_prompts,
            self.short_replies,
            self.repetition,
            self.hidden,
            self.chunks,
        ]

    def add(self, batch: Batch) -> None:
        self._add_errors(batch)
        self._add_prompt_sizes(batch)
        self._add_reply_lengths(batch)
        self._add_repetition(batch)
        self._add_endings(batch)
        self._add_hidden_tokens(batch)
        self._add_chunks(batch)

    def short_replies_given(self, counts: TokenCounts | None) -> ShortReplies:
        return self._short_by_estimate if counts and counts.agree_closely else self.short_replies

    def set_columns(self, cell: Cell) -> None:
        cell.reconnects = self._reconnects
        reasons = self._finish_reasons.most_common(_MOST_FINISH_REASONS)
        cell.finish_reasons = [FinishCount(reason, count) for reason, count in reasons]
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
        self._has_sized_prompts |= bool(meant[batch.chunks > 0].any())
        self._has_counted_prompts |= bool(counted.any())
        wrong = np.flatnonzero((meant > 0) & (counted > 0) & is_wrong_size(meant, counted))
        if len(wrong):
            self.wrong_prompts.count += len(wrong)
            self.wrong_prompts.meant = int(meant[wrong[0]])
            self.wrong_prompts.counted = int(counted[wrong[0]])

    def _add_reply_lengths(self, batch: Batch) -> None:
        # A reply in chunks of several tokens only looks short if nothing counted them.
        is_estimate = batch.matches("finish_reason", AT_A_LIMIT) & batch.equals(
            "counted_by", "chunks"
        )
        _add_short_replies(self.short_replies, batch, ~is_estimate)
        _add_short_replies(self._short_by_estimate, batch, np.ones(len(batch), np.bool_))

    def _add_repetition(self, batch: Batch) -> None:
        scores = np.asarray(batch.arrow["repetition"].drop_null())
        self.repetition.scored_replies += len(scores)
        self.repetition.looping_replies += int((scores > thresholds.LOOPING_SCORE).sum())

    def _add_endings(self, batch: Batch) -> None:
        if batch.has("reconnects").any():
            self._reconnects = (self._reconnects or 0) + int(batch["reconnects"].sum())
        reasons = batch.arrow["finish_reason"].filter(batch.equals("outcome", "completed"))
        for entry in reasons.value_counts().to_pylist():
            self._finish_reasons[entry["values"] or _NO_REASON] += entry["counts"]

    def _add_hidden_tokens(self, batch: Batch) -> None:
        self.hidden.tokens += int(batch["hidden_tokens"].sum())
        self.hidden.is_guess |= bool(batch.equals("counted_by", GUESSED).any())

    def _add_chunks(self, batch: Batch) -> None:
        self.chunks.count += int(batch.chunks_received.sum())
        self.chunks.merged += int(batch["merged_chunks"].sum())
        self.chunks.unstamped += int(batch["unstamped_chunks"].sum())
        self.chunks.thinned_requests += int((batch.chunks < batch.chunks_received).sum())
        self.chunks.sampled_requests += int((batch.gap_weights > 1).sum())
        self._add_bursts(batch)

    def _add_bursts(self, batch: Batch) -> None:
        is_whole = batch.gap_weights > 0
        whole = batch if is_whole.all() else batch.where(is_whole)
        # Of each request: its tokens, its bursts, their tokens, and those of single chunks.
        amounts = np.zeros((4, len(batch)))
        amounts[0] = batch["output_tokens"] - batch["hidden_tokens"]
        if len(whole.times):
            owners, sizes, is_one_chunk = _bursts(whole, bool(self._conditions.engine.speculative))
            for row, values in enumerate((None, sizes, sizes * is_one_chunk), 1):
                amounts[row, is_whole] = whole.gap_weights * np.bincount(owners, values, len(whole))
        _add_amounts(self.chunks, *amounts.sum(axis=1))
        if names := self._conditions.deployment.targets:
            targets = target_indexes(batch, names)
            sums = np.array([np.bincount(targets, row, len(names)) for row in amounts])
            for name, own in zip(names, sums.T, strict=True):
                _add_amounts(self.chunks.by_target.setdefault(name, Chunks()), *own)


def _add_amounts(
    known: Chunks, tokens: float, bursts: float, burst_tokens: float, large_chunk_tokens: float
) -> None:
    known.tokens += int(tokens)
    known.bursts += int(bursts)
    # A sample may stand for a few more tokens than there were.
    known.burst_tokens = min(known.burst_tokens + int(burst_tokens), known.tokens)
    known.large_chunk_tokens += int(large_chunk_tokens)


def _add_short_replies(known: ShortReplies, batch: Batch, among: Mask) -> None:
    at_the_limit = batch.matches("finish_reason", AT_A_LIMIT)
    asked = np.maximum(batch["intended_output_tokens"], batch["max_tokens"] * at_the_limit)
    got = batch["output_tokens"]
    # A tokenizer cuts a text up otherwise than the model that wrote it did.
    is_ours = batch.equals("counted_by", "tokenizer")
    share = np.where(is_ours, thresholds.RECOUNTED_LENGTH_SHARE, thresholds.FULL_LENGTH_SHARE)
    is_short = batch.equals("outcome", "completed") & among & (got < share * asked)
    short = np.flatnonzero(is_short)
    if not len(short):
        return
    known.count += len(short)
    known.empty += int((got[short] == 0).sum())
    known.tokens += int(got[short].sum())
    known.asked_tokens += int(asked[short].sum())
    known.at_a_limit += int((is_short & at_the_limit).sum())
    known.by_the_model += int((is_short & batch.has("finish_reason") & ~at_the_limit).sum())
    known.unexplained += int((is_short & is_ours & ~batch.has("finish_reason")).sum())
    known.asked = int(asked[short[0]])
    known.got = int(got[short[0]])
    if got[short].max() > known.longest:
        known.longest, known.at_the_longest = int(got[short].max()), 0
    known.at_the_longest += int((got[short] == known.longest).sum())


def _bursts(batch: Batch, speculative: bool) -> tuple[Ints, Ints, Mask]:
    """The request and tokens of each run of chunks that came together, if no step gives so many.

    With them comes whether each was a single chunk of a longer reply.
    """
    usual_gap_ns = np.nan_to_num(batch.token_gap_ns())
    together_ns = np.minimum(usual_gap_ns / 4, thresholds.BURST_GAP_NS)
    joins_run = batch.follows & (batch.gaps <= together_ns[batch.owners])
    starts = np.flatnonzero(~joins_run)
    sizes = np.add.reduceat(batch.tokens, starts)
    owners = batch.owners[starts]
    sizes -= batch["hidden_tokens"][owners] * ~batch.follows[starts]

    since_sent_ns = batch.times[starts] - batch["sent_ns"][owners]
    waits_ns = np.where(batch.follows[starts], batch.gaps[starts], since_sent_ns)
    step_tokens = thresholds.SPECULATIVE_BURST_TOKENS if speculative else thresholds.BURST_TOKENS
    is_burst = (sizes > step_tokens) & (waits_ns >= thresholds.LONG_GAP_NS)
    # One burst is a hiccup, unless it is the whole reply.
    has_others = np.bincount(owners[is_burst], minlength=len(batch))[owners] > 1
    is_whole_reply = sizes == (batch["output_tokens"] - batch["hidden_tokens"])[owners]
    is_one_chunk = (np.diff(starts, append=len(batch.times)) == 1) & ~is_whole_reply
    counts = is_burst & (has_others | is_whole_reply)
    return owners[counts], sizes[counts], is_one_chunk[counts]
