"""A sweep from its settings to its run directory."""

import shlex
from collections.abc import Mapping
from typing import Any

from llmload import limits
from llmload.driving.progress import Progress
from llmload.driving.session import Session
from llmload.errors import LlmloadError, UsageError
from llmload.matrix import resume
from llmload.matrix.plan import Plan, make_plan
from llmload.matrix.runner import OVERHEAD_SHARE, Sweep
from llmload.reports.document import Block, Document, Facts, Note, Section, Table
from llmload.reports.provenance import capacity_text
from llmload.safety import map_strings, secret_values
from llmload.settings import SweepSettings, path
from llmload.store.run import Run
from llmload.store.writer import RunWriter, check_free
from llmload.units import show_count, show_duration, show_size

#: For the dry run's estimate: about what one large GPU does with a large model.
_TYPICAL_PREFILL_TOK_S = 10_000


class SweepCommand:
    def __init__(self, given: Mapping[str, Any], progress: Progress, *, resuming: bool = False) -> None:
        self._earlier: Run | None = None
        if resuming:
            if given.get("out") is None:
                raise UsageError("--resume continues the run in --out. Give that folder.")
            self._earlier = Run(path(given["out"]))
            given = resume.inherit(self._earlier, given)
        self._settings = SweepSettings.read(given)
        if not resuming:
            check_free(self._settings.out)
        self._session = Session(self._settings, progress)
        #: Set once the run directory exists.
        self.writer: RunWriter | None = None

    def _plan(self) -> Plan:
        engine = self._session.engine
        return make_plan(self._settings, engine.facts.context_limit, engine.capacity)

    def _info(self, plan: Plan) -> dict[str, Any]:
        info = {"command": "sweep", **self._session.describe(), "plan": plan.grid()}
        scrubbed: dict[str, Any] = map_strings(info, self._session.client.secrets.scrub)
        return scrubbed | {"identity": resume.identity(scrubbed)}

    def dry_run(self) -> Document:
        plan = self._plan()
        info, runnable = self._info(plan), [point for point in plan.points if not point.skipped]
        windows = sum(point.phase == "decode" for point in runnable)
        measuring_s, tokens = windows * self._settings.duration * (1 + OVERHEAD_SHARE), plan.prefill_tokens(runnable)
        estimate = (
            f"about {show_duration(measuring_s + tokens / _TYPICAL_PREFILL_TOK_S)}: {show_duration(measuring_s)} for "
            f"{show_count(windows, 'decode cell')}, and {tokens:,} prompt tokens "
            f"at an assumed {_TYPICAL_PREFILL_TOK_S:,} tok/s"
        )
        facts = {
            "Engine": " ".join(filter(None, map(info["engine"].get, ("name", "version")))) or "OpenAI-compatible",
            "Model": info["model"]["name"],
            "Context limit": f"{plan.limit:,} tokens" if plan.limit else "unknown",
            "KV capacity": capacity_text(info["capacity"]),
            "Max output": f"{plan.max_tokens:,} tokens",
            "Prefill at": ", ".join(map(show_size, plan.prefill_contexts)),
            "Estimated time": estimate,
        }
        marks = {(p.context, p.concurrency): "skip" if p.skipped else "run" for p in plan.points if p.phase == "decode"}
        rows = [[show_size(context), *(marks[context, n] for n in plan.concurrency)] for context in plan.contexts]
        grid = Table(["Context", *map(str, plan.concurrency)], rows)
        skips: list[Block] = [Note(f"{point.label}: {point.reason}") for point in plan.points if point.skipped]
        sections = [
            Section("Server", [Facts(facts), *map(Note, plan.notes)]),
            Section(f"Decode grid: {len(plan.contexts)} × {len(plan.concurrency)}", [grid]),
            Section(f"Skipped: {show_count(len(skips), 'cell')}", skips),
        ]
        return Document("Plan", [f"{info['url']} · no load was sent"], sections)

    def run(self) -> Run:
        session, plan = self._session, self._plan()
        limits.allow_open_files(max((point.concurrency for point in plan.points if not point.skipped), default=0))
        # An engine that loads its model on demand knows its limit only after the first request.
        if self._earlier and plan.limit:
            resume.refuse_changes(self._earlier, self._info(plan))
        session.prepare()
        plan, scrub = self._plan(), session.client.secrets.scrub
        if self._earlier:
            resume.refuse_changes(self._earlier, self._info(plan))
            self.writer = RunWriter.reopen(self._earlier, scrub)
            session.next_request_id = self.writer.next_request_id()
        else:
            self.writer = RunWriter.create(self._settings.out, self._info(plan), scrub)
        skipped = sum(point.skipped is not None for point in plan.points)
        session.progress.say(
            f"Sweeping {session.engine.facts.model}: {len(plan.points) - skipped} cells to run, {skipped} skipped."
        )
        for note in plan.notes:
            session.note(note)
        try:
            with session.writing(self.writer):
                Sweep(session, self._settings, plan, self.writer).run()
        except LlmloadError as error:
            raise LlmloadError(f"{error} {self.how_to_resume()}") from None
        return Run(self.writer.path)

    def how_to_resume(self) -> str:
        assert self.writer
        settings, address = self._settings, self._session.client.address
        command = shlex.join(["llmload", "sweep", address.shown, "--out", str(self.writer.path), "--resume"])
        private = {
            "the key": settings.api_key or address.query or address.credentials,
            "--header": settings.headers,
            "--proxy": settings.proxy,
            "--extra-body": secret_values(settings.extra_body),
            "--launch-command": settings.launch_command,
            "--gpu-metrics": settings.gpu_metrics,
        }
        again = " and ".join(name for name, given in private.items() if given)
        return f"Finished cells are kept. Continue{again and f', giving {again} again,'} with: {command}"
