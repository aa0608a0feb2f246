"""A trace's rows as requests, with their sizes, times and shared prefixes."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from pathlib import Path
from random import Random
from statistics import fmean

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.shell import shareable_path
from llmload.base.units import show_count, show_duration
from llmload.model.jobs import Job, Turn
from llmload.model.settings.load import LoadSettings, RunSettings
from llmload.model.share import WHOLE, Share
from llmload.model.spec import SendUntil, TraceTraffic
from llmload.workloads.files.trace_scales import check_scales, has_too_few_ids, has_too_many_ids
from llmload.workloads.files.traces import Trace, TraceRow
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.writer import Block
from llmload.workloads.sources.base import Outline, check_start

_UNITS = {
    "ms": "timestamps read as milliseconds (ms)",
    "s": "timestamps read as seconds",
    None: "dated rows",
}


def _rows_from(trace: Trace, offset_s: float) -> Iterator[TraceRow]:
    offset_ns = offset_s * 1e9
    return (row for row in trace if row.at_ns >= offset_ns)


class TraceWorkload:
    def __init__(self, settings: LoadSettings, path: Path) -> None:
        if settings.speed and not (isinstance(settings, RunSettings) and settings.replays):
            raise UsageError(
                "--speed has no effect when --rate, --concurrency or a search sets the schedule. "
                "Leave it out."
            )
        if settings.max_think_time is not None:
            raise UsageError("--max-think-time needs a trace with conversations. Leave it out.")
        self._settings = settings
        self._trace = Trace(path, settings.trace_unit)
        self._sample = check_start(_rows_from(self._trace, settings.start_offset or 0))
        if not self._sample and settings.start_offset:
            raise UsageError(f"--trace {path} has no rows after --start-offset. Lower it.")
        if not self._sample:
            raise UsageError(f"--trace {path} has no rows. Check the file.")
        check_scales(
            self._trace,
            self._sample,
            unit_is_stated=bool(settings.trace_unit),
            block_is_stated=bool(settings.block_tokens),
        )

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> TraceTraffic:
        settings = self._settings
        return TraceTraffic(
            name=name,
            path=shareable_path(self._trace.path),
            unit=settings.trace_unit,
            speed=settings.speed or 1,
            start_offset_s=settings.start_offset or 0,
            block_tokens=settings.block_tokens or self._trace.block_tokens,
            reply_cap=settings.max_tokens,
            context_limit=context_limit or limits.MAX_TOKENS,
        )

    def outline(self, context_limit: int | None) -> Outline:
        trace = self._trace
        description = f"Trace {trace.path.name} ({trace.format}, {_UNITS[trace.unit]})"
        if self._settings.speed:
            description += f", at {self._settings.speed:g} × speed"
        if self._settings.start_offset:
            description += f", from {show_duration(self._settings.start_offset)} in"
        typical = fmean(row.prompt_tokens + row.output_tokens for row in self._sample)
        longest = max(row.prompt_tokens for row in self._sample)
        block_tokens = self._settings.block_tokens or trace.block_tokens
        method = {"Hash blocks": f"{block_tokens:,} tokens"} if trace.has_hash_ids else {}
        return Outline(description, round(typical), longest, method)


class _SeenPrefixes:
    """Remembers about the last two million blocks in fixed memory: more than any KV cache holds."""

    def __init__(self) -> None:
        self._marks = array("I", [0]) * 2**21

    def add(self, digest: bytes) -> bool:
        """Returns whether it was there."""
        bits = int.from_bytes(digest[:7], "little") >> 3
        place, mark = divmod(bits, 2**32)
        # Never 0, which marks an empty place.
        mark |= 1
        was_there = self._marks[place] == mark
        self._marks[place] = mark
        return was_there


class TraceSource:
    def __init__(
        self,
        traffic: TraceTraffic,
        makers: Makers,
        seed: int,
        *,
        goes_round: bool,
        replay_until: SendUntil | None,
    ) -> None:
        """With `replay_until`, jobs carry the trace's own times."""
        self._traffic = traffic
        self._makers = makers
        self._rows_sent = 0
        self._seed = seed
        self._goes_round = goes_round
        self._replay_until = replay_until
        self._trace = Trace(Path(traffic.path).expanduser(), traffic.unit)
        self._odd_rows: Counter[str] = Counter()
        self._has_too_few_ids = False
        self._has_too_many_ids = False

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        for lap in count() if self._goes_round else [0]:
            sent_before = self._rows_sent
            yield from self._one_lap(f"{self._traffic.name}/{lap}", share)
            if self._rows_sent == sent_before:
                why = " ".join(self.notes(0))
                raise UsageError(f"No row of --trace {self._trace.path} can be sent. {why}")

    def _timed_rows(self) -> Iterator[tuple[int, TraceRow]]:
        """Each row with its offset from the first."""
        origin_ns = None
        for row in _rows_from(self._trace, self._traffic.start_offset_s):
            if origin_ns is None:
                origin_ns = row.at_ns
            yield round((row.at_ns - origin_ns) / self._traffic.speed), row

    def _one_lap(self, name: str, share: Share) -> Iterator[Job]:
        self._odd_rows = Counter()
        random = Random(self._seed)
        seen = _SeenPrefixes()
        # Stopping here, and not only in the core, keeps the counts of odd rows exact.
        stop = self._replay_until or SendUntil()
        warmup_ns = stop.warmup_ns
        last_ns = warmup_ns + (stop.duration_s or math.inf) * 1e9
        measured = 0
        for offset_ns, row in self._timed_rows():
            if offset_ns >= last_ns or measured == stop.max_requests:
                return
            reply_tokens = self._reply_tokens(row, random)
            if reply_tokens:
                measured += offset_ns >= warmup_ns
                if turn := self._turn(name, row, reply_tokens, seen, share):
                    yield Job([turn], offset_ns if self._replay_until else None)

    def _reply_tokens(self, row: TraceRow, random: Random) -> int | None:
        """None for a row that is not to be sent."""
        tokens = row.output_tokens
        if self._traffic.reply_cap:
            tokens = min(tokens, self._traffic.reply_cap.draw(random))
        if tokens and row.prompt_tokens + tokens <= self._traffic.context_limit:
            return tokens
        self._odd_rows["too long" if tokens else "failed"] += 1
        return None

    def _turn(
        self, name: str, row: TraceRow, reply_tokens: int, seen: _SeenPrefixes, share: Share
    ) -> Turn | None:
        """None for another machine's row, whose prefixes and oddities are noted all the same."""
        block_tokens = self._traffic.block_tokens
        self._has_too_few_ids |= has_too_few_ids(row, block_tokens)
        self._has_too_many_ids |= has_too_many_ids(row, block_tokens)
        shared = []
        cached_blocks = 0
        maker = self._makers.of(self._rows_sent)
        is_own = share.has(self._rows_sent)
        self._rows_sent += 1
        # Each model of a mix has a cache of its own.
        digest = b"" if maker is self._makers.first else blake2b(maker.api.model.encode()).digest()
        for index, hash_id in enumerate(
            row.hash_ids[: math.ceil(row.prompt_tokens / block_tokens)]
        ):
            # A block is the same only after the same blocks, as in an engine's cache.
            digest = blake2b(str(hash_id).encode(), digest_size=12, key=digest).digest()
            shared.append(Block(f"{name}/{digest.hex()}", block_tokens))
            if seen.add(digest) and cached_blocks == index:
                cached_blocks += 1
        if not is_own and row.prompt_tokens >= maker.prompts.smallest:
            return None
        whole = Block(f"{name}/line {row.line}", row.prompt_tokens)
        prompt = maker.prompts.write_any_size(whole, shared)
        if prompt.tokens > row.prompt_tokens:
            self._odd_rows["raised"] += 1
        cached_tokens = min(cached_blocks * block_tokens, prompt.tokens)
        return maker.turn(prompt, reply_tokens, cached_tokens) if is_own else None

    def notes(self, conversations: int) -> list[str]:
        limit = self._traffic.context_limit
        fates = {
            "too long": f"too long for the model's limit of {limit:,} tokens, and not sent",
            "failed": "with 0 response tokens, which marks a failed request, and not sent",
            "raised": "smaller than the smallest real prompt, and sent at that size",
        }
        counted = [
            f"The trace has {show_count(self._odd_rows[kind], 'row')} {fate}."
            for kind, fate in fates.items()
            if self._odd_rows[kind]
        ]
        return counted + self._hash_id_notes()

    def _hash_id_notes(self) -> list[str]:
        """With no counts, so that each is said once however many cells there are."""
        blocks = f"hash ids for blocks of {self._traffic.block_tokens:,} tokens"
        notes = []
        if self._has_too_few_ids and self._trace.has_hash_ids:
            notes.append(
                f"Some rows of the trace have too few {blocks}, so the rest of each prompt is "
                "shared with no other. If the blocks are larger, give --block-tokens."
            )
        if self._has_too_many_ids:
            notes.append(
                f"Some rows of the trace have too many {blocks}, so their last ids were not used. "
                "If the blocks are smaller, give --block-tokens."
            )
        return notes
