"""A server, with what it takes to send it requests."""

import os
import time
from dataclasses import dataclass, field

from msgspec import structs

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.units import show_duration
from llmload.model.events import Listener, Remark, ignore
from llmload.model.observation import Calibration, Conditions, Meter
from llmload.model.settings.common import CommonSettings
from llmload.observe.monitor import Monitor
from llmload.observe.readiness import wait_until_ready
from llmload.observe.server import Server, discover
from llmload.protocols.adapters import ADAPTERS
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.text import Corpus, Prose
from llmload.workloads.prompts.tokenizer import local_counter
from llmload.workloads.prompts.writer import PromptWriter, TokenCounter
from llmload.workloads.requests import RequestMaker

#: With no --timeout, a token is awaited for this long, and a second more for each 50 prompt tokens.
_PATIENCE_S = 300.0
_SLOWEST_PREFILL_TOK_S = 50


@dataclass
class Rig:
    server: Server
    monitor: Monitor
    makers: Makers
    #: From `--tokenizer`.
    local_counter: TokenCounter | None
    #: Whether loads read through io_uring, where the system allows it.
    may_use_ring: bool = True
    #: Until this monotonic time, `--wait` holds for a server that refuses requests as busy.
    patient_until: float = 0.0
    calibration: Calibration = field(default_factory=Calibration)
    next_request_id: int = 0

    @property
    def maker(self) -> RequestMaker:
        """That of the one model, or of the first of a mix."""
        return self.makers.first

    @property
    def conditions(self) -> Conditions:
        gpus = self.server.gpus
        image_costs = {
            maker.api.shown_model: maker.tokens_an_image
            for maker in self.makers.all
            if maker.tokens_an_image is not None
        }
        return Conditions(
            engine=self.server.traits,
            calibration=structs.replace(self.calibration, tokens_an_image=image_costs),
            gpus_are_the_servers=gpus is None or gpus.are_the_servers,
            deployment=self.server.deployment,
        )

    def note_end_of_load(self, meter: Meter) -> None:
        if meter.completed < meter.started:
            self.monitor.note_requests_cut()

    def timeout_s(self, prompt_tokens: int) -> float:
        """The longest wait for a token."""
        default_s = round(_PATIENCE_S + prompt_tokens / _SLOWEST_PREFILL_TOK_S)
        return self.server.settings.timeout or default_s


def _may_use_ring() -> bool:
    chosen = os.environ.get("LLMLOAD_IO", "")
    if chosen not in ("", "epoll"):
        raise UsageError(
            f"LLMLOAD_IO is {chosen!r}. Set it to epoll, or unset it to have io_uring where "
            "the system allows that."
        )
    return not chosen


def _wait_for_server(settings: CommonSettings, patience_s: float, listen: Listener) -> None:
    has_said = False

    def say_once(why: str) -> None:
        nonlocal has_said
        if not has_said:
            listen(Remark(f"Waiting up to {show_duration(patience_s)} for the server. {why}"))
        has_said = True

    wait_until_ready(settings, patience_s, say_once)


def own_files(settings: CommonSettings) -> tuple[Corpus | Prose, TokenCounter | None]:
    """What prompts are made from, and what counts them."""
    text = Corpus(settings.corpus) if settings.corpus else Prose(settings.seed)
    return text, local_counter(settings.tokenizer) if settings.tokenizer else None


def set_up(settings: CommonSettings, listen: Listener = ignore) -> Rig:
    """It sends no load. The user's own files are read first, as their faults need no server."""
    text, counter = own_files(settings)
    may_use_ring = _may_use_ring()
    limits.allow_open_files()
    patient_until = time.monotonic() + (settings.wait or 0)
    if settings.wait:
        _wait_for_server(settings, settings.wait, listen)
    server = discover(settings)
    address = server.client.address

    def maker_for(model: str) -> RequestMaker:
        api = ADAPTERS[settings.api.name](
            model=model,
            optional=server.engine.optional_fields,
            extra_body=settings.extra_body,
            path_of=lambda route: address.with_query(address.api + route),
        )
        return RequestMaker(api, PromptWriter(text, settings.seed))

    mix = settings.mixed_models or {server.engine.facts.model: 1.0}
    makers = Makers([maker_for(model) for model in mix], list(mix.values()))
    return Rig(server, Monitor(server), makers, counter, may_use_ring, patient_until)
