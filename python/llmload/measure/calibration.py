"""Learns from a few probes what a server accepts and how it counts. A probe belongs to no cell."""

import time
from contextlib import suppress

import msgspec

from llmload.base.errors import LlmloadError, ServerUnreachable
from llmload.measure.core_load import CoreLoad
from llmload.measure.drive import Drive
from llmload.measure.rig import Rig
from llmload.model.events import Listener, Remark, ReportNote
from llmload.model.jobs import Job
from llmload.model.observation import Calibration
from llmload.protocols.negotiation import negotiate
from llmload.workloads.prompts.writer import Prompt

_THROWAWAY_TOKENS = 8
_LONG_REPLY_TOKENS = 256
_ASSUMED_LIMIT = 8192
_BUSY_TRIES = 3
_BUSY_PAUSE_S = 0.5
_BUSY = ("http_429", "http_503")
_REFUSED = ("http_400", "http_422")


class _Probe(msgspec.Struct):
    """The parts of a probe's record that tell us something."""

    outcome: str
    error: str | None
    error_kind: str | None
    prompt_tokens: int | None
    counted_by: str
    chunk_tokens: list[int]
    text_bytes: int

    @property
    def streamed_tokens(self) -> int:
        """Without reasoning that was counted and never streamed, which lies in the first chunk."""
        if len(self.chunk_tokens) < 2:
            return sum(self.chunk_tokens)
        first, second = self.chunk_tokens[:2]
        # An even spread gives the first chunk at most one token more than the second.
        return sum(self.chunk_tokens) - max(0, first - second - 1)


def calibrate(rig: Rig, listen: Listener) -> bool:
    """Sets `rig.calibration`. Returns whether the server answered a request.

    The first probe also takes the server's start-up cost, so that it is in no sample.
    """
    throwaway = rig.maker.prompts.write("throwaway", 0).text
    probe = _first_accepted(rig, throwaway)
    _stop_if_unusable(rig, probe)
    for text in rig.maker.api.refusal_notes():
        listen(ReportNote(text))
    if probe.outcome != "completed":
        listen(Remark(f"The first request failed: {probe.error}"))
    rig.server.engine.inspect_loaded()

    _learn_prompt_sizes(rig, throwaway, probe.prompt_tokens, listen)
    rig.calibration = Calibration(
        template_tokens=rig.maker.prompts.overhead, prompts_calibrated=rig.maker.prompts.calibrated
    )
    if probe.counted_by == "total":
        _learn_chunk_sizes(rig, throwaway, probe)
    return probe.outcome == "completed"


def _send_once(rig: Rig, text: str, reply_tokens: int) -> _Probe:
    # A scheduled load does not pause after a failure.
    load = CoreLoad(cell_id="probe", timeout_ns=int(rig.timeout_s(0) * 1e9), scheduled=True)
    job = Job([rig.maker.turn(Prompt(text, 0), reply_tokens)])
    with Drive(rig.server.client, load, [job]) as drive:
        while not drive.has_ended:
            drive.tick()
    (batch,) = drive.take_records()
    return msgspec.convert(batch.to_pylist()[0], _Probe)


def _send(rig: Rig, text: str, reply_tokens: int) -> _Probe:
    for _ in range(_BUSY_TRIES - 1):
        probe = _send_once(rig, text, reply_tokens)
        if probe.error_kind not in _BUSY:
            return probe
        time.sleep(_BUSY_PAUSE_S)
    return _send_once(rig, text, reply_tokens)


def _first_accepted(rig: Rig, text: str) -> _Probe:
    """Sends it until the server takes its fields."""
    accepted = []

    def try_request() -> str | None:
        probe = _send(rig, text, _THROWAWAY_TOKENS)
        if probe.error_kind in _REFUSED:
            return probe.error
        accepted.append(probe)
        return None

    refusal = negotiate(rig.maker.api, try_request)
    if refusal:
        raise LlmloadError(
            f"The server refuses even a small request ({refusal}). "
            "Check --endpoint and --extra-body."
        )
    return accepted[-1]


def _stop_if_unusable(rig: Rig, probe: _Probe) -> None:
    client = rig.server.client
    kind = probe.error_kind or ""
    error = probe.error or ""
    path = rig.maker.api.path(rig.maker.body_to_count("")).partition("?")[0]
    if kind in ("http_401", "http_403"):
        raise client.refused_key(int(kind.removeprefix("http_")))
    if kind in ("http_404", "http_405") or kind.startswith("http_3"):
        raise LlmloadError(
            f"{client.address.origin}{path} answered {error.rstrip('.')}. "
            "Check the URL, --model and --endpoint."
        )
    if kind in ("connect", "certificate", "tls"):
        raise client.unreachable(path, kind, error)


def _learn_prompt_sizes(rig: Rig, text: str, size_in_usage: int | None, listen: Listener) -> None:
    """`text` has been sent, and `size_in_usage` is what the reply said of it."""
    prompts = rig.maker.prompts
    limit = rig.server.context_limit or _ASSUMED_LIMIT

    def count_at_server(text: str) -> int | None:
        return rig.server.engine.count_tokens(rig.maker.body_to_count(text))

    count_unsent = rig.local_counter or count_at_server
    counted = None
    with suppress(ServerUnreachable):
        counted = count_unsent(text)
    if not counted:
        if size_in_usage:
            prompts.calibrate(lambda text: _send(rig, text, 1).prompt_tokens, limit // 4)
        return

    # The count that matters is the one in the usage. A local tokenizer lacks the chat template.
    uncounted = size_in_usage - counted if size_in_usage else 0

    def count(text: str) -> int | None:
        size = count_unsent(text)
        return size + uncounted if size else None

    prompts.counter = count
    prompts.calibrate(count, limit)
    if rig.local_counter and not size_in_usage and rig.maker.api.has_template:
        listen(
            ReportNote("The server counts no prompts, so their sizes leave out its chat template.")
        )


def _learn_chunk_sizes(rig: Rig, text: str, short: _Probe) -> None:
    """For a server that counts a reply only at its end, which a reply that we cut never reaches."""
    limit = rig.server.context_limit or _ASSUMED_LIMIT
    long = _send(rig, text, min(_LONG_REPLY_TOKENS, limit // 4))
    if long.counted_by == "chunks" or not long.chunk_tokens:
        return
    tokens = long.streamed_tokens
    chunks = len(long.chunk_tokens)
    bytes_per_token = long.text_bytes / tokens
    if tokens > 2 * short.streamed_tokens and chunks > 2 * len(short.chunk_tokens):
        # The difference of two replies leaves out their first and last chunks, often short ones.
        tokens -= short.streamed_tokens
        chunks -= len(short.chunk_tokens)
    rig.calibration = msgspec.structs.replace(
        rig.calibration, tokens_per_chunk=tokens / chunks, bytes_per_token=bytes_per_token
    )
