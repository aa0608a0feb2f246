"""Learns from a few probes what a server accepts and how it counts. A probe belongs to no cell."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from llmload.analysis import thresholds
from llmload.base.errors import LlmloadError, ServerUnreachable
from llmload.base.threads import at_once
from llmload.measure.chunk_sizes import with_chunk_sizes
from llmload.measure.probe import Probe, send
from llmload.measure.rig import Rig
from llmload.measure.routes import NO_ROUTE_ERRORS, missing_route
from llmload.measure.sender import prompt_counter
from llmload.model.events import Doing, Listener, Remark, ReportNote
from llmload.model.observation import Calibration
from llmload.protocols.errors import is_busy
from llmload.protocols.negotiation import least_length, negotiate
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.writer import Prompt, PromptWriter, TokenCounter

#: The first probe asks for each of these in turn, as a server may refuse a short reply.
_THROWAWAY_LENGTHS = (8, 32, 256, 2048)
#: The probe for the size of chunks has this many tokens. A slow server gets fewer, to save time.
_LONG_REPLY_TOKENS = 256
_SLOW_REPLY_TOKENS = 64
_LONG_REPLY_S = 10.0
_NOTICEABLE_S = 3.0
_ASSUMED_LIMIT = 8192
#: A probe that is too long for an unknown limit shrinks by this factor, down to this size.
_SHRINKING = 4
_SMALLEST_PROBE = 16
_BAD_REQUEST = ("http_400", "http_422")
#: A gateway may pass on its server's complaint about a field as a fault of its own.
_MAY_BE_A_FIELD = (*_BAD_REQUEST, "http_500")
_TEMPLATE_UNCOUNTED = (
    "The server counts no prompts, so their sizes leave out its chat template. "
    f"Prefill speeds take that to be {thresholds.TEMPLATE_TOKENS // 2} tokens."
)


def calibrate(rig: Rig, listen: Listener) -> bool:
    """Sets `rig.calibration`. Returns whether the server answered a request.

    The first probe also takes the server's start-up cost, so that it is in no sample.
    """
    listen(Doing("calibrating with a few requests"))
    others = {one.api.shown_model: replace(rig, makers=Makers([one])) for one in rig.makers.all[1:]}
    for own_rig in others.values():
        _calibrate_model(own_rig, listen)
    has_answered = _calibrate_model(rig, listen)
    rig.calibration = structs.replace(
        rig.calibration,
        prompts_calibrated=all(maker.prompts.calibrated for maker in rig.makers.all),
        of_others={model: own_rig.calibration for model, own_rig in others.items()},
    )
    return has_answered


def _first_probe(rig: Rig, text: str) -> Probe:
    """Raises if it shows that no load could be served."""
    server, api = rig.server, rig.maker.api
    with server.trying_the_model(api.model):
        probe = _first_accepted(rig, text)
        if missing := missing_route(server.client, probe, api.endpoint, api.model):
            raise missing
        _stop_if_unusable(rig, probe)
    return probe


def _calibrate_model(rig: Rig, listen: Listener) -> bool:
    throwaway = rig.maker.prompts.smallest_text()
    probe = _first_probe(rig, throwaway)
    if rig.maker.api.counts_by_ids and probe.counted_by != "running":
        rig.maker.api.ids_come = False
        probe = _first_accepted(rig, throwaway)
    if probe.outcome != "completed":
        to_whom = f" to {rig.maker.api.shown_model!r}" if rig.server.mixed else ""
        listen(Remark(f"The first request{to_whom} failed: {probe.error}"))
    rig.server.inspect_after_a_request()

    takes_one_token = _learn_prompt_sizes(rig, throwaway, probe.prompt_tokens)
    if probe.was_accepted and not takes_one_token:
        _learn_least_length(rig, throwaway, probe.max_tokens)
        if rig.maker.api.least_tokens > 1 and not rig.maker.prompts.calibrated:
            _learn_prompt_sizes(rig, throwaway, probe.prompt_tokens)
    for text in rig.maker.api.notes():
        listen(ReportNote(text))
    counts_alone = bool(rig.local_counter) and not probe.prompt_tokens
    rig.calibration = Calibration(
        template_tokens=rig.maker.prompts.overhead,
        prompts_calibrated=rig.maker.prompts.calibrated,
        leaves_out_template=counts_alone and rig.maker.api.has_template,
        forces_lengths=rig.maker.api.forces_lengths,
        must_state_cached=rig.maker.api.must_state_cached,
    )
    if rig.calibration.leaves_out_template:
        listen(ReportNote(_TEMPLATE_UNCOUNTED))
    if probe.counted_by == "total":
        _learn_chunk_sizes(rig, throwaway, probe, listen)
    _try_peers(rig, throwaway, probe, listen)
    return probe.outcome == "completed"


def _try_peers(rig: Rig, text: str, first: Probe, listen: Listener) -> None:
    """Each further server gets the request that the first took, and so has its start-up too."""
    peers = [rig.aimed_at(front) for front in rig.server.fronts[1:]]
    probes = at_once(lambda peer: _send(peer, text, first.max_tokens), peers)
    for peer, probe in zip(peers, probes, strict=True):
        _stop_if_unusable(peer, probe)
        name = peer.server.client.name
        if probe.error_kind in _BAD_REQUEST and first.was_accepted:
            raise LlmloadError(
                f"{name} refuses a request that the first server takes ({probe.error}). "
                "Name it first, so that requests are fitted to it, or measure the two apart."
            )
        if probe.outcome != "completed":
            listen(Remark(f"The first request to {name} failed: {probe.error}"))
        elif probe.counted_by == "total" and rig.calibration.tokens_per_chunk is None:
            _learn_chunk_sizes(peer, text, probe, listen)
            rig.calibration = peer.calibration
    if peers:
        rig.server.inspect_after_a_request()


def _send(rig: Rig, text: str, reply_tokens: int, *, whole: bool = True) -> Probe:
    return send(rig, rig.maker.turn(Prompt([text], 0), reply_tokens), whole=whole)


def _first_accepted(rig: Rig, text: str) -> Probe:
    """Sends it until the server takes its fields and its length. If it never does, the first."""
    sent: list[Probe] = []

    def try_request() -> str | None:
        complaints = []
        for length in _THROWAWAY_LENGTHS:
            probe = _send(rig, text, length)
            sent.append(probe)
            if not probe.was_refused or is_busy(probe.error_kind):
                return None
            if probe.error_kind in _MAY_BE_A_FIELD:
                complaints.append(probe.error)
        return next(iter(complaints), None)

    refusal = negotiate(rig.maker.api, try_request)
    first = sent[0]
    if refusal and first.error_kind in _BAD_REQUEST:
        raise LlmloadError(
            f"The server refuses even a small request ({refusal}). "
            "Check --endpoint and --extra-body."
        )
    return next((probe for probe in reversed(sent) if not probe.was_refused), first)


def _learn_least_length(rig: Rig, text: str, accepted: int) -> None:
    rig.maker.api.least_tokens = least_length(
        lambda tokens: _send(rig, text, tokens, whole=False).was_refused, accepted
    )


def _stop_if_unusable(rig: Rig, probe: Probe) -> None:
    client = rig.server.client
    kind = probe.error_kind or ""
    error = probe.error or ""
    path = client.address.api + rig.maker.api.endpoint.route
    if kind in ("http_401", "http_403"):
        raise client.refused_key(int(kind.removeprefix("http_")))
    if kind in NO_ROUTE_ERRORS or kind.startswith("http_3"):
        raise LlmloadError(
            f"{client.address.origin}{path} answered {error.rstrip('.')}. "
            "Check the URL, --model and --endpoint."
        )
    if kind == "protocol" and not rig.maker.api.endpoint.generates:
        raise LlmloadError(
            f"{client.address.origin}{path} answered, but {error}. Give the URL of a route that "
            "speaks OpenAI's API, which is usually /v1/embeddings."
        )
    if kind in ("connect", "certificate", "tls"):
        raise client.unreachable(path, kind, error)


def _learn_prompt_sizes(rig: Rig, text: str, size_in_usage: int | None) -> bool:
    """`text`, the smallest prompt, has been sent, and `size_in_usage` is what the reply said of it.

    Returns whether the server took a request for the shortest reply on the way.
    """
    prompts = rig.maker.prompts
    limit = rig.server.context_limit or _ASSUMED_LIMIT
    count_unsent = rig.local_counter or prompt_counter(rig.server.engine, rig.maker.api)
    counted = None
    with suppress(ServerUnreachable):
        counted = count_unsent(text)
    if not counted:
        if size_in_usage:
            _size_prompts(
                prompts, lambda text: _send(rig, text, 1).prompt_tokens, size_in_usage, limit // 4
            )
        return prompts.calibrated

    # The count that matters is the one in the usage. A local tokenizer lacks the chat template.
    uncounted = size_in_usage - counted if size_in_usage else 0
    _size_prompts(prompts, prompts.count_with(count_unsent, uncounted), counted + uncounted, limit)
    return False


def _shrinking(size: int) -> list[int]:
    """The sizes at which to try a probe, since the server's limit may be unknown and small."""
    sizes = [size]
    while sizes[-1] // _SHRINKING >= _SMALLEST_PROBE:
        sizes.append(sizes[-1] // _SHRINKING)
    return sizes


def _size_prompts(
    prompts: PromptWriter, count: TokenCounter, smallest: int, most_units: int
) -> None:
    for units in _shrinking(most_units):
        prompts.calibrate(count, smallest, units)
        if prompts.calibrated:
            return


def _learn_chunk_sizes(rig: Rig, text: str, first: Probe, listen: Listener) -> None:
    """For a server that counts a reply only at its end, which a reply that we cut never reaches."""
    # The first probe's time includes the server's start-up. A gateway would replay an equal body.
    short = _send(rig, text, max(first.output_tokens, _THROWAWAY_LENGTHS[0]) + 1)
    if short.counted_by != "total" or not short.was_accepted:
        short = first
    token_s = (short.streaming_ns or short.length_ns) / max(short.output_tokens, 1) / 1e9
    wanted = _LONG_REPLY_TOKENS
    if not short.lacks_text and wanted * token_s > _LONG_REPLY_S:
        wanted = max(round(_LONG_REPLY_S / token_s), _SLOW_REPLY_TOKENS)
    wanted = min(wanted, (rig.server.context_limit or _ASSUMED_LIMIT) // 4)
    if wanted * token_s > _NOTICEABLE_S:
        listen(Remark(f"Reading a reply of {wanted} tokens, to learn how this server counts."))

    for reply_tokens in _shrinking(wanted):
        long = _send(rig, text, reply_tokens)
        if not long.was_refused:
            break
    if long.counted_by != "chunks" and long.chunk_ns:
        rig.calibration = with_chunk_sizes(rig.calibration, short, long)
