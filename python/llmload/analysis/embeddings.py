"""The figures and facts of a load of embeddings. Its tokens are those of its inputs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from msgspec import structs

from llmload.analysis import counters
from llmload.analysis.facts import Chunks, Estimates, FullLoad, Sending
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.load import add_foreign_requests, summarise_traffic
from llmload.analysis.load_tally import LoadTally
from llmload.analysis.verdict import Summary
from llmload.model.cell import Cell
from llmload.model.observation import Observation
from llmload.model.records import Batch, Records

_LATENCIES = ("latency", "latency_from_due")


def as_work(records: Records) -> Records:
    """Each reply as one chunk that holds its inputs' tokens, so that its rates are any load's."""
    return Records(lambda: map(_as_one_chunk_each, records))


def _as_one_chunk_each(batch: Batch) -> pa.RecordBatch:
    is_done = batch.equals("outcome", "completed")
    # A request of unknown size still counts as one.
    tokens = batch.prompt_sizes.clip(min=1) * is_done
    offsets = np.concatenate([[0], np.cumsum(is_done)])
    return batch.with_columns(
        chunk_ns=pa.ListArray.from_arrays(offsets, batch["end_ns"][is_done]),
        chunk_tokens=pa.ListArray.from_arrays(offsets, tokens[is_done]),
        first_token_ns=pa.array(batch["end_ns"], mask=~is_done),
        output_tokens=tokens,
    ).arrow


def summarise_embeddings(observation: Observation) -> Summary:
    records = observation.records
    work = replace(observation, records=as_work(records))
    summary, tally = summarise_traffic(work)
    cell = summary.cell
    # No reply is streamed, so none was buffered or estimated, and none has a reason for its end.
    summary.facts += [Chunks(), Estimates()]
    cell.finish_reasons = cell.clock = cell.merged_chunks = None
    if summary.why_unmeasured:
        return summary

    latencies = {name: tally.completed.latencies[name] for name in _LATENCIES}
    latencies["send_lag"] = tally.send_lag
    cell.latencies = {name: values.percentiles() for name, values in latencies.items()}
    _add_inputs(summary, records, tally)
    for fact in [fact for fact in summary.facts if isinstance(fact, Sending)]:
        summary.facts.append(structs.replace(fact, wait="latency"))
    add_foreign_requests(summary, observation)
    add_gpu_figures(summary, counters.since(observation, tally.start_ns), observation.conditions)
    return summary


def _add_inputs(summary: Summary, records: Records, tally: LoadTally) -> None:
    cell = summary.cell
    inputs = 0
    dimensions: set[int] = set()
    are_counted = are_sized = True
    for batch in records.completed():
        measured = batch.where(batch["end_ns"] > tally.start_ns)
        inputs += int(measured["inputs"].sum())
        are_counted &= bool(measured["prompt_tokens"].all())
        are_sized &= bool(measured.prompt_sizes.all())
        dimensions.update(np.unique(batch["dimensions"]).tolist())
    # The models of a mix may differ.
    cell.dimensions = dimensions.pop() if len(dimensions) == 1 else None
    cell.input_rate = inputs / (cell.measured_s or 1)
    if not are_sized:
        _drop_token_rates(cell)
        summary.facts = [fact for fact in summary.facts if not isinstance(fact, FullLoad)]
        return
    cell.token_basis = "usage" if are_counted else "estimate"
    summary.facts.append(Estimates(has_uncounted_prompts=not are_counted))
    if tally.completed.requests:
        cell.prompt_tokens = round(tally.completed.prompt_tokens / tally.completed.requests)


def _drop_token_rates(cell: Cell) -> None:
    cell.total_tok_s = cell.total_tok_s_low = cell.total_tok_s_high = cell.prompt_tok_s = None
    cell.steady_tok_s = cell.steady_tok_s_low = cell.steady_tok_s_high = None
    for of_a_model in cell.models or []:
        of_a_model.total_tok_s = None
    for of_a_target in cell.targets or []:
        of_a_target.total_tok_s = None
