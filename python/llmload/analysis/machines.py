"""Where several machines sent a cell: how each kept up, and how well their clocks are known."""

import numpy as np

from llmload.analysis.client import use_between
from llmload.analysis.facts import Clocks, MachineLag, MachineLags, RanOut
from llmload.analysis.machine_tally import MachineTally
from llmload.analysis.verdict import Summary
from llmload.model.cell import MachineFigures
from llmload.model.observation import Observation
from llmload.model.spec import ClosedLoop


def _ran_out(observation: Observation, tally: MachineTally, window_ns: int) -> RanOut | None:
    """A closed loop's count or file is divided beforehand, and one share may take longer."""
    spec = observation.spec
    loop, stop = spec.lane.schedule, spec.sending
    has_an_end = stop.max_requests or not stop.duration_s
    if not (
        isinstance(loop, ClosedLoop) and has_an_end and observation.course.ending == "complete"
    ):
        return None
    streams = [share.count_below(loop.streams) for share in spec.shares(len(tally.last_ends_ns))]
    # On one machine, a stream that was free then would have taken the next conversation.
    idle_ns = (tally.last_opening_ns - tally.last_ends_ns[tally.last_ends_ns > 0]).clip(min=0)
    idle_streams_ns = idle_ns @ np.array(streams)[tally.last_ends_ns > 0]
    return RanOut(float(idle_streams_ns / loop.streams / window_ns), float(idle_ns.max() / 1e9))


def add_machines(summary: Summary, observation: Observation) -> None:
    """The cell must have its window."""
    logs, span = observation.course.machines, observation.course.meter
    if not (logs and span and span.first.machines):
        return
    cell = summary.cell
    loop = observation.spec.lane.schedule
    tally = summary.by_machine
    cell.machines = []
    lags = []
    for share, log in zip(observation.spec.shares(len(logs)), logs, strict=True):
        index = share.machine
        first, last = span.first.machines[index], span.last.machines[index]
        lag = MachineLag(f"machine {index} ({log.node})", use_between(first, last))
        lag_ms = tally.lags_ms[index].statistic("p99") if tally else None
        if tally and isinstance(loop, ClosedLoop):
            lag.idle_s = float(tally.lag_sums_ns[index]) / share.count_below(loop.streams) / 1e9
        else:
            lag.lag_p99_ms = lag_ms or 0
        lags.append(lag)
        cell.machines.append(
            MachineFigures(
                machine=index,
                node=log.node,
                tokens=last.tokens - first.tokens,
                client_cpu=lag.use.cpu_share,
                client_stalled_s=lag.use.stalled_s,
                send_lag_p99_ms=lag_ms,
                clock_offset_ms=log.clock_offset_ns / 1e6,
                clock_error_ms=log.clock_error_ns / 1e6,
            )
        )
    summary.facts.append(MachineLags(lags))

    worst = max(cell.machines, key=lambda one: one.clock_error_ms)
    cell.clock_error_ms = worst.clock_error_ms
    if cell.window_start_ns and cell.window_end_ns:
        window_ns = cell.window_end_ns - cell.window_start_ns
        summary.facts.append(
            Clocks(lags[worst.machine].machine, worst.clock_error_ms, window_ns / 1e6)
        )
        summary.facts.append(tally and _ran_out(observation, tally, window_ns))
