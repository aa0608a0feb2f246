"""What the client's own meter says of a cell."""

from msgspec import structs

from llmload.analysis.checks.answers import NEVER_STORED
from llmload.analysis.facts import ClientUse, Unknown
from llmload.analysis.verdict import Summary
from llmload.model.observation import Meter, MeterSpan


def use_between(first: Meter, last: Meter) -> ClientUse:
    elapsed_ns = max(last.now_ns - first.now_ns, 1)
    stamped_reads = last.stamped_reads - first.stamped_reads
    read_wait_ns = last.read_wait_ns - first.read_wait_ns
    return ClientUse(
        seconds=elapsed_ns / 1e9,
        cpu_share=last.cpu_share_since(first),
        stalled_s=(last.stalled_ns - first.stalled_ns) / 1e9,
        read_wait_ms=read_wait_ns / stamped_reads / 1e6 if stamped_reads else None,
        workers=last.workers,
    )


def _worst_use(meter: MeterSpan) -> ClientUse:
    """Where several machines sent, each figure is that of the one at which it is worst."""
    whole = use_between(meter.first, meter.last)
    each = list(map(use_between, meter.first.machines, meter.last.machines))
    if not each:
        return whole
    return structs.replace(
        whole,
        cpu_share=max(one.cpu_share for one in each),
        stalled_s=max(one.stalled_s for one in each),
    )


def _io_of(meter: Meter) -> str | None:
    """None in a run that did not store it."""
    if meter.ring_workers:
        return "mixed" if meter.polling_workers else "io_uring"
    return "epoll" if meter.polling_workers else None


def add_client_use(summary: Summary, meter: MeterSpan | None) -> None:
    if meter is None:
        summary.facts.append(Unknown(ClientUse, NEVER_STORED))
        return
    use = _worst_use(meter)
    summary.facts.append(use)
    summary.cell.client_cpu = use.cpu_share
    summary.cell.client_stalled_s = use.stalled_s
    summary.cell.client_read_wait_ms = use.read_wait_ms
    summary.cell.client_workers = use.workers
    summary.cell.client_io = _io_of(meter.last)
