"""A prefill cell grows by a round of samples each time that its row needs more prompts."""

from dataclasses import replace

from msgspec import structs

from llmload.model.observation import MeterSpan, Observation
from llmload.store import reader
from llmload.store.layout import CellFiles
from llmload.store.recording import write_observation


def add_round(cell: CellFiles, latest: Observation) -> Observation:
    """Stores the round after any that the cell has, and returns them all as one observation."""
    earlier_samples = reader.read_samples(cell)
    number = (earlier_samples[-1].round or 0) + 1 if earlier_samples else 0
    samples = [structs.replace(sample, round=number) for sample in latest.samples]
    records = reader.read_records(cell).followed_by(latest.records)
    course = structs.replace(latest.course, meter=_worst_meter(cell, latest.course.meter))
    joined = replace(latest, course=course, samples=earlier_samples + samples, records=records)
    write_observation(cell, joined)
    return reader.read_observation(cell)


def _worst_meter(cell: CellFiles, latest: MeterSpan | None) -> MeterSpan | None:
    """That of the round in which the client was held up for longest."""
    earlier = reader.read_observation(cell).course.meter if cell.log.exists() else None
    meters = [meter for meter in (latest, earlier) if meter]
    return max(meters, key=lambda one: one.last.stalled_ns - one.first.stalled_ns, default=None)
