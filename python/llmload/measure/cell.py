"""The one way to measure a cell."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from msgspec import structs

from llmload.base.errors import ClientFault, LlmloadError, MachineLost, ServerUnreachable
from llmload.measure.gauges import LatestGauges
from llmload.measure.image_cost import learn_dataset_images
from llmload.measure.injection import follow_injection
from llmload.measure.lookout import Lookout
from llmload.measure.prepared import PreparedLoad, Slice
from llmload.measure.recorder import Keeper, Recorder
from llmload.measure.rig import Rig
from llmload.measure.stop_rules import follow, sampling_pace
from llmload.model.events import Doing, Listener, ReportNote, Tick
from llmload.model.observation import Course, Log, Meter, MeterSpan, Observation
from llmload.model.spec import Inject, Spec, TraceTraffic
from llmload.observe.sampler import Sampler
from llmload.store.recording import Recording

_BAD_INPUT = "A row of the workload's file could not be sent."
_TRACE_IS_DEALT = (
    "The trace's rows go to the servers in turn, so rows that share a prefix or a chat may not "
    "share a cache. To measure routing by prefix, give the router's URL."
)


def measure(spec: Spec, rig: Rig, recording: Recording, listen: Listener) -> Observation:
    """Sends the spec's load, and returns all that was seen.

    Ctrl-C, a dead server or machine, a bad row of a file and a fault of the core each end the cell.
    The caller keeps what there is, and then calls `raise_if_stopped`.
    """
    listen(Doing("preparing the load"))
    with _prepared(spec, rig, listen) as load:
        if load.warming and load.warming.failed:
            rig.monitor.note_requests_cut()
        listen(Doing("waiting for the server to be idle"))
        rig.monitor.wait_until_idle()
        return _measure(spec, rig, load, recording, listen)


def _prepared(spec: Spec, rig: Rig, listen: Listener) -> AbstractContextManager[PreparedLoad]:
    def show(warmed: int | None) -> None:
        if warmed is None:
            listen(Tick(spec.place, writing_prompts=True))
        else:
            listen(Tick(spec.place, warming=True, requests_ended=warmed))

    if rig.fleet:
        return rig.fleet.prepared(spec, rig.sender, show)
    (whole,) = spec.shares(machines=1)
    return nullcontext(Slice(spec, whole, rig.sender, show, is_alone=True))


def _measure(
    spec: Spec, rig: Rig, load: PreparedLoad, recording: Recording, listen: Listener
) -> Observation:
    course = Course(warming=load.warming)
    drive = load.open_drive()
    sampler = Sampler(rig.monitor, sampling_pace(spec.stop), drive.cpu)
    lookout = Lookout(spec, rig.conditions.calibration, drive)
    gauges = LatestGauges(sampler, rig.conditions)

    def log(meter: Meter) -> Log:
        course.machines = load.machines
        return Log(spec, rig.conditions, _with_meter(course, drive.first_meter, meter))

    def checkpoint() -> None:
        recording.checkpoint(log(drive.read_meter()), sampler.samples)

    def show(left_s: float | None) -> None:
        meter = drive.meter
        listen(
            Tick(
                spec.place,
                tokens=meter.tokens,
                requests_ended=meter.ended,
                left_s=left_s,
                elapsed_s=max(meter.now_ns - meter.start_ns, 0) / 1e9 if meter.start_ns else None,
                tokens_per_count=drive.load.tokens_per_chunk,
                requests_open=max(meter.started - meter.ended, 0),
                requests_decoding=meter.decoding,
                requests_failed=meter.failed,
                draining=left_s == 0,
                gauges=gauges.at(meter),
            )
        )

    checkpoint()
    stopped_by: BaseException | None
    notes: list[str] = []
    try:
        with sampler, Recorder(drive, Keeper(recording, checkpoint, lookout)), drive:
            if isinstance(spec.stop, Inject):
                follow_injection(spec.stop, drive, sampler, show)
            else:
                follow(spec, drive, sampler, lookout, rig.server, course, show)
        listen(Doing("judging"))
        notes, images = load.finish(drive.meter.conversations)
        stopped_by = load.source_error or _death(rig, drive.meter)
        if not stopped_by:
            rig.monitor.look_again()
            course.repeats_cold_images = images.are_repeated_though_cold
            learn_dataset_images(rig, images.bodies, listen)
    except ClientFault as fault:
        stopped_by = fault
    except KeyboardInterrupt as interrupt:
        stopped_by = interrupt
        with suppress(LlmloadError):
            notes = load.finish(drive.meter.conversations).notes
    _set_ending(course, stopped_by)
    rig.note_end_of_load(drive.meter)
    rig.next_request_id += load.request_ids

    if isinstance(spec.lane.traffic, TraceTraffic) and len(rig.server.clients) > 1:
        notes = [*notes, _TRACE_IS_DEALT]
    for text in [*notes, *rig.monitor.notes()]:
        listen(ReportNote(text))
    return replace(recording.finish(log(drive.meter), sampler.samples), stopped_by=stopped_by)


def raise_if_stopped(seen: Observation) -> None:
    if seen.course.ending == "server_died":
        raise LlmloadError(seen.course.problem)
    if seen.stopped_by:
        raise seen.stopped_by


def _death(rig: Rig, meter: Meter) -> ServerUnreachable | None:
    trouble = rig.server.trouble() if meter.failed else None
    # A server that is only slow to answer may be busy with the requests that we gave up on.
    return trouble if trouble and trouble.kind != "timeout" else None


def _set_ending(course: Course, stopped_by: BaseException | None) -> None:
    match stopped_by:
        case None:
            course.ending = "complete"
        case KeyboardInterrupt():
            course.ending = "interrupted"
        case MachineLost():
            course.ending = "machine_lost"
            course.problem = str(stopped_by)
        case ClientFault():
            course.ending = "client_fault"
            course.problem = str(stopped_by)
        case ServerUnreachable():
            course.ending = "server_died"
            course.problem = f"The server stopped answering. {stopped_by}"
        case _:
            course.ending = "bad_input"
            course.problem = _BAD_INPUT


def _with_meter(course: Course, first: Meter, last: Meter) -> Course:
    return structs.replace(
        course,
        start_ns=last.start_ns,
        meter=course.meter or MeterSpan(first, last),
        conversations=last.conversations,
        failed_requests=last.failed,
    )
