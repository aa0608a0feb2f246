"""Says when sizing prompts is what slows a load, since the checks see only a late client."""

import time
from collections.abc import Iterator

from llmload.model.jobs import Job
from llmload.model.share import WHOLE, Share
from llmload.workloads.sources.base import Source

_SLOW_S = 0.25
_FEWEST_JOBS = 3
_NOTE = (
    f"Most prompts took over {_SLOW_S:g} s to write and size, which may have held the load back. "
    "If the server sized them, give --tokenizer; if they came from --corpus, leave that out."
)


class WatchedSizing:
    """A source whose prompts llmload writes."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._jobs = 0
        self._slow_jobs = 0

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        asked_at = time.monotonic()
        for job in self._source.jobs(share):
            self._jobs += 1
            self._slow_jobs += time.monotonic() - asked_at > _SLOW_S
            yield job
            asked_at = time.monotonic()

    def notes(self, conversations: int) -> list[str]:
        was_slow = self._jobs >= _FEWEST_JOBS and 2 * self._slow_jobs > self._jobs
        return self._source.notes(conversations) + ([_NOTE] if was_slow else [])
