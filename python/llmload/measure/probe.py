"""Sends one request to learn something of the server. A probe belongs to no cell."""

import time
from importlib import import_module

import msgspec

from llmload.measure.core_load import CoreLoad
from llmload.measure.drive import Drive
from llmload.measure.rig import Rig
from llmload.model.jobs import Job, Turn
from llmload.protocols.errors import is_busy, is_refusal

_BUSY_TRIES = 3
_BUSY_PAUSE_S = 0.5
#: These bring numpy and pyarrow, which take about as long to import as a server takes to answer.
#: So `run` imports neither before its first probe is on its way.
_IMPORTED_MEANWHILE = (
    "llmload.store.writer",
    "llmload.measure.cell",
    "llmload.analysis.judge",
    "pynvml",
)


class Probe(msgspec.Struct):
    """The parts of a probe's record that tell us something."""

    outcome: str
    error: str | None
    error_kind: str | None
    prompt_tokens: int | None
    counted_by: str
    start_ns: int
    end_ns: int
    chunk_ns: list[int]
    chunk_tokens: list[int]
    output_tokens: int
    hidden_tokens: int | None
    text_bytes: int
    max_tokens: int = 0
    cached_tokens: int | None = None

    @property
    def was_accepted(self) -> bool:
        return self.error_kind is None

    @property
    def was_refused(self) -> bool:
        """A request that fails after its first token had been accepted."""
        return is_refusal(self.error_kind) and not self.chunk_ns

    @property
    def streaming_ns(self) -> int:
        return self.chunk_ns[-1] - self.chunk_ns[0] if self.chunk_ns else 0

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def bytes_per_token(self) -> float:
        return self.text_bytes / max(self.output_tokens, 1)

    @property
    def lacks_text(self) -> bool:
        """A token that is streamed has at least one byte."""
        return self.bytes_per_token < 1


def send(rig: Rig, turn: Turn, *, whole: bool = True) -> Probe:
    """Waits for a busy server. Unless the `whole` reply is wanted, it is cut at its first token."""
    tries = 0
    while True:
        probe = _send_once(rig, turn, whole)
        tries += 1
        is_patient = tries < _BUSY_TRIES or time.monotonic() < rig.patient_until
        if not (is_busy(probe.error_kind) and is_patient):
            return probe
        time.sleep(_BUSY_PAUSE_S)


def _send_once(rig: Rig, turn: Turn, whole: bool) -> Probe:
    (probe,) = send_conversation(rig, Job([turn]), whole=whole)
    return probe


def send_conversation(rig: Rig, job: Job, *, whole: bool = True) -> list[Probe]:
    """One for each turn, up to the first that fails."""
    timeout_ns = int(rig.timeout_s(job.turns[0].prompt_tokens or 0) * 1e9)
    # A scheduled load does not pause after a failure.
    load = CoreLoad(cell_id="probe", timeout_ns=timeout_ns, scheduled=True)
    with Drive([rig.server.client], load, [job]) as drive:
        for module in _IMPORTED_MEANWHILE:
            import_module(module)
        while not drive.has_ended and (whole or not drive.meter.tokens):
            drive.tick()
    rig.note_end_of_load(drive.meter)
    rows = [row for batch in drive.take_records() for row in batch.to_pylist()]
    return msgspec.convert(rows, list[Probe])
