"""The one way to measure a cell."""

from dataclasses import replace

from msgspec import structs

from llmload.base.errors import ClientFault, LlmloadError, ServerUnreachable
from llmload.measure.core_load import core_load
from llmload.measure.drive import Drive
from llmload.measure.feeder import Feeding
from llmload.measure.image_cost import learn_dataset_images
from llmload.measure.injection import follow_injection
from llmload.measure.lookout import Lookout
from llmload.measure.recorder import Recorder
from llmload.measure.rig import Rig
from llmload.measure.stop_rules import follow, sampling_pace
from llmload.measure.warming import warm
from llmload.model.events import Listener, ReportNote, Tick
from llmload.model.observation import Course, Log, Meter, MeterSpan, Observation
from llmload.model.spec import Inject, Spec
from llmload.observe.sampler import Sampler
from llmload.store.recording import Recording
from llmload.workloads.lanes import (
    intruder_of,
    open_source,
    own_images_of,
    scheduled_jobs,
    starts_gradually,
)
from llmload.workloads.sources.population import PopulationSource

_BAD_INPUT = "A row of the workload's file could not be sent."


def measure(spec: Spec, rig: Rig, recording: Recording, listen: Listener) -> Observation:
    """Sends the spec's load, and returns all that was seen.

    Ctrl-C, a dead server, a bad row of a file and a fault of the core each end the cell. The
    caller keeps what there is, and then calls `raise_if_stopped`.
    """
    client = rig.server.client
    source = open_source(spec, rig.makers, lambda: listen(Tick(spec.place, writing_prompts=True)))
    course = Course()
    if isinstance(source, PopulationSource):
        course.warming = warm(
            spec,
            rig,
            source.warming_jobs(),
            lambda ended: listen(Tick(spec.place, warming=True, requests_ended=ended)),
        )
    intruder = intruder_of(spec, rig.maker)
    rig.monitor.wait_until_idle()
    jobs = scheduled_jobs(spec, source)
    drive = Drive(client, core_load(spec, rig), jobs, rig.local_counter, _feeding(spec))
    sampler = Sampler(rig.monitor, sampling_pace(spec.stop), drive.cpu)
    lookout = Lookout(spec, rig.conditions.calibration, drive)

    def log(meter: Meter) -> Log:
        return Log(spec, rig.conditions, _with_meter(course, drive.first_meter, meter))

    def checkpoint() -> None:
        recording.checkpoint(log(drive.read_meter()), sampler.samples)

    def show(left_s: float | None) -> None:
        meter = drive.meter
        listen(Tick(spec.place, tokens=meter.tokens, requests_ended=meter.ended, left_s=left_s))

    checkpoint()
    stopped_by: BaseException | None
    try:
        with sampler, Recorder(drive, recording, checkpoint, lookout), drive:
            if intruder and isinstance(spec.stop, Inject):
                follow_injection(spec.stop, intruder, drive, sampler, show)
            else:
                follow(spec, drive, sampler, lookout, client, course, show)
        stopped_by = drive.feeder.source_error or _death(rig, drive.meter)
        if not stopped_by:
            rig.monitor.look_again()
            images = own_images_of(source, drive.meter.conversations)
            course.repeats_cold_images = images.are_repeated_though_cold
            learn_dataset_images(rig, images.bodies, listen)
    except (KeyboardInterrupt, ClientFault) as error:
        stopped_by = error
    _set_ending(course, stopped_by)
    rig.note_end_of_load(drive.meter)
    rig.next_request_id += drive.meter.started

    for text in [*source.notes(drive.meter.conversations), *rig.monitor.notes()]:
        listen(ReportNote(text))
    return replace(recording.finish(log(drive.meter), sampler.samples), stopped_by=stopped_by)


def _feeding(spec: Spec) -> Feeding:
    if spec.intruder:
        return "by_hand"
    if starts_gradually(spec.lane):
        return "arriving_users"
    return "users" if spec.lane.population else "requests"


def raise_if_stopped(seen: Observation) -> None:
    if seen.course.ending == "server_died":
        raise LlmloadError(seen.course.problem)
    if seen.stopped_by:
        raise seen.stopped_by


def _death(rig: Rig, meter: Meter) -> ServerUnreachable | None:
    trouble = rig.server.client.trouble() if meter.failed else None
    # A server that is only slow to answer may be busy with the requests that we gave up on.
    return trouble if trouble and trouble.kind != "timeout" else None


def _set_ending(course: Course, stopped_by: BaseException | None) -> None:
    match stopped_by:
        case None:
            course.ending = "complete"
        case KeyboardInterrupt():
            course.ending = "interrupted"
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
