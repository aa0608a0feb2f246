"""Users who are already under way when a closed loop starts."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from llmload.model.jobs import Job
from llmload.model.share import WHOLE, Share
from llmload.workloads.moments import Joined, Moment, Shape, moments
from llmload.workloads.sources.base import Source


class Joinable(Protocol):
    """A source whose conversations can be taken up at any turn."""

    @property
    def context_limit(self) -> int: ...

    def pool(self) -> Sequence[Sequence[Shape]]:
        """Conversations that stand for all of them."""

    def join(self, moment: Moment) -> Joined: ...


class PopulationSource:
    """Take all of `warming_jobs` before `jobs`."""

    def __init__(
        self, joinable: Joinable, later: Source, users: int, token_s: float, cell: str
    ) -> None:
        """`later` gives the conversations that users start afresh."""
        self._joinable = joinable
        self.later = later
        self._moments = moments(joinable.pool(), users, token_s, joinable.context_limit, cell)
        self._first_jobs: dict[int, Job] = {}

    def warming_jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        """The longest idle come first, so that a full cache drops the histories that it would."""
        own = (moment for moment in self._moments if share.has(moment.user))
        for moment in sorted(own, key=lambda moment: -moment.idle_s):
            joined = self._joinable.join(moment)
            self._first_jobs[moment.user] = Job(
                joined.turns,
                offset_ns=int(moment.wait_s * 1e9),
                routing_key=moment.user,
                turns_before=moment.turn,
            )
            yield from (Job([turn], routing_key=moment.user) for turn in joined.warming)

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        yield from (self._first_jobs.pop(user) for user in sorted(self._first_jobs))
        yield from self.later.jobs(share)

    def notes(self, conversations: int) -> list[str]:
        return self.later.notes(conversations)
