"""Keeps a slow source of jobs from outlasting its load. Sizing one long prompt can take seconds."""

import math
import time
from collections.abc import Iterable

from llmload.measure.core_load import CoreLoad
from llmload.model.jobs import Job

#: The most work to put into spare jobs, which the load may never use.
_SPARE_WORK_NS = 1_000_000_000
#: A job that was due in time is still made this long after the end, as after a short stall.
_GRACE_NS = 1_000_000_000


class TimedJobs:
    """A load's jobs, which end when its time is up."""

    def __init__(self, jobs: Iterable[Job], load: CoreLoad) -> None:
        self._jobs = iter(jobs)
        self._load = load
        sending_ns = math.inf if load.send_for_ns is None else load.send_for_ns
        self._end_ns = load.warmup_ns + sending_ns + (_GRACE_NS if load.scheduled else 0)
        self._began_ns: int | None = None
        self._made = 0
        self._made_after_warmup = 0
        self._work_ns = 0

    def set_clock(self, elapsed_ns: int) -> None:
        """`elapsed_ns` is 0 until the load begins."""
        if elapsed_ns:
            self._began_ns = time.monotonic_ns() - elapsed_ns

    def are_too_costly(self, spare_jobs: int) -> bool:
        # The first job also pays for opening a file, and for finding its place there.
        return spare_jobs * self._work_ns > _SPARE_WORK_NS * max(self._made - 1, 1)

    def __next__(self) -> Job:
        now_ns = time.monotonic_ns()
        elapsed_ns = 0 if self._began_ns is None else now_ns - self._began_ns
        if elapsed_ns > self._end_ns and self._made_after_warmup >= self._load.min_requests:
            raise StopIteration
        job = next(self._jobs)
        if self._made:
            self._work_ns += time.monotonic_ns() - now_ns
        self._made += 1
        due_ns = elapsed_ns if job.offset_ns is None else job.offset_ns
        self._made_after_warmup += due_ns >= self._load.warmup_ns
        return job
