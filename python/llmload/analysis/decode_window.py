"""The stretch of a decode cell that its figures are taken over."""

import math
from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.counted_time import CountedTime, at_whole_steps, settling_ns
from llmload.analysis.evidence import add_evidence, spread_error
from llmload.analysis.facts import Estimates
from llmload.model.observation import Window
from llmload.model.records import Records


@dataclass(frozen=True)
class Stretch:
    window: Window
    #: False if its edges could not be moved to lie between steps.
    holds_whole_steps: bool
    counted: CountedTime
    estimates: Estimates


def choose_stretch(records: Records, held: Window, streams: int, step_ns: float) -> Stretch:
    """The window that was held, or a longer one if only whole replies' counts are sure.

    The load stays whole from when every stream has started until one ends and is not replaced.
    """
    # Streams may all write the same text, and then their errors do not cancel.
    tolerable = thresholds.SPREAD_ERROR / math.sqrt(streams)
    best = _stretch(records, held, streams, step_ns)
    if spread_error(best.estimates) <= tolerable:
        return best

    ends_ns = records.column("end_ns")
    later_ends_ns = ends_ns[ends_ns > held.end_ns]
    end_ns = int(later_ends_ns.min()) + settling_ns(step_ns) if len(later_ends_ns) else held.end_ns
    is_first = records.column("conversation") < streams
    all_started_ns = int(records.column("first_token_ns")[is_first].max(initial=0))
    earliest_ns = min(all_started_ns + settling_ns(step_ns), held.start_ns)
    for start_ns in (held.start_ns, earliest_ns):
        longer = _stretch(records, Window(start_ns, end_ns), streams, step_ns)
        if longer.holds_whole_steps and spread_error(longer.estimates) < spread_error(
            best.estimates
        ):
            best = longer
        if spread_error(best.estimates) <= tolerable:
            break
    return best


def _stretch(records: Records, window: Window, streams: int, step_ns: float) -> Stretch:
    aligned = at_whole_steps(records, window, step_ns)
    first_tokens_ns = records.column("first_token_ns")
    heard = np.flatnonzero(first_tokens_ns)
    counted = CountedTime.of(
        first_tokens_ns[heard] + settling_ns(step_ns),
        records.column("end_ns")[heard] + settling_ns(step_ns),
        streams,
        aligned or window,
    )
    estimates = Estimates()
    for batch in records:
        add_evidence(estimates, batch, counted.tokens_of(batch))
    return Stretch(aligned or window, aligned is not None, counted, estimates)
