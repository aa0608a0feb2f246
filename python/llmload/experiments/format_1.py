"""Cells of format 1, which stored their records and samples but no log.

What a log would hold is worked out from the cell's row and run.json, as far as it can be. A check
that needs more is listed as not run, and keeps what it found at the time.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from llmload.analysis.checks import CHECKS
from llmload.analysis.suspicion import suspect_for
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import RunInfo
from llmload.model.objectives import parse_objective
from llmload.model.observation import Conditions, Course, Ending, Observation, Window
from llmload.model.records import Records
from llmload.model.server import Sample
from llmload.model.spec import (
    ClosedLoop,
    EachOnce,
    HoldWindow,
    Lane,
    OpenLoop,
    Replay,
    Schedule,
    SendUntil,
    Spec,
    StopRule,
)
from llmload.observe.engines.discovery import traits_of
from llmload.store import reader
from llmload.store.files import missing
from llmload.store.layout import CellFiles

#: An edge moves back by at most this many steps, or this share of the window.
_EDGE_STEPS = 2
_EDGE_SHARE = 1 / 50
#: The warm-up of a search by concurrency that was given none.
_FIRST_WAVE_S = 1e-6


def observation_of(cell: Cell, files: CellFiles, info: RunInfo) -> Observation | None:
    """None for a cell that has nothing to judge again."""
    has_figures = cell.status in MEASURED or cell.completed_requests is not None
    if info.imported_from or not has_figures:
        return None
    if _had_a_log(cell):
        raise missing(files.log)
    reader.require_records(files)
    records = reader.read_records(files)
    samples = reader.read_samples(files)
    settings = info.stored_settings
    spec = Spec(
        place=cell.place,
        lane=Lane(traffic=None, schedule=_schedule(cell), longest_prompt=0),
        stop=_stop_rule(cell, info),
        price_per_hour=settings.price_per_hour,
    ).judged_by([parse_objective(text) for text in settings.slo])
    conditions = Conditions(
        engine=replace(traits_of(info.engine), speculative=None),
        calibration=None,
        gpus_are_the_servers=settings.gpus is not None or _are_from_nvml(samples),
    )
    return Observation(spec, conditions, _course(cell, spec, records), samples, records)


def _had_a_log(cell: Cell) -> bool:
    """Judged without one, a cell has the client unchecked, or once, in prefill, only the cache."""
    not_run = _unchecked_codes(cell)
    cache_shows_none = "cache_warm" in not_run and cell.token_basis is None
    return cell.unchecked is not None and not ("client_lag" in not_run or cache_shows_none)


def _unchecked_codes(cell: Cell) -> set[str]:
    return {check.code for check in cell.unchecked or []}


def _schedule(cell: Cell) -> Schedule:
    if cell.concurrency:
        return ClosedLoop(cell.concurrency, repeats=cell.phase == "decode")
    return OpenLoop(cell.rate) if cell.rate else Replay()


def _stop_rule(cell: Cell, info: RunInfo) -> StopRule:
    settings = info.stored_settings
    if cell.phase == "prefill":
        return EachOnce()
    if cell.phase == "decode":
        return HoldWindow(duration_s=settings.duration or 0, precision=settings.precision)
    leaves_out_first_wave = info.command == "search" and cell.concurrency
    return SendUntil(warmup_s=settings.warmup or (_FIRST_WAVE_S if leaves_out_first_wave else 0))


def _are_from_nvml(samples: Sequence[Sample]) -> bool:
    """NVML's GPUs are stored by their index, and an exporter's by their UUID."""
    return all(reading.gpu.isdigit() for sample in samples for reading in sample.gpus or [])


def _ending(cell: Cell) -> Ending:
    if cell.status == "interrupted":
        return "interrupted"
    # A cell with figures failed only if something stopped it.
    return "server_died" if cell.status == "failed" and cell.total_tok_s else "complete"


def _course(cell: Cell, spec: Spec, records: Records) -> Course:
    course = Course(ending=_ending(cell))
    start_ns = cell.window_start_ns
    end_ns = cell.window_end_ns
    if isinstance(spec.stop, HoldWindow) and start_ns and end_ns:
        duration_s = spec.stop.duration_s
        step_s = (cell.itl_ms or 0) / 1e3
        shortest_whole_s = duration_s - max(_EDGE_STEPS * step_s, _EDGE_SHARE * duration_s)
        stopped_early = (end_ns - start_ns) / 1e9 < shortest_whole_s
        course.window = Window(start_ns, end_ns, stopped_early and bool(spec.stop.precision))
    elif isinstance(spec.stop, SendUntil) and start_ns:
        course.start_ns = start_ns - spec.stop.warmup_ns
    elif isinstance(spec.stop, SendUntil):
        course.start_ns = min((int(batch["due_ns"].min()) for batch in records), default=0)
    return course


def keep_what_was_found(judged: Cell, stored: Cell) -> Cell:
    """A check that cannot be run again must not clear a cell that it once found fault with."""
    judged.client_cpu = stored.client_cpu
    judged.client_stalled_s = stored.client_stalled_s
    judged.client_read_wait_ms = stored.client_read_wait_ms
    judged.client_workers = stored.client_workers

    not_run = _unchecked_codes(judged)
    kept = [finding for finding in stored.findings if finding.code in not_run]
    order = {check.__name__: place for place, check in enumerate(CHECKS)}
    judged.findings = sorted(judged.findings + kept, key=lambda one: order.get(one.code, -1))
    causes = {*(judged.suspect_for or []), *(suspect_for(stored) & not_run)}
    judged.suspect_for = [code for code in judged.codes if code in causes]
    if causes and judged.status == "valid":
        judged.status = "suspect"
    return judged
