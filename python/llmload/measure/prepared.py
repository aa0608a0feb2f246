"""A cell's load, from the writing of its prompts to what the report should say of them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from llmload.base.errors import LlmloadError
from llmload.measure.core_load import core_load
from llmload.measure.drive import Drive, Driving
from llmload.measure.feeder import Feeding
from llmload.measure.sender import Sender
from llmload.measure.warming import warm
from llmload.model.observation import MachineLog, Warming
from llmload.model.share import Share
from llmload.model.spec import Spec
from llmload.workloads.lanes import (
    intruder_of,
    open_source,
    own_images_of,
    scheduled_jobs,
    starts_gradually,
)
from llmload.workloads.sources.base import OwnImages
from llmload.workloads.sources.population import PopulationSource

#: Gets the warming requests that have ended, or None while prompts are being written.
ShowPreparation = Callable[[int | None], None]


class Aftermath(NamedTuple):
    notes: list[str]
    images: OwnImages


class PreparedLoad(Protocol):
    """From this machine, or from several. Making one writes its prompts and warms its users."""

    @property
    def warming(self) -> Warming | None: ...

    @property
    def source_error(self) -> LlmloadError | None:
        """A fault in the workload's file, which ended the sending."""

    @property
    def machines(self) -> list[MachineLog]:
        """Empty for this machine alone."""

    @property
    def request_ids(self) -> int:
        """How many it has used up."""

    def open_drive(self) -> Driving: ...

    def finish(self, conversations: int) -> Aftermath:
        """Once the drive has ended, unless a machine failed."""


class Slice:
    """What one machine sends of a spec."""

    def __init__(
        self, spec: Spec, share: Share, sender: Sender, show: ShowPreparation, *, is_alone: bool
    ) -> None:
        self._spec = spec
        self._share = share
        self._sender = sender
        self._is_alone = is_alone
        self._source = open_source(spec, sender.makers, lambda: show(None), share)
        self.warming = None
        if isinstance(self._source, PopulationSource):
            self.warming = warm(spec, share, sender, self._source.warming_jobs(share), show)
        has_intruder = share.has(spec.place.concurrency or 1)
        self._intruder = intruder_of(spec, sender.makers.first) if has_intruder else None
        if self._intruder and len(sender.clients) > 1:
            # Stream 0's server. Another may have no stream to disturb.
            self._intruder = self._intruder._replace(routing_key=0)
        self._drive: Drive | None = None
        self.machines: list[MachineLog] = []

    def open_drive(self) -> Drive:
        spec, sender = self._spec, self._sender
        self._drive = Drive(
            sender.clients,
            core_load(spec, self._share, sender, is_alone=self._is_alone),
            scheduled_jobs(spec, self._source, self._share),
            sender.local_counter,
            self._feeding(),
            self._intruder,
        )
        return self._drive

    def _feeding(self) -> Feeding:
        if self._intruder:
            return "by_hand"
        if starts_gradually(self._spec.lane):
            return "arriving_users"
        return "users" if self._spec.lane.population else "requests"

    @property
    def source_error(self) -> LlmloadError | None:
        return self._drive.feeder.source_error if self._drive else None

    @property
    def request_ids(self) -> int:
        return self._drive.meter.started if self._drive else 0

    def finish(self, conversations: int) -> Aftermath:
        return Aftermath(
            self._source.notes(conversations), own_images_of(self._source, conversations)
        )
