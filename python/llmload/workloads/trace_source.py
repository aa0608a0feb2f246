"""A trace's rows as requests, with their sizes, times and shared prefixes."""

from array import array
from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from random import Random
from statistics import fmean

from llmload.driving.drive import Job
from llmload.driving.session import Session
from llmload.errors import UsageError
from llmload.units import show_count, show_duration
from llmload.workloads.settings import WorkloadSettings
from llmload.workloads.source import check_start, write_prompt
from llmload.workloads.traces import Trace, TraceRow

_BLOCK_TOKENS = 512


class _SeenPrefixes:
    """Remembers about the last two million blocks, in fixed memory: far more than any KV cache holds."""

    def __init__(self) -> None:
        self._marks = array("I", [0]) * 2**21

    def add(self, digest: bytes) -> bool:
        """Returns whether it was there."""
        place, mark = divmod(int.from_bytes(digest[:7], "little") >> 3, 2**32)
        known, self._marks[place] = self._marks[place] == mark | 1, mark | 1
        return known


class FromTrace:
    def __init__(self, settings: WorkloadSettings, trace: Trace) -> None:
        self._settings, self._trace = settings, trace
        if not (sample := check_start(self._after_offset())):
            where = " after --start-offset. Lower it" if settings.start_offset else ". Check the file"
            raise UsageError(f"--trace {trace.path} has no rows{where}.")
        self.typical_tokens = round(fmean(row.prompt_tokens + row.output_tokens for row in sample))
        self.longest_prompt = max(row.prompt_tokens for row in sample)
        self._skipped: Counter[str] = Counter()

    def _after_offset(self) -> Iterator[TraceRow]:
        offset_ns = (self._settings.start_offset or 0) * 1e9
        return (row for row in self._trace if row.at_ns >= offset_ns)

    def fit(self, session: Session) -> None:
        self._session, self._limit = session, session.engine.facts.context_limit or 2**24

    def describe(self) -> str:
        trace, settings = self._trace, self._settings
        unit = {"ms": "timestamps read as milliseconds (ms)", "s": "timestamps read as seconds", None: "dated rows"}[
            trace.unit
        ]
        speed = f", at {settings.speed:g} × speed" if settings.speed else ""
        offset = f", from {show_duration(settings.start_offset)} in" if settings.start_offset else ""
        return f"Trace {trace.path.name} ({trace.format}, {unit}){speed}{offset}"

    def jobs(self, cell_id: str, *, endless: bool, scheduled: bool) -> Iterator[Job]:
        for lap in count() if endless else [0]:
            made = False
            for job in self._lap(f"{cell_id}/{lap}", scheduled=scheduled):
                made = True
                yield job
            if not made:
                raise UsageError(f"No row of --trace {self._trace.path} can be sent. {' '.join(self.finish_cell(0))}")

    def _lap(self, name: str, *, scheduled: bool) -> Iterator[Job]:
        settings, random, seen = self._settings, Random(self._settings.seed), _SeenPrefixes()
        block, origin_ns, made = settings.block_tokens or _BLOCK_TOKENS, None, 0
        self._skipped = Counter()
        for row in self._after_offset():
            origin_ns = row.at_ns if origin_ns is None else origin_ns
            offset_ns = round((row.at_ns - origin_ns) / (settings.speed or 1))
            # Stopping here, and not only in the core, keeps the counts of skipped rows exact.
            measured_ns = offset_ns - (settings.warmup or 0) * 1e9
            if scheduled and (measured_ns >= (settings.duration or 1e20) * 1e9 or made == settings.requests):
                return
            length = (
                min(row.output_tokens, settings.max_tokens.draw(random)) if settings.max_tokens else row.output_tokens
            )
            if not length or row.prompt_tokens + length > self._limit:
                self._skipped["too long" if length else "failed"] += 1
                continue
            digest, shared, cached = b"", [], 0
            for index, block_id in enumerate(row.hash_ids[: -(-row.prompt_tokens // block)]):
                digest = blake2b(f"{block_id}".encode(), digest_size=12, key=digest).digest()
                shared.append((f"{name}/{digest.hex()}", block))
                cached += block * (seen.add(digest) and cached == index * block)
            prompt = write_prompt(self._session, f"{name}/line {row.line}", row.prompt_tokens, shared)
            self._skipped["raised"] += prompt.tokens > row.prompt_tokens
            made += measured_ns >= 0
            turn = self._session.turn(prompt, length)._replace(cached_tokens=min(cached, prompt.tokens))
            yield Job([turn], offset_ns if scheduled else None)

    def finish_cell(self, conversations: int) -> list[str]:
        fates = {
            "too long": f"too long for the model's limit of {self._limit:,} tokens, and not sent",
            "failed": "with 0 response tokens, which marks a failed request, and not sent",
            "raised": "smaller than the smallest real prompt, and sent at that size",
        }
        return [
            f"The trace has {show_count(self._skipped[key], 'row')} {fate}."
            for key, fate in fates.items()
            if self._skipped[key]
        ]
