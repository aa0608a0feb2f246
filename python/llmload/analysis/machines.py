"""Where several machines sent a cell: how each kept up, and how well their clocks are known."""

import numpy as np

from llmload.analysis.client import use_between
from llmload.analysis.distribution import Distribution
from llmload.analysis.facts import Clocks, MachineLag, MachineLags
from llmload.analysis.parts import add_by_part
from llmload.analysis.verdict import Summary
from llmload.model.cell import MachineFigures
from llmload.model.observation import Observation
from llmload.model.records import Batch, Ints
from llmload.model.spec import ClosedLoop


class SendLags:
    """Of a load, by machine. In the whole, one late machine of a hundred would not show."""

    def __init__(self, machines: int) -> None:
        self.lags_ms = [Distribution() for _ in range(machines)]
        self.sums_ns = np.zeros(machines)

    def add(self, batch: Batch, lag_ns: Ints) -> None:
        if self.lags_ms:
            add_by_part(self.lags_ms, batch["machine"], lag_ns / 1e6)
            self.sums_ns += np.bincount(batch["machine"], lag_ns, len(self.sums_ns))


def add_machines(summary: Summary, observation: Observation) -> None:
    """The cell must have its window."""
    logs, span = observation.course.machines, observation.course.meter
    if not (logs and span and span.first.machines):
        return
    cell = summary.cell
    loop = observation.spec.lane.schedule
    send_lags = next((fact for fact in summary.facts if isinstance(fact, SendLags)), None)
    cell.machines = []
    lags = []
    for share, log in zip(observation.spec.shares(len(logs)), logs, strict=True):
        index = share.machine
        first, last = span.first.machines[index], span.last.machines[index]
        lag = MachineLag(f"machine {index} ({log.node})", use_between(first, last))
        lag_ms = send_lags.lags_ms[index].statistic("p99") if send_lags else None
        if send_lags and isinstance(loop, ClosedLoop):
            lag.idle_s = float(send_lags.sums_ns[index]) / share.count_below(loop.streams) / 1e9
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
        window_ms = (cell.window_end_ns - cell.window_start_ns) / 1e6
        summary.facts.append(Clocks(lags[worst.machine].machine, worst.clock_error_ms, window_ms))
