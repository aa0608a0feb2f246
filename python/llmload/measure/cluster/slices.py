"""One cell on several machines: their clocks, their slices, and what they say afterwards."""

import math
import re
from collections.abc import Callable, Sequence

from llmload.base.errors import ClientFault, LlmloadError, MachineLost
from llmload.measure.cluster.clocks import Offset, offsets_of
from llmload.measure.cluster.drive import FleetDrive
from llmload.measure.cluster.machines import Machine, call_all
from llmload.measure.cluster.messages import Assignment
from llmload.measure.cluster.watch import Watch
from llmload.measure.core_load import whole_load
from llmload.measure.prepared import Aftermath, ShowPreparation
from llmload.measure.sender import Terms
from llmload.model.observation import MachineLog, Warming
from llmload.model.spec import Inject, Spec
from llmload.workloads.sources.base import OwnImages

#: The start is set this far ahead, and further by the time that telling every machine takes.
_LEAD_NS = 100_000_000
_LEAD_NS_A_MACHINE = 2_000_000
_LEAD_TRIPS = 3
_NUMBER = re.compile(r"\d[\d,]*")


def _whole_warming(parts: Sequence[Warming]) -> Warming:
    return Warming(
        requests=sum(part.requests for part in parts),
        failed=sum(part.failed for part in parts),
        prompt_tokens=sum(part.prompt_tokens for part in parts),
        seconds=max(part.seconds for part in parts),
        first_error=next(filter(None, (part.first_error for part in parts)), None),
    )


def _whole_aftermath(parts: Sequence[Aftermath]) -> Aftermath:
    """Machines may have read a file to different rows, so notes may differ in their counts."""
    notes: dict[str, str] = {}
    for note in (note for part in parts for note in part.notes):
        notes.setdefault(_NUMBER.sub("", note), note)
    images = OwnImages(
        next(filter(None, (part.images.bodies for part in parts)), ()),
        any(part.images.are_repeated_though_cold for part in parts),
    )
    return Aftermath(list(notes.values()), images)


class Slices:
    """If a machine is lost while this prepares, the drive tells of it, so the cell gets a row."""

    def __init__(
        self,
        machines: Sequence[Machine],
        spec: Spec,
        terms: Terms,
        thin_above: float,
        equip: Callable[[], None],
    ) -> None:
        self._shares = spec.shares(len(machines))
        self._machines = machines[: len(self._shares)]
        self._load = whole_load(spec, terms)
        # An injection's figures are of single waits.
        self._thin_above = math.inf if isinstance(spec.stop, Inject) else thin_above
        self._offsets: list[Offset] = []
        self._errors_ns: list[int] = []
        try:
            equip()
            self._offsets = offsets_of(self._machines)
        except MachineLost as lost:
            self._watch = Watch(self._machines, given_up_for=lost)
            return
        self._errors_ns = [offset.error_ns for offset in self._offsets]
        for machine, share, offset in zip(self._machines, self._shares, self._offsets, strict=True):
            assignment = Assignment(spec=spec, share=share, terms=terms, clock_offset_ns=offset.ns)
            machine.ask("prepare", assignment)
        self._watch = Watch(self._machines)

    def wait_until_prepared(self, show: ShowPreparation) -> None:
        def show_all() -> None:
            warmed = [one.warmed for one in self._watch.reports if one.warmed is not None]
            show(sum(warmed) if warmed else None)

        self._watch.wait_until(lambda report: report.is_prepared, show_all)
        trouble = self._watch.trouble
        if trouble and not isinstance(trouble, ClientFault):
            raise trouble

    def close(self) -> None:
        self._watch.abandon()
        self._watch.end()

    def open_drive(self) -> FleetDrive:
        trip_ns = 2 * max(self._errors_ns, default=0)
        lead_ns = _LEAD_NS + _LEAD_NS_A_MACHINE * len(self._machines) + _LEAD_TRIPS * trip_ns
        return FleetDrive(self._watch, self._shares, self._load, lead_ns, self._thin_above)

    @property
    def warming(self) -> Warming | None:
        parts = [report.warming for report in self._watch.reports if report.warming]
        return _whole_warming(parts) if parts else None

    @property
    def source_error(self) -> LlmloadError | None:
        for machine, report in zip(self._machines, self._watch.reports, strict=True):
            if report.bad_input:
                return report.bad_input.as_error(machine.name)
        return None

    @property
    def request_ids(self) -> int:
        started = (report.meter.started for report in self._watch.reports)
        return max(share.reach(own) for share, own in zip(self._shares, started, strict=True))

    @property
    def machines(self) -> list[MachineLog]:
        return [
            MachineLog(node=machine.node, clock_offset_ns=offset.ns, clock_error_ns=error_ns)
            for machine, offset, error_ns in zip(
                self._machines, self._offsets, self._errors_ns, strict=False
            )
        ]

    def finish(self, conversations: int) -> Aftermath:
        later = offsets_of(self._machines)
        self._errors_ns = list(map(Offset.error_until, self._offsets, later))
        return _whole_aftermath(call_all(self._machines, "aftermath", conversations))
