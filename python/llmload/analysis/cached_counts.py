"""Counts of cached tokens that say nothing."""

import pyarrow as pa

from llmload.model.observation import Observation
from llmload.model.records import Batch, Records


def without_empty_cached_counts(observation: Observation) -> Records:
    """Where hits are expected, zeros throughout may come from a server that counts none.

    Its counters or its timing then decide, as for a server that leaves the count out.
    """
    records, calibration = observation.records, observation.conditions.calibration
    expects_hits = observation.spec.place.phase in ("decode", "load")
    if not (expects_hits and calibration and calibration.must_state_cached):
        return records
    if any(batch["cached_tokens"].any() for batch in records):
        return records
    return Records(lambda: map(_without_counts, records))


def _without_counts(batch: Batch) -> pa.RecordBatch:
    return batch.with_columns(cached_tokens=pa.nulls(len(batch), pa.int32())).arrow
