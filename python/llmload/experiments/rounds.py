"""A prefill cell grows by a round of samples each time that its row needs more prompts."""

from dataclasses import replace

from msgspec import structs

from llmload.model.observation import Observation
from llmload.store import reader
from llmload.store.layout import CellFiles
from llmload.store.recording import write_observation


def add_round(cell: CellFiles, latest: Observation) -> Observation:
    """Stores the round after any that the cell has, and returns them all as one observation."""
    earlier_samples = reader.read_samples(cell)
    number = (earlier_samples[-1].round or 0) + 1 if earlier_samples else 0
    samples = [structs.replace(sample, round=number) for sample in latest.samples]
    records = reader.read_records(cell).followed_by(latest.records)
    write_observation(cell, replace(latest, samples=earlier_samples + samples, records=records))
    return reader.read_observation(cell)
