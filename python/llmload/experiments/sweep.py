"""A sweep, from its settings to its run directory."""

from dataclasses import replace

from llmload.base.secrets import map_strings
from llmload.experiments import resume
from llmload.experiments.bench import describe
from llmload.experiments.matrix import Matrix
from llmload.experiments.plan import make_plan
from llmload.measure.calibration import calibrate
from llmload.measure.rig import set_up
from llmload.model.events import Listener, Remark, ReportNote
from llmload.model.info import RunInfo
from llmload.model.plan import Plan
from llmload.model.settings.sweep import SweepSettings
from llmload.store.folder import check_free
from llmload.store.run import Run
from llmload.store.writer import RunWriter


class Sweep:
    def __init__(self, settings: SweepSettings, listen: Listener) -> None:
        self._settings = settings
        self._listen = listen
        self._earlier = Run(settings.out) if settings.resume and settings.out else None
        if self._earlier is None:
            check_free(settings.out)
        self.rig = set_up(settings, listen)
        self._has_answered = False

    def plan(self) -> Plan:
        server = self.rig.server
        plan = make_plan(self._settings, server.context_limit, server.capacity)
        return replace(plan, notes=[*server.notes(), *plan.notes])

    def info(self) -> RunInfo:
        info = describe(self.rig, "sweep")
        info.plan = self.plan().grid
        # As it will be stored, so that a resumed sweep compares like with like.
        scrub = self.rig.server.client.secrets.scrub
        info = RunInfo.from_json(map_strings(info.to_json(), scrub))
        info.identity = resume.identity(info)
        return info

    def begin(self) -> RunWriter:
        plan = self.plan()
        most_streams = max((point.streams for point in plan.runnable), default=0)
        self.rig.require_room_for(most_streams)
        # An engine that loads its model on demand knows its limit only after the first request.
        if self._earlier and plan.limit:
            resume.refuse_changes(self._earlier, self.info())
        self._has_answered = calibrate(self.rig, self._listen)
        for text in self.plan().notes:
            self._listen(ReportNote(text))

        scrub = self.rig.server.client.secrets.scrub
        if self._earlier is None:
            return RunWriter.create(self._settings.out, self.info(), scrub)
        resume.refuse_changes(self._earlier, self.info())
        return RunWriter.reopen(self._earlier.path, scrub)

    def measure_all(self, writer: RunWriter) -> None:
        plan = self.plan()
        self.rig.next_request_id = writer.next_request_id()
        matrix = Matrix(self._settings, plan, self.rig, writer, self._listen)
        model = self.rig.server.engine.facts.model
        skipped = len(plan.points) - len(plan.runnable)
        to_run = f"{len(matrix.pending)} cells to run, {skipped} skipped"
        self._listen(Remark(f"Sweeping {model}: {to_run}."))
        matrix.measure_all(has_answered=self._has_answered)
        self._measure_wrongly_skipped(plan, writer)

    def _measure_wrongly_skipped(self, first_plan: Plan, writer: RunWriter) -> None:
        """If replicas showed only during the sweep, its plan had one replica's capacity."""
        plan = self.plan()
        freed = [point for point in plan.runnable if point not in first_plan.runnable]
        if not freed:
            return
        writer.info.capacity = self.info().capacity
        writer.save_info()
        for point in freed:
            writer.set_aside(point.place.cell_id)
        rest = replace(plan, points=freed)
        matrix = Matrix(self._settings, rest, self.rig, writer, self._listen)
        matrix.measure_all(has_answered=self._has_answered)

    def way_on(self, writer: RunWriter) -> str:
        return resume.how_to_resume(self._settings, self.rig.server.client.address, writer.path)
