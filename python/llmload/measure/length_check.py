"""Finds out whether a sweep's cell was refused for its length, whatever the server's words."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from llmload.measure.probe import Probe, send
from llmload.measure.rig import Rig
from llmload.model.observation import LengthCheck, Observation
from llmload.model.spec import RowTraffic, Spec
from llmload.protocols.errors import is_refusal
from llmload.store.recording import Recording
from llmload.workloads.lanes import open_source

#: With shorter replies, a stream would spend its time starting.
_SHORTEST_USEFUL_REPLY = 16
#: The row's other prompts may be a little longer than the one that was tried.
_SAFE_SHARE = 7 / 8


def with_length_check(seen: Observation, rig: Rig, recording: Recording) -> Observation:
    """If requests of a sweep's cell failed, probes the server and adds the answer to the log."""
    traffic = seen.spec.lane.traffic
    if not (isinstance(traffic, RowTraffic) and seen.course.failed_requests):
        return seen
    check = LengthCheck(too_long=False)
    if not seen.stopped_by and _looks_refused(seen):
        check = _check(seen, traffic, rig)
    checked = replace(seen, course=structs.replace(seen.course, length_check=check))
    recording.checkpoint(checked.log, checked.samples)
    return checked


def _looks_refused(seen: Observation) -> bool:
    """A prefill round stops at its first failure. A decode cell sends one size throughout."""
    records = seen.records
    if seen.spec.place.phase == "decode" and any(len(batch.times) for batch in records):
        return False
    return any(is_refusal(kind) for batch in records for kind in batch.texts("error_kind"))


def _check(seen: Observation, traffic: RowTraffic, rig: Rig) -> LengthCheck:
    accepted = sum(len(batch) for batch in seen.records.completed())
    refused_prompt = traffic.first + min(accepted, traffic.count - 1)
    one_request = structs.replace(traffic, first=refused_prompt, count=1, copies=1)

    def send_long(reply_tokens: int = traffic.reply_tokens) -> Probe:
        spec = _with_traffic(seen.spec, structs.replace(one_request, reply_tokens=reply_tokens))
        job = next(open_source(spec, rig.makers, lambda: None).jobs())
        return send(rig, job.turns[0], whole=False)

    short = rig.maker.turn(rig.maker.prompts.write("short", 0), 1)
    # Twice in a row at the end, so that a fault in every other request does not pass for a limit.
    is_too_long = (
        send_long().was_refused
        and send(rig, short, whole=False).was_accepted
        and send_long().was_refused
        and send_long().was_refused
    )
    if not is_too_long:
        return LengthCheck(too_long=False)
    shortest = max(_SHORTEST_USEFUL_REPLY, rig.maker.api.least_tokens)
    fitting = _fitting_reply(send_long, traffic.reply_tokens, shortest)
    return LengthCheck(too_long=True, fitting_reply_tokens=fitting)


def _with_traffic(spec: Spec, traffic: RowTraffic) -> Spec:
    return structs.replace(spec, lane=structs.replace(spec.lane, traffic=traffic))


def _fitting_reply(send_long: Callable[[int], Probe], refused: int, shortest: int) -> int | None:
    """Halves it from above: a refusal is quick, and an accepted probe may cost a whole prefill."""
    length = refused
    while length > shortest:
        length = max(length // 2, shortest)
        if send_long(length).was_accepted:
            return max(int(length * _SAFE_SHARE), shortest)
    return None
