"""What experiments share: a rig, and the run directory that its cells go to."""

from dataclasses import replace
from typing import Protocol

from llmload.analysis.gpus import gpus_in_use
from llmload.analysis.judge import judge
from llmload.measure.cell import measure
from llmload.measure.rig import Rig
from llmload.model.cell import Cell
from llmload.model.events import Event, Listener, Tick
from llmload.model.info import RunInfo
from llmload.model.observation import Observation
from llmload.model.spec import Spec
from llmload.observe import provenance
from llmload.store.recording import InMemory, OnDisk, Recording
from llmload.store.writer import RunWriter


class Experiment(Protocol):
    """Making one checks its settings and finds the server. It sends no load."""

    def begin(self) -> RunWriter:
        """Calibrates, and opens the run directory."""

    def measure_all(self, writer: RunWriter) -> None: ...

    def way_on(self, writer: RunWriter) -> str:
        """What to do if it stops early."""


def describe(rig: Rig, command: str) -> RunInfo:
    return provenance.describe(rig.server, command, rig.maker.api.endpoint)


class Bench:
    def __init__(self, rig: Rig, writer: RunWriter, listen: Listener) -> None:
        self._rig = rig
        self._writer = writer
        self._listen = listen

    def measure_and_keep(
        self, spec: Spec, later_s: float | None = None
    ) -> tuple[Cell, Observation]:
        """Replaces any earlier attempt. `later_s` is the time that the cells after it will take."""
        self._writer.forget(spec.place.cell_id)
        recording = OnDisk(self._writer.files_of(spec.place.cell_id))
        observation = self._measure(spec, recording, later_s)
        return self.keep(observation), observation

    def measure_only(self, spec: Spec, later_s: float | None = None) -> Observation:
        return self._measure(spec, InMemory(), later_s)

    def _measure(self, spec: Spec, recording: Recording, later_s: float | None) -> Observation:
        def listen(event: Event) -> None:
            if isinstance(event, Tick) and later_s is not None:
                event = replace(event, left_s=later_s + (event.left_s or 0))
            self._listen(event)

        return measure(spec, self._rig, recording, listen)

    def keep(self, stored: Observation) -> Cell:
        """Judges an observation that is in the run directory, and adds its cell."""
        cell = judge(stored)
        self._writer.put(cell)
        # An exporter's GPUs are known for the server's only once they have been busy.
        busy = gpus_in_use(stored.samples, stored.conditions)
        if busy and not self._writer.info.hardware.gpu:
            readings = [timeline[0].reading for timeline in busy]
            provenance.add_gpus(self._writer.info.hardware, readings)
            self._writer.save_info()
        return cell
