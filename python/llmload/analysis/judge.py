"""The one way from an observation to a cell, for a live run and for a stored one."""

from dataclasses import replace

from llmload.analysis.cached_counts import without_empty_cached_counts
from llmload.analysis.counters import with_usable_counters
from llmload.analysis.decode import summarise_decode
from llmload.analysis.embeddings import summarise_embeddings
from llmload.analysis.hidden import with_hidden_tokens_first
from llmload.analysis.injection import lack_of_slots, summarise_injections
from llmload.analysis.load import summarise_load
from llmload.analysis.machines import add_machines
from llmload.analysis.prefill import summarise_prefill
from llmload.analysis.verdict import give_verdict
from llmload.model.cell import Cell, Finding, Status
from llmload.model.observation import CLIENT_ENDINGS, Observation
from llmload.protocols.errors import is_too_long

_SUMMARISE = {
    "prefill": summarise_prefill,
    "decode": summarise_decode,
    "load": summarise_load,
    "inject": summarise_injections,
}
_CUT_SHORT = ("interrupted", "unfinished")


def judge(observation: Observation) -> Cell:
    place = observation.spec.place
    course = observation.course
    # A load's figures hold for the part of it that ran. A window that was cut measured nothing.
    has_figures = place.phase == "load" and not observation.records.is_empty()
    if course.ending in _CUT_SHORT and not has_figures:
        return place.cell("interrupted")
    if place.phase in ("decode", "inject"):
        refused = refusal(observation)
        if refused:
            return refused
    if place.phase == "inject" and (why := lack_of_slots(observation)):
        return place.cell("over_capacity", why)

    records = without_empty_cached_counts(observation)
    records = with_hidden_tokens_first(records, observation.conditions.calibration)
    evidence = with_usable_counters(replace(observation, records=records))
    summarise = summarise_embeddings if observation.spec.lane.embeds else _SUMMARISE[place.phase]
    summary = summarise(evidence)
    add_machines(summary, observation)
    cell = give_verdict(summary)
    if course.ending in _CUT_SHORT:
        cell.status = "interrupted"
    elif course.ending != "complete":
        cell.status = "failed"
        cell.reason = course.problem
    if course.ending in CLIENT_ENDINGS:
        others = [finding for finding in cell.findings if finding.code != "no_tokens"]
        cell.findings = [Finding(course.ending, course.problem or ""), *others]
    price = observation.spec.price_per_hour
    if price and cell.total_tok_s:
        cell.cost_per_million_tokens = price / 3600 / cell.total_tok_s * 1e6
    return cell


def refusal(observation: Observation) -> Cell | None:
    """A sweep's cell as a skipped one, if the server's errors say that it cannot hold it."""
    place = observation.spec.place
    errors = list(observation.records.errors())
    overflow = observation.conditions.engine.overflow_error

    def skipped(status: Status, error: str) -> Cell:
        return place.cell(status, f"the server refused {place.phrase}: {error}")

    for error in errors:
        if overflow and overflow in error and place.phase != "prefill":
            return skipped("over_capacity", error)
    check = observation.course.length_check
    for error in errors:
        if check.too_long if check else is_too_long(error):
            return skipped("too_long", error)
    return None
