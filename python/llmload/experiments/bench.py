"""What experiments share: a rig, and the run directory that its cells go to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from llmload.analysis.gpus import are_all, gpus_in_use
from llmload.analysis.judge import judge
from llmload.experiments.rounds import add_round
from llmload.measure.cell import measure
from llmload.measure.length_check import with_length_check
from llmload.measure.rig import Rig
from llmload.model.cell import Cell
from llmload.model.events import Event, Listener, ReportNote, Tick
from llmload.model.info import RunInfo
from llmload.model.observation import Observation
from llmload.model.spec import Spec
from llmload.observe import provenance
from llmload.store import reader
from llmload.store.recording import InMemory, OnDisk, Recording
from llmload.store.writer import RunWriter

_SOME_GPUS = (
    "Only some of the GPUs that serve the model could be read, or were busy. A cell where that "
    "was so has no watts or tokens per joule, and the hardware named may be only a part. Give "
    "--gpu-metrics a page that has them all, and name them with --gpus."
)


class Experiment(Protocol):
    """Making one checks its settings and finds the server. It sends no load."""

    @property
    def rig(self) -> Rig: ...

    def begin(self) -> RunWriter:
        """Calibrates, and opens the run directory."""

    def measure_all(self, writer: RunWriter) -> None: ...

    def way_on(self, writer: RunWriter) -> str:
        """What to do if it stops early."""


def describe(rig: Rig, command: str) -> RunInfo:
    info = provenance.describe(rig.server, command, rig.maker.api.endpoint.name)
    info.targets = list(rig.server.deployment.targets) or None
    info.machines = rig.fleet.nodes if rig.fleet else None
    return info


class Bench:
    def __init__(self, rig: Rig, writer: RunWriter, listen: Listener) -> None:
        self._rig = rig
        self._writer = writer
        self._listen = listen

    def measure_and_keep(
        self, spec: Spec, later_s: float | None = None
    ) -> tuple[Cell, Observation]:
        """Sets any earlier attempt aside. `later_s` is the time that later cells will take."""
        cell_id = spec.place.cell_id
        self._writer.set_aside(cell_id)
        with self._kept_despite_ctrl_c(cell_id):
            observation = self._measure(spec, OnDisk(self._writer.files_of(cell_id)), later_s)
            return self._keep(observation), observation

    def keep_round(self, latest: Observation) -> Cell:
        """Adds a round of samples to its prefill cell, or an injection to its cell."""
        cell_id = latest.spec.place.cell_id
        with self._kept_despite_ctrl_c(cell_id):
            return self._keep(add_round(self._writer.files_of(cell_id), latest))

    @contextmanager
    def _kept_despite_ctrl_c(self, cell_id: str) -> Iterator[None]:
        """Ctrl-C after the load must not leave a cell's files with no row, or a stale one."""
        try:
            yield
        except KeyboardInterrupt:
            self._keep_from_disk(cell_id)
            raise

    def catch_up(self) -> None:
        """A kill can come between a cell's files and its row. This brings the rows up to date."""
        for cell_id in reader.logged_cell_ids(self._writer.path):
            row = self._writer.cells.get(cell_id)
            if row is None or row.status == "interrupted" or row.phase in ("prefill", "inject"):
                self._keep_from_disk(cell_id)

    def _keep_from_disk(self, cell_id: str) -> None:
        files = self._writer.files_of(cell_id)
        if files.log.exists():
            self._keep(reader.read_observation(files))

    def measure_only(self, spec: Spec, later_s: float | None = None) -> Observation:
        return self._measure(spec, InMemory(), later_s)

    def _measure(self, spec: Spec, recording: Recording, later_s: float | None) -> Observation:
        def listen(event: Event) -> None:
            if isinstance(event, Tick) and later_s is not None:
                event = replace(event, left_s=later_s + (event.left_s or 0))
            self._listen(event)

        return with_length_check(measure(spec, self._rig, recording, listen), self._rig, recording)

    def _keep(self, stored: Observation) -> Cell:
        """Judges an observation that is in the run directory, and adds its cell."""
        cell = judge(stored)
        self._writer.put(cell)
        # An exporter's GPUs are known for the server's only once they have been busy.
        busy = gpus_in_use(stored.samples, stored.conditions)
        if busy and not are_all(busy, stored.conditions):
            self._listen(ReportNote(_SOME_GPUS))
        if busy and not self._writer.info.hardware.gpu:
            readings = [timeline[0].reading for timeline in busy]
            provenance.add_gpus(self._writer.info.hardware, readings)
            self._writer.save_info()
        return cell
