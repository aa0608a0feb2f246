"""The one way to measure a cell."""

from msgspec.structs import replace

from llmload.base.errors import ClientFault, LlmloadError, ServerUnreachable, UsageError
from llmload.measure.core_load import core_load
from llmload.measure.drive import Drive
from llmload.measure.recorder import Recorder
from llmload.measure.rig import Rig
from llmload.measure.stop_rules import follow, sampling_pace
from llmload.model.events import Listener, Note, Tick
from llmload.model.observation import Course, Log, Meter, MeterSpan, Observation
from llmload.model.spec import Spec
from llmload.observe.sampler import Sampler
from llmload.store.recording import Recording
from llmload.workloads.lanes import open_source, scheduled_jobs


def measure(spec: Spec, rig: Rig, recording: Recording, listen: Listener) -> Observation:
    """Sends the spec's load, and returns all that was seen.

    Ctrl-C, a dead server and a bad row of a file each end the cell, and are told in its course.
    The caller keeps what there is, and then calls `raise_if_stopped`.
    """
    source = open_source(spec, rig.maker, lambda: listen(Tick(spec.place, writing_prompts=True)))
    rig.monitor.wait_until_idle()
    unfinished = Log(spec, rig.conditions, Course())
    recording.checkpoint(unfinished, [])
    drive = Drive(rig.server.client, core_load(spec, rig), scheduled_jobs(spec, source))

    with Sampler(rig.monitor, sampling_pace(spec.stop), drive.cpu) as sampler:

        def checkpoint() -> None:
            so_far = _with_meter(Course(), drive.first_meter, drive.read_meter())
            recording.checkpoint(replace(unfinished, course=so_far), sampler.samples)

        with Recorder(drive, recording, checkpoint):
            course = _run(spec, rig, drive, sampler, listen)
    rig.next_request_id += drive.meter.started

    for text in source.notes(course.conversations):
        listen(Note(text))
    if rig.monitor.gave_up_because:
        listen(Note(f"The server's counters are not read. {rig.monitor.gave_up_because}"))
    return recording.finish(replace(unfinished, course=course), sampler.samples)


def _run(spec: Spec, rig: Rig, drive: Drive, sampler: Sampler, listen: Listener) -> Course:
    client = rig.server.client
    course = Course(ending="complete")

    def show(left_s: float | None) -> None:
        meter = drive.meter
        listen(Tick(spec.place, tokens=meter.tokens, requests_ended=meter.ended, left_s=left_s))

    try:
        with drive:
            follow(spec.stop, drive, sampler, client, course, show)
        problem = drive.feeder.source_error
        if drive.meter.failed and not problem:
            problem = _death(client.trouble())
    except KeyboardInterrupt:
        course.ending = "interrupted"
    except ClientFault as fault:
        course.ending = "client_fault"
        course.problem = str(fault)
    else:
        if isinstance(problem, ServerUnreachable):
            course.ending = "server_died"
            course.problem = f"The server stopped answering. {problem}"
        elif problem:
            course.ending = "bad_input"
            course.problem = str(problem)
    return _with_meter(course, drive.first_meter, drive.meter)


def _death(trouble: ServerUnreachable | None) -> ServerUnreachable | None:
    """A server that is only slow to answer may be busy with the requests that we gave up on."""
    return trouble if trouble and trouble.kind != "timeout" else None


def _with_meter(course: Course, first: Meter, last: Meter) -> Course:
    return replace(
        course,
        start_ns=last.start_ns,
        meter=course.meter or MeterSpan(first, last),
        conversations=last.conversations,
        failed_requests=last.failed,
    )


def raise_if_stopped(course: Course) -> None:
    if course.ending == "interrupted":
        raise KeyboardInterrupt
    if course.ending == "bad_input":
        raise UsageError(course.problem)
    if course.ending != "complete":
        raise LlmloadError(course.problem)
